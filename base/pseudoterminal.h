/* Pseudoterminals, also on a kernel that lacks some of their requests and raises no signal for a
 * key. */
#pragma once

#include <stddef.h>
#include <termios.h>

/* Unlocks the other end and opens it, by name, since gVisor lacks TIOCGPTPEER. Returns as open(2)
 * does. */
int terminal_open_peer(int master, int flags);

/* As tcsetattr with TCSANOW, but it works on every gVisor, whatever the C library. */
int terminal_set_modes(int terminal, const struct termios *modes);

/*
 * Counts the keys before the first that raises a signal in the terminal's present modes. `signal`
 * is set to that signal, or to 0 if there is no such key.
 */
size_t terminal_count_plain_keys(int terminal, const char *keys, size_t length, int *signal);
