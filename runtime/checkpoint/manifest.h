/*
 * The list of a checkpoint's files. capture.h makes one of a tree, and apply.h makes a tree of one.
 * The functions return -1 and set errno.
 */
#pragma once

#include <sys/stat.h>

#include "runtime/checkpoint/piece_list.h"

/* How a later capture can tell that a file is still as the manifest has it. It is not stored. */
struct file_stamp {
    enum {
        STAMP_NONE,
        STAMP_STATUS, /* by these three */
        STAMP_LOWER   /* by its coming from an overlay's lower layer */
    } kind;
    ino_t inode;
    struct timespec changed, accessed;
};

/*
 * In a project's checkpoint, a path that was not stored has an entry that says why. It stands for
 * all beneath it too. Its mode is S_IFSOCK and one of these numbers, which are stored.
 */
enum left_out {
    NOT_LEFT_OUT,
    LEFT_OUT_HIDDEN,
    LEFT_OUT_CACHE,
    LEFT_OUT_SPECIAL_FILE,
    LEFT_OUT_UNREADABLE,
    LEFT_OUT_MOUNT,
    LEFT_OUT_TOO_DEEP,
    LEFT_OUT_TOO_LARGE,
    LEFT_OUT_TOO_MANY,
    LEFT_OUT_SECRET_NAME, /* it was not there when the task began; its entry has its time */
    LEFT_OUT_COUNT
};
extern const char *const left_out_names[LEFT_OUT_COUNT];

struct manifest_entry {
    const char *path;
    mode_t mode; /* of a file, link or folder; see upper.h too */
    struct timespec modified;
    uint64_t size;
    char sha256[SHA256_HEX_SIZE]; /* of the content or the link's text; "-" for a folder */
    struct object stored;         /* those bytes, or the list of their chunks */
    bool is_chunked;
    uint64_t link_group; /* shared by the names of one file; 0 where it has only one */
    struct file_stamp stamp;
};

/* A zeroed one is empty. */
struct manifest {
    struct arena arena;
    /* A LIST, in the order of path_compare. */
    struct {
        struct manifest_entry *items;
        size_t count;
        size_t reserved; /* see manifest_reserve */
    } entries;
    object_list pieces; /* in which the list itself is stored */
    struct object top;
};

#define AUTO_MANIFEST __attribute__((cleanup(manifest_free)))
void manifest_free(struct manifest *manifest);

/* For an empty one. A list that grows by doubling touches more than twice the memory. */
void manifest_reserve(struct manifest *manifest, size_t count);
/* Appends an entry, whose path must be in the manifest's arena. */
void manifest_push(struct manifest *manifest, const struct manifest_entry *entry);

/* `entry` may be NULL. */
enum left_out manifest_left_out(const struct manifest_entry *entry);
/* The entry at `path`, or NULL. `next` starts at 0, and the paths asked for must be in order. */
const struct manifest_entry *manifest_seek(const struct manifest *manifest, size_t *next,
                                           const char *path);

/* Stores the entries, and sets the pieces. */
int manifest_store(struct objects *objects, struct manifest *manifest);
int manifest_load(struct objects *objects, const struct object *top, struct manifest *out);
/* One line of the stored list. Its path is borrowed from the line. */
int manifest_parse_entry(const struct objects *objects, enum piece_kind kind, const char *line,
                         struct manifest_entry *out);
/* A new {tree, tree_at, sha256, files, bytes}. */
json_t *manifest_summary(const struct manifest *manifest);

/* A chunk of a file. What lies between chunks is a hole. */
struct chunk {
    uint64_t position;
    struct object object;
};
void chunk_format(const struct chunk *chunk, struct buffer *out);
int chunk_parse(const char *line, struct chunk *out);

/* Appends a file's content, or a link's text, to a regular file. Holes stay holes. */
int manifest_copy_content(struct objects *objects, const struct manifest_entry *entry, int to);
/* The same into memory. More than `cap` bytes is EFBIG. */
int manifest_read_content(struct objects *objects, const struct manifest_entry *entry, size_t cap,
                          struct buffer *out);
/* Stores all that `from` refers to again, in the new pack of `to`, and makes `out` of that. */
int manifest_duplicate(struct objects *source, const struct manifest *from, struct objects *to,
                       struct manifest *out);

struct file_stamp file_stamp_of(const struct stat *status);
/* Whether the entry has a STAMP_STATUS that the file still fits, apart from its access time. */
bool manifest_stamp_fits(const struct manifest_entry *entry, const struct stat *status);
