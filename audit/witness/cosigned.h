/* The cosigned checkpoints in a store, and those of them that travel in a file. */
#pragma once

#include "audit/format/merkle_proof.h"
#include "audit/store/store.h"

#define COSIGNED_MEMBER "cosigned"

enum {
    MAX_COSIGNED_ENTRIES = 8
};

struct cosigned {
    uint64_t size;
    const char *note;
    int64_t time;    /* of its newest cosignature */
    bool has_quorum; /* by the operator's trust file. It only guides what is kept and handed out. */
};

/* Logs from before version 3 have no table for them. */
bool cosigned_are_stored(const struct store *store);
/* Adds the stored cosignatures, if any, to the log's own note of that size. */
int cosigned_extend(struct store *store, uint64_t size, struct buffer *note, struct error *err);
/* The newest that met the quorum: 1, or 0 with a `size` of 0, or -1. */
int cosigned_newest(struct store *store, uint64_t *size, struct buffer *note, struct error *err);

/* The consistency proof between two of the store's trees, from the smaller to the larger. */
int cosigned_link(struct store *store, uint64_t one_size, uint64_t other_size,
                  struct merkle_proof *out, struct error *err);
/*
 * A new array of {checkpoint, proof} for a file that shows records below `needed` in the tree of
 * `head_size`; NULL if the log has no cosignatures.
 */
int cosigned_for_file(struct store *store, uint64_t head_size, uint64_t needed, json_t **out,
                      struct error *err);

/* Takes the writers' lock for one short commit. It does not load the signing key. */
int cosigned_save(const char *state_dir, const struct cosigned *cosigned, struct error *err);
