/*
 * Reads the files of a task's layer. A file with holes can be far larger than the task's disk, so
 * each of these gives up with EINTR once `interrupt` is readable. Failures return -1 and set errno.
 */
#pragma once

#include "base/digest.h"
#include "base/secret_scan.h"

int content_check_interrupt(int interrupt);
/* False too if either cannot be read. */
bool content_is_same(int left, int right, int interrupt);
int content_hash(int from, int interrupt, char sha256[static SHA256_HEX_SIZE]);
/* Blocks of zeros become holes. Returns 1, and writes none of it, on meeting one of `secrets`. */
int content_copy(int from, int to, const struct secret_scan *secrets, int interrupt,
                 char sha256[static SHA256_HEX_SIZE]);
