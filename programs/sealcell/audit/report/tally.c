#include "programs/sealcell/audit/report/tally.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

void tally_free(struct tally *tally)
{
    LIST_EACH (row, tally->rows)
        json_decref((*row)->examples);
    json_decref(tally->places);
    arena_free(&tally->arena);
    *tally = (struct tally){0};
}

struct tally_row *tally_row(struct tally *tally, const char *name, const char *detail)
{
    AUTO_BUFFER struct buffer key = {0};
    buffer_printf(&key, "%s%c%s", name, '\0', detail);
    const json_t *place = json_object_getn(tally->places, key.data, key.length);
    if (place)
        return tally->rows.items[json_integer_value(place)];
    if (tally->rows.count == MAX_TALLY_ROWS) {
        tally->is_full = true;
        return NULL;
    }
    if (!tally->places)
        tally->places = json_object();
    struct tally_row *row = arena_alloc(&tally->arena, sizeof *row);
    row->name = arena_strdup(&tally->arena, name);
    row->detail = arena_strdup(&tally->arena, detail);
    row->place = tally->rows.count;
    json_object_setn_new_nocheck(tally->places, key.data, key.length,
                                 json_integer((json_int_t)row->place));
    LIST_PUSH(&tally->arena, tally->rows, row);
    return row;
}

void tally_count_task(struct tally_row *row, uint64_t serial, const char *time)
{
    row->counts[0] += row->serial != serial;
    row->serial = serial;
    if (!*row->first || strncmp(time, row->first, DATE_LENGTH) < 0)
        snprintf(row->first, sizeof row->first, "%.*s", DATE_LENGTH, time);
    if (strncmp(time, row->last, DATE_LENGTH) > 0)
        snprintf(row->last, sizeof row->last, "%.*s", DATE_LENGTH, time);
}

void tally_add_name(struct tally *tally, struct tally_row *row, const char *name)
{
    LIST_EACH (known, row->names)
        if (text_equal(*known, name))
            return;
    if (row->names.count == MAX_TALLY_NAMES)
        row->has_more_names = true;
    else
        LIST_PUSH(&tally->arena, row->names, arena_strdup(&tally->arena, name));
}

static int compare_rows(const void *left_place, const void *right_place)
{
    const struct tally_row *left = *(struct tally_row *const *)left_place;
    const struct tally_row *right = *(struct tally_row *const *)right_place;
    if (left->rank != right->rank)
        return left->rank > right->rank ? -1 : 1;
    return (left->place < right->place) - (left->place > right->place);
}

void tally_sort(struct tally *tally, size_t ranking_count)
{
    LIST_EACH (row, tally->rows)
        (*row)->rank = (*row)->counts[ranking_count];
    if (tally->rows.count > 0)
        qsort((void *)tally->rows.items, tally->rows.count, sizeof(struct tally_row *),
              compare_rows);
}

const char *tally_dates(struct arena *arena, const struct tally_row *row)
{
    return text_equal(row->first, row->last)
               ? row->first
               : arena_printf(arena, "%s to %s", row->first, row->last);
}

const char *tally_names(struct arena *arena, const struct tally_row *row)
{
    AUTO_BUFFER struct buffer text = {0};
    LIST_EACH (name, row->names)
        buffer_printf(&text, "%s%s", text.length > 0 ? ", " : "", *name);
    return arena_printf(arena, "%s%s", buffer_text(&text), row->has_more_names ? " and more" : "");
}
