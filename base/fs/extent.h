/* Finds the data in a file that may have holes, and that may be changing. */
#pragma once

#include <sys/types.h>

struct file_extent {
    off_t start, end;
};

/*
 * The first run of data between `from` and `size`. If there is none, both ends are `size`; any
 * other is not empty. Where the file system cannot tell, the rest counts as data, so that a read
 * reports the error. It moves the file's offset.
 */
struct file_extent extent_find(int fd, off_t from, off_t size);
