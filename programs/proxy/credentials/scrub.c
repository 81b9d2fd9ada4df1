#include "programs/proxy/credentials/scrub.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>

/* Knuth, Morris and Pratt's search, whose whole state between reads is one number. */
struct scrub_text {
    char *bytes;
    size_t length;
    uint32_t *fallback; /* for each prefix, the longest shorter one that it ends with */
};

void *guarded_alloc(size_t size)
{
    void *memory = sodium_malloc(size);
    if (!memory)
        abort();
    return memory;
}

static size_t extend_match(const struct scrub_text *text, size_t matched, char byte)
{
    while (matched && text->bytes[matched] != byte)
        matched = text->fallback[matched - 1];
    return matched + (text->bytes[matched] == byte);
}

static const struct scrub_text *find(const struct scrub_set *set, struct slice text)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->texts[i].length == text.length &&
            sodium_memcmp(set->texts[i].bytes, text.at, text.length) == 0)
            return &set->texts[i];
    return NULL;
}

bool scrub_set_has(const struct scrub_set *set, struct slice text)
{
    return find(set, text) != NULL;
}

struct slice scrub_set_add(struct scrub_set *set, struct slice text)
{
    const struct scrub_text *known = find(set, text);
    if (known)
        return (struct slice){known->bytes, known->length};
    struct scrub_text added = {guarded_alloc(text.length), text.length,
                               guarded_alloc(text.length * sizeof(uint32_t))};
    memcpy(added.bytes, text.at, text.length);
    added.fallback[0] = 0;
    for (size_t i = 1; i < text.length; i++)
        added.fallback[i] = (uint32_t)extend_match(&added, added.fallback[i - 1], text.at[i]);
    set->texts = must_resize(set->texts, set->count + 1, sizeof added);
    set->texts[set->count++] = added;
    return (struct slice){added.bytes, added.length};
}

void scrub_set_free(struct scrub_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        sodium_free(set->texts[i].bytes);
        sodium_free(set->texts[i].fallback);
    }
    free(set->texts);
    *set = (struct scrub_set){0};
}

/* Searches the original bytes but masks their copy, so that overlapping secrets are all found. */
static size_t mask(const struct scrub_text *text, size_t matched, struct slice bytes,
                   struct queue *copy)
{
    size_t earlier = copy->length - bytes.length;
    for (size_t i = 0; i < bytes.length; i++) {
        if (matched == 0) {
            const char *first = memchr(bytes.at + i, text->bytes[0], bytes.length - i);
            if (!first)
                break;
            i = (size_t)(first - bytes.at);
        }
        matched = extend_match(text, matched, bytes.at[i]);
        if (matched < text->length)
            continue;
        size_t end = earlier + i + 1, present = matched < end ? matched : end;
        memset(copy->data + copy->start + end - present, '*', present);
        matched = text->fallback[matched - 1];
    }
    return matched;
}

void scrubber_feed(struct scrubber *scrubber, struct slice bytes)
{
    const struct scrub_set *set = scrubber->set;
    if (scrubber->count < set->count)
        scrubber->matched = must_resize(scrubber->matched, set->count, sizeof(size_t));
    while (scrubber->count < set->count)
        scrubber->matched[scrubber->count++] = 0;
    scrubber->scrubbed.is_sensitive = true;
    queue_add(&scrubber->scrubbed, bytes);
    for (size_t i = 0; i < set->count; i++)
        scrubber->matched[i] =
            mask(&set->texts[i], scrubber->matched[i], bytes, &scrubber->scrubbed);
    size_t tail = 0;
    while (tail < bytes.length && !iscntrl((unsigned char)bytes.at[bytes.length - 1 - tail]))
        tail++;
    scrubber->line_length = tail < bytes.length ? tail : scrubber->line_length + tail;
}

struct slice scrubber_settled(const struct scrubber *scrubber)
{
    struct slice settled = queue_view(&scrubber->scrubbed);
    size_t held = 0;
    for (size_t i = 0; i < scrubber->count; i++)
        if (scrubber->set->texts[i].length - 1 > held)
            held = scrubber->set->texts[i].length - 1;
    if (held > scrubber->line_length)
        held = scrubber->line_length;
    settled.length -= held < settled.length ? held : settled.length;
    return settled;
}

void scrubber_end(struct scrubber *scrubber)
{
    for (size_t i = 0; i < scrubber->count; i++)
        scrubber->matched[i] = 0;
    scrubber->line_length = 0;
}

void scrubber_free(struct scrubber *scrubber)
{
    queue_free(&scrubber->scrubbed);
    free(scrubber->matched);
    *scrubber = (struct scrubber){scrubber->set};
}
