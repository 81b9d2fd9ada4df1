/* Checkpoints (C2SP tlog-checkpoint): a log's origin, size and root hash in a signed note. */
#pragma once

#include "audit/format/key.h"
#include "audit/format/merkle.h"

enum {
    MAX_CHECKPOINT_SIZE = 64 * 1024
};

struct checkpoint {
    char origin[KEY_NAME_SIZE];
    uint64_t size;
    struct hash root;
};

/* Appends the note. The same key and tree always give the same bytes. */
void checkpoint_sign(const struct signing_key *key, const char *origin,
                     const struct merkle_tree *tree, struct buffer *note);
/* Reads a note without checking who signed it. */
int checkpoint_parse(const char *note, struct checkpoint *out, struct error *err);
/* The same, if `key` signed it. Other signatures, such as a witness's, are ignored. */
int checkpoint_verify(const char *note, const struct verifier_key *key, struct checkpoint *out,
                      struct error *err);

/* A witness's signature line (C2SP tlog-cosignature), inside its note. */
struct cosignature_line {
    const char *text;
    size_t length; /* with the newline */
    int64_t time;  /* in seconds since 1970 */
};

/*
 * Finds the witness's earliest line in a note that checkpoint_parse accepts: 1, or 0 without one.
 * A line that has its name and key id and does not verify is an error.
 */
int checkpoint_find_cosignature(const char *note, const struct verifier_key *witness,
                                struct cosignature_line *out, struct error *err);
