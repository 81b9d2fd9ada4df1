/* The monitor's output and the guest's console. Only the end is kept, to explain a failure. */
#pragma once

#include "base/buffer.h"

struct log {
    int from, to; /* a pipe; we keep `to` open, so it never ends */
    struct buffer tail;
};

int log_open(struct log *log, struct error *err);
/* Takes in some of what is waiting. Never blocks. */
void log_read(struct log *log);
/* Adds the most informative lines, made safe to show, to the error. */
int log_explain(struct log *log, struct error *err);
