/*
 * Erased records. A stub takes the place of a record's line and carries its leaf hash, so the tree
 * stays as it was. The tree therefore does not sign the stub; an `erasure` record does.
 *
 * The erasure record has the SHA-256 of the task's first stub, and each stub has that of the next.
 * An archive may hold only the first records of a task, and this lets it check them without the
 * rest. See docs/reference/erasure.md.
 */
#pragma once

#include "audit/format/key.h"
#include "audit/format/record.h"

#define ERASURE_TYPE "erasure"

enum {
    MAX_LISTED_ERASURES = 1000,
    MAX_ERASURES = 500 * 1000 /* in one log or file: each takes a verifier some memory */
};

bool erasure_is_stub(const char *line, size_t length);
/* A line's leaf in the tree: its own hash, or the one that a stub carries. */
struct hash record_leaf(const char *line, size_t length);
/* The seq of a stub's erasure record; 0 for any other line. */
uint64_t stub_erased_by(const char *line, size_t length);

/* An erasure record that was accepted, and the first stub that it vouched for. */
struct erasure_span {
    uint64_t first_stub, record;
};

/* The check that every verifier runs over its lines. A zeroed one is ready. */
struct erasures {
    struct arena arena;
    void *expected; /* a tsearch(3) tree of the digests that earlier stubs gave as `next` */
    void *open;     /* a tree of the first stubs whose erasure record is yet to come */
    size_t held;    /* in both trees */
    LIST(struct erasure_span) spans;
    uint64_t count;      /* of erasure records */
    json_t *listed;      /* the newest of them, oldest first */
    uint64_t bad_record; /* after a failure */
    /* The erasure records in archives' headers, by line, and the key that signed for them. */
    json_t *carried;
    size_t carried_size;
    struct verifier_key carrier;
};

#define AUTO_ERASURES __attribute__((cleanup(erasures_free)))
void erasures_free(struct erasures *erasures);

/* Takes each line in order, with its facts. A failure is damage at `bad_record`. */
int erasures_line(struct erasures *erasures, const struct record_facts *facts, const char *line,
                  size_t length, struct error *err);
/* Keeps the lines of an archive's header. Those that another key signed for are dropped. */
int erasures_carry(struct erasures *erasures, const json_t *lines, const struct verifier_key *key,
                   struct error *err);
/* Takes the carried records that lie past the end of a file of `size` records. */
int erasures_take_carried(struct erasures *erasures, uint64_t size, struct error *err);
/* Requires that every stub has met its erasure record. */
int erasures_finish(struct erasures *erasures, struct error *err);

/*
 * The lowest seq of a stub whose erasure record is not among the first `size` records, or
 * UINT64_MAX. A checkpoint of that size vouches for the hash of such a stub, but not for its text.
 */
uint64_t erasures_first_stub_from(const struct erasures *erasures, uint64_t size);
/* A verdict's `erasures`: a new {count, records}, the newest first. */
json_t *erasures_to_json(const struct erasures *erasures);
