/*
 * The view: the part of the host's /etc that every task may see.
 *
 * It holds what the distribution shipped and nobody changed, links to that or to the system's
 * folders, and the known settings of a few files that are generated or often edited. Finding that
 * out means reading most of /etc, so the result is kept as a copy in the cache folder. A task gets
 * that copy with one mount, and a later edit of /etc cannot reach it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/memory.h"

enum etc_kind {
    ETC_DIR,
    ETC_LINK,
    ETC_FILE,    /* the same as the host's */
    ETC_REDUCED, /* the host's file without what an administrator may have added */
    ETC_HIDDEN,
};

struct etc_entry {
    const char *path;
    enum etc_kind kind;
    const char *text;      /* a link's target, or a file's content; the cache has no ETC_FILE's */
    size_t length;         /* of that content */
    const char *package;   /* that shipped the file, if it was changed and the view differs */
    bool has_all_settings; /* an ETC_REDUCED lacks only comments */
    int64_t stamp;         /* changes with the host's file */
};

typedef LIST(struct etc_entry) etc_entry_list;

struct etc_view {
    struct arena *arena;
    const char *copy; /* a folder that holds the view as "etc", or NULL */
    int pin;          /* keeps the copy from being removed */
    bool has_entries;
    bool lost_index; /* so an answer below was wrong */
    etc_entry_list entries;
};

struct etc_request {
    const char *cache_path;   /* a folder that tasks cannot write, or NULL for no copy */
    etc_entry_list generated; /* these go into the copy, and the host's of those names do not */
    bool uses_host_files;     /* so each of them must be unchanged right now */
};

/* Never fails: what cannot be read is hidden, and a view that cannot be stored has no copy. */
struct etc_view *etc_view_open(struct arena *arena, const struct etc_request *request);
void etc_view_close(struct etc_view *view);

/* Sorted by path_compare, without the generated files. They are loaded when first asked for. */
etc_entry_list etc_view_entries(struct etc_view *view);
/* NULL where the view has nothing at that path. */
const struct etc_entry *etc_view_find(struct etc_view *view, const char *path);
/* Whether each ETC_FILE on the host is still the file that was checked. */
bool etc_view_matches_host_files(struct etc_view *view);
