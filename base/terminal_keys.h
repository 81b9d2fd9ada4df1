/* The keys that raise a signal, for a kernel whose terminals do not do that themselves. */
#pragma once

#include <stddef.h>
#include <termios.h>

/* As tcsetattr with TCSANOW, but it works on every gVisor, whatever the C library. */
int terminal_set_modes(int terminal, const struct termios *modes);

/*
 * Counts the keys before the first that raises a signal in the terminal's present modes. `signal`
 * is set to that signal, or to 0 if there is no such key.
 */
size_t terminal_count_plain_keys(int terminal, const char *keys, size_t length, int *signal);
