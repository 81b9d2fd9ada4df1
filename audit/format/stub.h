/* Making the stubs that erasure.h describes. */
#pragma once

#include "audit/format/erasure.h"

/*
 * A new object with what may stay of the line, and its leaf hash. NULL if the line is a stub
 * already, or has nothing to erase.
 */
json_t *stub_draft(const char *line, size_t length);
/* Appends the stub's line. `next` is the SHA-256 of the task's next stub, or NULL. */
void stub_complete(json_t *draft, uint64_t erased_by, const char *next, struct buffer *line);

/* How the `message` of an `exec_end` starts if its command did not run. A stub keeps this much. */
#define NEVER_BEGAN "the command never began"
