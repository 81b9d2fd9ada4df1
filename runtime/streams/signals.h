/* The supervisor's signals. While a task exists they are read from a descriptor. */
#pragma once

#include <stdbool.h>

#include "base/error.h"

/* Blocks them and returns the descriptor. It has only those that end a task until it is widened. */
int signals_open(struct error *err);
void signals_widen(int signals);
void signals_narrow(int signals);             /* undoes that */
void signals_narrow_to_keyboard(int signals); /* SIGINT and SIGQUIT; widen it before it is closed */
int signals_next(int signals);                /* 0 if none is pending */
/* Stops this process, as a job, until it is continued. */
void signals_suspend_self(void);
/* Forgets what is pending, and lets signals end this process again. */
void signals_close(int *signals);

/* How a Ctrl-C that no task handled reached us. signals_next notes one that comes as a signal. */
enum interrupt {
    INTERRUPT_NONE,
    INTERRUPT_AS_SIGNAL,
    INTERRUPT_AS_KEY
};

void signals_note_interrupt(enum interrupt how);
/* After such a Ctrl-C, dies of SIGINT: a shell ends its loop only for a command that does. */
void signals_pass_on_interrupt(void);
