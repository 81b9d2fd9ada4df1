/*
 * Output pipes that background processes still hold after their command has ended. What comes is
 * dropped, so that those processes neither block nor get SIGPIPE.
 */
#pragma once

#include <poll.h>
#include <stddef.h>

/* The usual limit is 1024 descriptors, and running commands and file jobs need the rest. */
enum {
    MAX_STRAY_PIPES = 512
};

void strays_adopt(int *pipe); /* takes it; -1 is ignored */
size_t strays_count(void);
void strays_want(struct pollfd *entries); /* fills strays_count() of them */
void strays_drain(const struct pollfd *entries);
