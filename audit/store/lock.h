/*
 * The lock that writers of a log take in turn. It is an fcntl lock: a forked child does not
 * inherit it, and it ends with its holder.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"

int audit_lock_take(int fd, uint64_t timeout_ms, struct error *err);
void audit_lock_release(int fd);
