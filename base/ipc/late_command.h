/*
 * A command that is chosen after its sandbox is set up, as for a spare. It is sent at the start of
 * the task's stdin, because every backend carries stdin and every policy allows read.
 */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/memory.h"

/* `variables` are NAME=value, to lay over the sandbox's `environment`, which ends in NULL. */
bool late_command_fits(char *const *argv, string_list variables, char *const *environment);
void late_command_encode(char *const *argv, string_list variables, struct buffer *out);
/*
 * Reads exactly the command's bytes and returns its words, or returns NULL. It points `environment`
 * to one with the command's variables. It allocates nothing, and calls only read.
 */
char *const *late_command_read(int fd, char ***environment);
