/*
 * Git's index, versions 2 to 4, with SHA-1 or SHA-256 names. It is hostile input. Git itself is
 * never run on it, since a repository's configuration can name programs.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/memory.h"

struct git_index_entry {
    const char *path;
    uint16_t flags, extended_flags;
    size_t start, name_start, end; /* in the file */
};

struct git_index {
    const unsigned char *bytes; /* borrowed */
    size_t length, hash_size, extensions_start;
    uint32_t version;
    LIST(struct git_index_entry) entries; /* in byte order, if git wrote it */
};

/*
 * Returns -1 for a damaged or split index. The entries and their paths are taken from `room`, a
 * number of bytes, and it fails if that runs out.
 */
int git_index_parse(struct arena *arena, const void *bytes, size_t length, size_t *room,
                    struct git_index *out);
/* The position of the first entry whose path is not before `path`. */
size_t git_index_seek(const struct git_index *index, const char *path);
/* The id of its content, which is `hash_size` bytes long. */
const unsigned char *git_index_entry_id(const struct git_index *index,
                                        const struct git_index_entry *entry);
/* False for a file that `git add --intent-to-add` has only announced. */
bool git_index_entry_is_added(const struct git_index_entry *entry);

/*
 * Git does not look for the file of a marked entry. The mark is skip-worktree together with
 * assume-unchanged, which tells it from a sparse checkout's.
 */
bool git_index_entry_is_marked(const struct git_index_entry *entry);
void git_index_entry_mark(struct git_index_entry *entry, bool is_marked);
void git_index_format(const struct git_index *index, struct buffer *out);
