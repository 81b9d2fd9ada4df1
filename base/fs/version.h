/* Telling from its status whether a file has changed. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

static inline bool is_same_time(struct timespec left, struct timespec right)
{
    return left.tv_sec == right.tv_sec && left.tv_nsec == right.tv_nsec;
}

static inline bool is_same_file_version(const struct stat *left, const struct stat *right)
{
    return left->st_dev == right->st_dev && left->st_ino == right->st_ino &&
           left->st_size == right->st_size && is_same_time(left->st_ctim, right->st_ctim);
}
