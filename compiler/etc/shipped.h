/* Recognises the files in /etc that are as the distribution shipped them. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

#define DPKG_STATUS "/var/lib/dpkg/status"

/* Reads the records of dpkg and ucf. Those that cannot be read vouch for nothing. */
struct shipped *shipped_load(struct arena *arena);
bool shipped_has_database(const struct shipped *shipped);

/* Whether this content has the recorded digest, or is that of a template under /usr. */
bool shipped_has(const struct shipped *shipped, const char *path, const struct buffer *content);
/* Recovers the shipped version of a changed file, if the host still has it. */
bool shipped_find_original(const struct shipped *shipped, const char *path,
                           const struct buffer *content, struct buffer *original);
/* The package that the file belongs to, or NULL. */
const char *shipped_package(const struct shipped *shipped, const char *path);
/*
 * Whether `path`, which has no links, is a file of a package whose name starts with the same word.
 * A program and its settings are often packaged apart, as in php8.2-cli and php8.2-common.
 */
bool package_family_owns(const char *package, const char *path);
