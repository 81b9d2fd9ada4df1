/*
 * A command that is chosen after its sandbox is set up, as for a spare. It is sent at the start of
 * the task's stdin, because every backend carries stdin and every policy allows read.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"

bool late_command_fits(char *const *argv);
void late_command_encode(char *const *argv, struct buffer *out);
/* Reads exactly the command's bytes, or returns NULL. It allocates nothing, and calls only read. */
char *const *late_command_read(int fd);
