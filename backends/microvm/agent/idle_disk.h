/* Tells cheaply that the guest's disk has not changed, where a sync would look at every file. */
#pragma once

#include <stdint.h>

/*
 * The sectors written so far to the disk that holds `file`, or -1 if more are waiting or that is
 * unknown. The file system has no journal, so every change dirties a page at once. Two equal counts
 * therefore mean that nothing changed between them. `root` is the folder with proc and sys.
 */
int64_t idle_disk_write_count(int root, int file);
