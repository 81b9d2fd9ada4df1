/*
 * Keys that were typed for the next command, and relayed to a task that never read any.
 *
 * They go back only if the task read none at all. Otherwise it could stop reading where the rest
 * of a line makes a command for the caller's shell. What goes back is our own copy, in plain text.
 */
#pragma once

#include <stdbool.h>
#include <termios.h>

#include "base/buffer.h"

struct type_ahead {
    struct buffer text; /* as a terminal holds it after editing */
    bool is_lost;       /* it was too long, or not plain text */
};

void type_ahead_note(struct type_ahead *typed, const struct termios *modes, char key);
/* Whether all of it still waits in the terminal of the task, which is dead. */
bool type_ahead_is_unread(const struct type_ahead *typed, int master);
/*
 * Puts it before the keys that wait on stdin, which must be raw. Where the kernel refuses TIOCSTI
 * those are dropped too, since a later command may depend on an earlier one.
 */
void type_ahead_give_back(struct type_ahead *typed);
