/*
 * Makes the ext4 images that hold a task's files. Nothing on one outlives its task, so it has no
 * journal. An image is larger than what it must hold; whoever mounts it takes up the excess.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum {
    EXT4_BLOCK = 4096
};

/* What must fit. With 0 files, it gets as many as could be of use. */
struct ext4_capacity {
    uint64_t bytes, files;
};

bool ext4_can_format(void);
uint64_t ext4_count_inodes(struct ext4_capacity capacity);
uint64_t ext4_image_bytes(struct ext4_capacity capacity);
/* Makes an empty file into a sparse image, with mke2fs. */
int ext4_format(int image, struct ext4_capacity capacity, struct error *err);
/* Makes empty files in `dir` until only `left` inodes are free. Sets errno. */
int ext4_use_up_inodes(int dir, uint64_t left);
