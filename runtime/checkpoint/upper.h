/*
 * Reading an overlay's upper folder, which must have no redirects. In a manifest, a whiteout is an
 * empty entry of the type S_IFCHR, and an opaque folder has the bit UPPER_OPAQUE.
 */
#pragma once

#include "runtime/files/walk.h"

/* A checkpoint keeps that bit of no other entry. */
#define UPPER_OPAQUE S_ISUID

/* The name of the xattr that makes a folder opaque in this upper folder. */
const char *upper_opaque_xattr(int root);
bool upper_is_whiteout(const struct stat *status);
/* Returns 1 or 0, or -1 with errno. It changes no mode while a task `is_live`. */
int upper_is_opaque(const struct walk_entry *dir, const char *xattr, bool is_live);
