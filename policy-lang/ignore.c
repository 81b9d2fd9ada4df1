#include "policy-lang/ignore.h"

#include <stdlib.h>
#include <string.h>

#include "policy-lang/tree.h"

#define MARKER "sealcell: ignore "

/* The list ends at the first word that no comma precedes, so a reason may follow it. */
static void add_names(struct arena *arena, struct span comment, string_list *lints)
{
    const char *at = comment.source->text + comment.offset + 1;
    at += strspn(at, " \t");
    if (strncmp(at, MARKER, strlen(MARKER)) != 0)
        return;
    at += strlen(MARKER);
    do {
        at += strspn(at, " \t");
        size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz-");
        LIST_PUSH(arena, *lints, arena_strndup(arena, at, length));
        at += length + strspn(at + length, " \t");
    } while (*at++ == ',');
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void add_range(struct arena *arena, struct source *source, struct ignored_range range)
{
    if (range.lints.count == 0)
        return;
    qsort(range.lints.items, range.lints.count, sizeof *range.lints.items, compare_names);
    LIST_PUSH(arena, source->ignores, range);
}

void ignores_read(struct arena *arena, struct source *source)
{
    if (!strstr(source->text, MARKER))
        return;
    AUTO_ARENA struct arena scratch = {0};
    span_list pieces = policy_pieces(&scratch, source, &(struct diagnostics){.arena = &scratch});
    struct ignored_range range = {0};
    bool has_token = false;
    LIST_EACH (piece, pieces) {
        char first = source->text[piece->offset];
        if (first == '#') {
            add_names(arena, *piece, &range.lints);
        } else if (first != '\n' && first != '\r') {
            has_token = true;
        } else if (has_token) {
            range.end = piece->offset;
            add_range(arena, source, range);
            range = (struct ignored_range){.start = piece->offset};
            has_token = false;
        }
    }
    range.end = (uint32_t)source->length;
    add_range(arena, source, range);
}

static int compare_with_range(const void *offset_key, const void *item)
{
    uint32_t offset = *(const uint32_t *)offset_key;
    const struct ignored_range *range = item;
    return offset < range->start ? -1 : offset >= range->end;
}

bool ignores_cover(struct span span, const char *lint)
{
    if (!span.source || span.source->ignores.count == 0)
        return false;
    const struct ignored_range *range =
        bsearch(&span.offset, span.source->ignores.items, span.source->ignores.count, sizeof *range,
                compare_with_range);
    return range && bsearch(&lint, range->lints.items, range->lints.count,
                            sizeof *range->lints.items, compare_names);
}
