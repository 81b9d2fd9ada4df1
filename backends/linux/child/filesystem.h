/* Making a file system through the mount API. Safe between clone and exec. */
#pragma once

#include <sys/mount.h>

/*
 * `options` holds pairs of key and value (NULL for a flag), and ends in a NULL key. Returns a
 * detached mount, which is always nosuid, or -1 with errno.
 */
int filesystem_create(const char *type, const char *const *options, unsigned attributes);
