/*
 * The two trees of a stored image.
 *
 * Whoever imports an image owns its files, and a task may run with that same uid, so modes alone
 * would not keep it from a private file. A task that does not appear as root therefore gets the
 * *public view*: a second tree, in which what others may not read is empty and has mode 0. The two
 * share all other files through hard links.
 *
 * Each function takes open folders of trees that nobody is changing.
 */
#pragma once

#include "base/error.h"

/* Returns 1 if the tree has a file that others may not read, or a folder they may not enter. */
int image_tree_has_private(int root, struct error *err);
/* Fills the empty folder `to` with the public view of `from`. */
int image_tree_link_public(int from, int to, struct error *err);
