/* The steps of making a copy of an input's entries. Each returns -1 with errno on failure. */
#pragma once

#include <sys/stat.h>

/* Gives a file or folder its mode and times. The owner can always read what is theirs. */
int input_copy_attributes(int to, const struct stat *status);
int input_create_file(int dir, const char *name);
/* Opens a folder, which is made if it is missing. */
int input_make_dir(int dir, const char *name);
int input_make_symlink(const char *text, int dir, const char *name, const struct stat *status);
/*
 * Opens the folder that holds `path`, one name at a time and through no link, since a copied folder
 * may hold links to anywhere. Missing folders are made.
 */
int input_open_parent(int root, const char *path);
/* Makes `name` in `dir` another name of the file at `first_path` beneath `root`. */
int input_make_hard_link(int root, const char *first_path, int dir, const char *name);
