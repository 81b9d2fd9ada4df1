/*
 * The caller's terminal. The task never gets it: the task has its own, and we relay between them.
 */
#pragma once

#include <stdbool.h>
#include <sys/ioctl.h>
#include <termios.h>

struct terminal {
    bool in_use; /* stdin and stdout are a terminal, and we are in its foreground */
    bool is_raw;
    struct termios modes; /* as the caller had them */
    struct winsize size;
};

void terminal_detect(struct terminal *terminal);
/* Makes every key reach the task's terminal, if we are in the foreground. */
void terminal_take(struct terminal *terminal);
void terminal_restore(struct terminal *terminal);
void terminal_copy_size(struct terminal *terminal, int master);
