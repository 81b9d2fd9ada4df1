/*
 * The index of an input snapshot: what its tree holds, in walk order, and the status that each
 * file's source had when it was read. Neither is ever synced, so an index is valid for one boot.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/digest.h"

#define INPUT_INDEX_FILE "index"

struct index_entry {
    uint64_t device, inode, changed_ns; /* all 0 if they would not show a change */
    uint64_t size, modified_ns;
    uint32_t mode;
    uint32_t length;   /* of the entry, with its path and padding */
    bool is_hard_link; /* another name of an earlier entry */
    char sha256[SHA256_HEX_SIZE];
    char path[];
};

struct input_index {
    struct buffer known; /* as it was read; empty if it was missing, damaged or from another boot */
    size_t next;         /* the offset of the first entry in `known` that has not been passed */
    struct buffer seen;  /* what will be written */
};

void input_index_load(struct input_index *index, int dir);
void input_index_free(struct input_index *index);

/* The next known entry, or NULL. */
const struct index_entry *input_index_peek(const struct input_index *index);
void input_index_advance(struct input_index *index);

void input_index_add(struct input_index *index, const struct index_entry *entry, const char *path);
/* Writes the added entries, unless the file has them already. Returns -1 with errno. */
int input_index_save(struct input_index *index, int dir, uint64_t disk_bytes);
/* The `disk_bytes` that the index in `dir` was saved with; -1 if there is none. */
int64_t input_index_disk_bytes(int dir);
