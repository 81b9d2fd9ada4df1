/*
 * The caller's terminal. The task never gets it: the task has its own, and we relay between them.
 *
 * If stdout is the terminal too, ours is made raw and the task's does the line editing. Otherwise
 * the rest of a pipeline may be using ours, so it keeps its settings and does the editing. The
 * task's is then in EXTPROC mode, in which it passes input on as it is and reports each change of
 * settings. Ours follows those changes, as when a password prompt turns echo off.
 */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>

#include "runtime/streams/line_settings.h"
#include "runtime/streams/type_ahead.h"

enum terminal_use {
    TERMINAL_UNUSED,
    TERMINAL_RAW,
    TERMINAL_SHARED
};

struct terminal {
    enum terminal_use use;
    struct termios modes; /* as the caller had them */
    struct winsize size;
    struct line_settings settings;
    struct type_ahead type_ahead;
    int master, slave;         /* of the task's, or -1; the slave only if ours is shared */
    uint64_t suspend_typed_at; /* when the user last pressed Ctrl-Z, or 0 */
    bool interrupt_typed;      /* the user pressed Ctrl-C, and no Enter since */
};

#define TERMINAL_NONE ((struct terminal){.master = -1, .slave = -1})

/* Chooses `use`, and gives the settings that the task's terminal starts with. */
void terminal_detect(struct terminal *terminal, struct termios *task_modes);
/* Keeps a copy of the master. Returns -1 and sets errno. */
int terminal_attach(struct terminal *terminal, int master);
/* Gives ours the settings that the task needs now, and the task's our size. */
void terminal_update(struct terminal *terminal);
/* False while the keys are another program's, or the task has not read the last ones. */
bool terminal_may_read(const struct terminal *terminal);
void terminal_note_keys(struct terminal *terminal, const char *keys, size_t length);
/* Passes on a Ctrl-D that our terminal took as the end of input. False if it has hung up. */
bool terminal_pass_end_of_input(const struct terminal *terminal);
void terminal_restore(struct terminal *terminal);
/* Gives back unread keys, restores ours, and lets go of the task's. */
void terminal_close(struct terminal *terminal);
