/*
 * Runs that share a pipe or a socket as stdin take turns at it. Otherwise each would offer its task
 * a copy of the same bytes. The turn is a record lock on stdin, so it ends with its holder.
 */
#pragma once

#include <stdbool.h>

/* Never blocks. After a refusal, the holder can see that we wait. */
bool input_turn_take(void);
void input_turn_release(void);
bool input_turn_is_wanted(void);
