/* A RUN job: one command, from its start until the last of its output has been sent. */
#pragma once

#include <stdbool.h>

/* Collects the commands that have exited. Returns whether any child is left. */
bool commands_reap(void);
