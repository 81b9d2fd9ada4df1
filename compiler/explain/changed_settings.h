/* Tells a user that a program runs without an administrator's changes to its files in /etc. */
#pragma once

#include "base/buffer.h"
#include "compiler/plan/plan.h"

/* Appends a sentence with the line that grants them, if the program's packages have such files. */
void advise_on_changed_settings(const struct plan *plan, const char *program, struct buffer *hint);
