/* Hints for a task that failed after the sandbox refused it something. Each appends to `hint`. */
#pragma once

#include "base/buffer.h"
#include "compiler/plan/plan.h"

/* Names the denied syscalls, with the line that allows them or the reason that none can. */
void advise_on_syscalls(const struct plan *plan, const json_t *denials, struct buffer *hint);

/* On gVisor, bubblewrap gives up before it makes any call that is denied. `argv` may be NULL. */
void advise_on_bubblewrap(const struct plan *plan, char *const *argv, struct buffer *hint);

/* Names the `exec` rules that are missing for the programs and libraries in `write` grants. */
void advise_on_write_grants(const struct plan *plan, int exit_status, struct buffer *hint);

/* Separates the next piece of advice from what the hint already says. */
static inline void advice_begin(struct buffer *hint)
{
    if (hint->length > 0)
        buffer_puts(hint, ". Also, ");
}
