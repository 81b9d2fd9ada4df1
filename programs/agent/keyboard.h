/* Turns Ctrl-C, Ctrl-\ and Ctrl-Z into signals, for a kernel whose terminals do not. */
#pragma once

#include <poll.h>
#include <stddef.h>

struct keyboard {
    int keys; /* a pipe of what is typed; -1 if there is none */
    char typed[4096];
    size_t length, used;
};

/* Returns the pipe's other end, or -1. */
int keyboard_open(struct keyboard *keyboard);
struct pollfd keyboard_wants(const struct keyboard *keyboard, int master);
/* Passes keys on to the terminal. Returns a signal for its foreground job, or 0. Never blocks. */
int keyboard_move(struct keyboard *keyboard, int master);
