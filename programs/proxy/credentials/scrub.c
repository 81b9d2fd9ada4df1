#include "programs/proxy/credentials/scrub.h"

#include <ctype.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum {
    BUCKETS = 1 << 14,
    SHORTEST_RARE_TEXT = 6, /* a shorter one occurs by chance in a large download */
    LONGEST_WORD = 15
};

struct scrub_text {
    char *bytes;
    size_t length;
    uint32_t next; /* in its bucket */
};

/*
 * Texts are found by their last two bytes, so a search is about as fast with the thousands that
 * refreshed secrets leave as with one. Tokens of one kind share their first bytes.
 */
struct scrub_index {
    uint32_t buckets[BUCKETS]; /* a text's place in the set plus one, or 0 */
    bool is_text[256];         /* the texts of one byte */
};

void *guarded_alloc(size_t size)
{
    void *memory = sodium_malloc(size);
    if (!memory)
        abort();
    return memory;
}

static size_t bucket_of(const char *last)
{
    return ((size_t)(unsigned char)last[-1] << 7 ^ (unsigned char)last[0]) % BUCKETS;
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
    if (!set->index)
        set->index = memset(guarded_alloc(sizeof *set->index), 0, sizeof *set->index);
    struct scrub_text added = {guarded_alloc(text.length), text.length};
    memcpy(added.bytes, text.at, text.length);
    if (text.length == 1) {
        set->index->is_text[(unsigned char)text.at[0]] = true;
    } else {
        uint32_t *bucket = &set->index->buckets[bucket_of(text.at + text.length - 1)];
        added.next = *bucket;
        *bucket = (uint32_t)set->count + 1;
    }
    set->texts = must_resize(set->texts, set->count + 1, sizeof added);
    set->texts[set->count++] = added;
    if (text.length > set->longest)
        set->longest = text.length;
    return (struct slice){added.bytes, added.length};
}

void scrub_set_free(struct scrub_set *set)
{
    for (size_t i = 0; i < set->count; i++)
        sodium_free(set->texts[i].bytes);
    sodium_free(set->index);
    free(set->texts);
    *set = (struct scrub_set){0};
}

size_t scrub_set_reach(const struct scrub_set *set)
{
    return set->longest ? set->longest - 1 : 0;
}

/* The length of the longest text that the first `end` bytes end with, or 0. */
static size_t longest_ending(const struct scrub_set *set, const char *bytes, size_t end)
{
    size_t longest = set->index->is_text[(unsigned char)bytes[end - 1]];
    uint32_t place = end > 1 ? set->index->buckets[bucket_of(bytes + end - 1)] : 0;
    for (; place; place = set->texts[place - 1].next) {
        const struct scrub_text *text = &set->texts[place - 1];
        if (text->length > longest && text->length <= end &&
            memcmp(bytes + end - text->length, text->bytes, text->length) == 0)
            longest = text->length;
    }
    return longest;
}

/* Such as "postgres", "Admin@123" or "20240101": at most one word, and then no letter. */
static bool is_word_like(const char *text, size_t length)
{
    if (length < SHORTEST_RARE_TEXT || length > LONGEST_WORD)
        return length < SHORTEST_RARE_TEXT;
    const unsigned char *at = (const unsigned char *)text, *end = at + length;
    bool is_in_capitals = isupper(at[1]);
    at += isupper(*at) != 0;
    while (at < end && (is_in_capitals ? isupper(*at) : islower(*at)))
        at++;
    while (at < end && !isalpha(*at))
        at++;
    return at == end;
}

/* Searches the original bytes but masks their copy, so that overlapping secrets are all found. */
static void mask_last(struct scrubber *scrubber, size_t count)
{
    struct slice original = queue_view(&scrubber->recent);
    struct queue *copy = &scrubber->scrubbed;
    for (size_t end = original.length - count + 1; end <= original.length; end++) {
        size_t length = longest_ending(scrubber->set, original.at, end);
        if (!length)
            continue;
        size_t copy_end = copy->length - (original.length - end);
        size_t present = MIN(length, copy_end);
        memset(copy->data + copy->start + copy_end - present, '*', present);
        scrubber->has_masked = true;
        scrubber->has_masked_word |= is_word_like(original.at + end - length, length);
    }
}

void scrubber_feed(struct scrubber *scrubber, struct slice bytes)
{
    struct queue *recent = &scrubber->recent;
    scrubber->scrubbed.is_sensitive = recent->is_sensitive = true;
    queue_add(&scrubber->scrubbed, bytes);
    if (scrubber->set->count == 0)
        return;
    queue_add(recent, bytes);
    mask_last(scrubber, bytes.length);
    size_t reach = scrub_set_reach(scrubber->set);
    queue_drop(recent, recent->length - MIN(reach, recent->length));
    size_t tail = 0, most = MIN(bytes.length, reach);
    while (tail < most && !iscntrl((unsigned char)bytes.at[bytes.length - 1 - tail]))
        tail++;
    scrubber->line_length = tail < bytes.length ? tail : scrubber->line_length + tail;
}

struct slice scrubber_settled(const struct scrubber *scrubber)
{
    struct slice settled = queue_view(&scrubber->scrubbed);
    size_t held = MIN(scrub_set_reach(scrubber->set), scrubber->line_length);
    settled.length -= MIN(held, settled.length);
    return settled;
}

void scrubber_flush(struct scrubber *scrubber)
{
    scrubber->line_length = 0;
}

void scrubber_end(struct scrubber *scrubber)
{
    queue_drop(&scrubber->recent, scrubber->recent.length);
    scrubber_flush(scrubber);
}

void scrubber_free(struct scrubber *scrubber)
{
    queue_free(&scrubber->scrubbed);
    queue_free(&scrubber->recent);
    *scrubber = (struct scrubber){scrubber->set};
}

bool scrub_in_place(const struct scrub_set *set, char *text, size_t length)
{
    struct scrubber scrubber = {set};
    scrubber_feed(&scrubber, (struct slice){text, length});
    bool has_masked = scrubber.has_masked;
    if (has_masked)
        memcpy(text, queue_view(&scrubber.scrubbed).at, length);
    scrubber_free(&scrubber);
    return has_masked;
}
