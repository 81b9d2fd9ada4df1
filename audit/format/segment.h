/*
 * The first line of an archive, and of an export of a log that has one. It stands in for the
 * records before `first`; the few of those that are still needed follow it as "kept" lines.
 */
#pragma once

#include "audit/format/rotation.h"
#include "base/digest.h"

#define ARCHIVE_TYPE "archive" /* of the record that tells of a move */

struct segment {
    struct merkle_tree before; /* its size is the seq of the first record */
    struct hash prev;
    uint64_t kept;
    char kept_sha256[SHA256_HEX_SIZE];
    /* Only an archive has the rest, and is signed. */
    uint64_t end; /* 0 for an export */
    char root[SHA256_HEX_SIZE];
    struct verifier_key key;
};

void segment_format_root(const struct merkle_tree *tree, char out[SHA256_HEX_SIZE]);
void segment_digest_line(struct digest *digest, const char *line, size_t length);

/* A new header, for an export. */
json_t *segment_to_json(const struct segment *segment);
/* For an archive with stubs, before it is signed: the erasure records that lie past its end. */
void segment_add_erasures(json_t *header, json_t *lines);
/* Those lines, of a header that segment_read has accepted: a new array, or NULL. */
json_t *segment_erasures(const char *line, size_t length);
/* Makes it an archive's. `rotations` holds the line of each rotation so far. */
void segment_sign(json_t *header, const struct merkle_tree *at_end, json_t *rotations,
                  const struct signing_key *key);

bool segment_is_header(const char *line, size_t length);
/* An archive's rotations extend the chain, and its newest key must have signed. */
int segment_read(const char *line, size_t length, struct key_chain *keys, struct segment *out,
                 struct error *err);
