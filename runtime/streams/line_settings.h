/*
 * Changes to the line settings of the terminal on stdin, which other runs may be changing too.
 *
 * Each run that has changed them holds a read lock on one byte of the terminal's file. The byte's
 * offset encodes the settings from before the first run, so a later run learns them from F_GETLK,
 * and the last one to leave restores them. That needs no shared folder, and no lock outlives its
 * run. If a run is killed, a child process that waits for its end restores them instead.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>
#include <termios.h>

struct line_settings {
    bool are_changed;
    struct termios original, applied;
    pid_t restorer; /* or 0 */
    int lifeline;   /* the pipe whose closing wakes the restorer */
};

/* The settings as they would be had no run changed them. Returns -1 if stdin is no terminal. */
int line_settings_original(struct termios *out);
/* Whether the two differ in what line_settings_change would copy. */
bool line_settings_differ(const struct termios *one, const struct termios *other);
/* Copies the flags that cfmakeraw clears, VMIN and VTIME. */
void line_settings_change(struct line_settings *settings, const struct termios *wanted);
void line_settings_restore(struct line_settings *settings);
