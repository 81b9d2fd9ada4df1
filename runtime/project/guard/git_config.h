/*
 * Reading and editing a git configuration file. It is hostile input, and git is never run on it.
 * Includes are not followed. What git would refuse is refused here too.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    MAX_GIT_CONFIG_SIZE = 1024 * 1024,
    MAX_GIT_SETTINGS = 8192
};

struct git_setting {
    const char *key;   /* section[.subsection].name, in lower case but for the subsection */
    const char *value; /* "true" for a name that stands alone */
    size_t header;     /* where its section's header begins */
    size_t start, end; /* in the text, with its indentation and line end */
    bool is_removed;   /* for git_config_format */
};

struct git_config {
    const char *text; /* borrowed */
    size_t length;
    LIST(struct git_setting) settings;
};

/* Returns -1 at the first error, and then `out` has the settings before it. */
int git_config_parse(struct arena *arena, const char *text, size_t length, struct git_config *out);
bool git_config_has(const struct git_config *config, const struct git_setting *setting);
/* Appends the text without the settings that are marked, and without sections that this empties. */
void git_config_format(const struct git_config *config, struct buffer *out);
/* Appends a setting, under a new header unless `previous`, which may be NULL, has the same one. */
void git_config_append(struct buffer *out, const struct git_setting *setting,
                       const struct git_setting *previous);

/* The value in a file such as commondir. Git drops line ends from its end, and nothing else. */
const char *git_without_line_ends(struct arena *arena, const struct buffer *text);
