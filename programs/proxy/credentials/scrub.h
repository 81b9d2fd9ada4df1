/* Replacing secrets with as many asterisks, in a stream that may be split anywhere. */
#pragma once

#include "base/memory.h"
#include "programs/proxy/net/queue.h"

/* Guarded memory, which sodium_free wipes. Needs sodium_init. */
__attribute__((returns_nonnull)) void *guarded_alloc(size_t size);

/* The texts to hide, in guarded memory. A zeroed set is empty. */
struct scrub_set {
    struct scrub_text *texts;
    size_t count;
    size_t longest;
    struct scrub_index *index;
};

bool scrub_set_has(const struct scrub_set *set, struct slice text);
/* Keeps a copy, which lasts as long as the set, and returns it. `text` is not empty. */
struct slice scrub_set_add(struct scrub_set *set, struct slice text);
void scrub_set_free(struct scrub_set *set);
/* How far from a byte a text that covers it can reach. */
size_t scrub_set_reach(const struct scrub_set *set);
/* Masks a whole text in place, and says whether it held a secret. */
bool scrub_in_place(const struct scrub_set *set, char *text, size_t length);

/* Set `set` and leave the rest zeroed. The set may grow meanwhile. */
struct scrubber {
    const struct scrub_set *set;
    struct queue scrubbed; /* the owner takes bytes from its front */
    struct queue recent; /* the stream's last bytes as they came, in which a text may have begun */
    bool has_masked;
    bool has_masked_word; /* a secret that may as well have been ordinary text */
    size_t line_length;   /* bytes since the last control character, which no text has */
};

void scrubber_feed(struct scrubber *scrubber, struct slice bytes);
/*
 * The front of `scrubbed` that no later byte can change: all but the end of an unfinished line.
 * Holding back only a true start of a secret would let a task test its guesses, a byte at a time.
 */
struct slice scrubber_settled(const struct scrubber *scrubber);
/* Settles everything. Of a secret that began earlier, only what is still in `scrubbed` is masked.
 */
void scrubber_flush(struct scrubber *scrubber);
/* Ends the stream, which settles everything. Another may follow. */
void scrubber_end(struct scrubber *scrubber);
void scrubber_free(struct scrubber *scrubber);
