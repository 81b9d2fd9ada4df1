/*
 * A command that is chosen after its sandbox is set up. It comes first on the task's stdin, which
 * every backend carries, and which can be read whatever the policy's filter denies.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

bool late_command_fits(char *const *argv);
void late_command_encode(char *const *argv, struct buffer *out);
/* Takes exactly those bytes, or returns NULL. It allocates nothing, and calls only read. */
char *const *late_command_read(int fd);
