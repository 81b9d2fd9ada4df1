/*
 * Copies bytes both ways between two TCP sockets, with half-close and reset, and never looks at
 * them. Bytes stay in the kernel until the other side takes them, so a slow reader slows the writer
 * and costs no memory here. Nothing blocks.
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <stdint.h>

enum bridge_side {
    SIDE_CLIENT,
    SIDE_TASK,
    SIDE_COUNT
};

struct bridge {
    struct bridge_end {
        int fd;
        bool has_ended;  /* it will send no more */
        bool was_reset;  /* so the other end is too, once it has all that came before */
        bool is_blocked; /* the other end takes no more of its bytes for now */
    } ends[SIDE_COUNT];
};

/* Takes both sockets. */
void bridge_open(struct bridge *bridge, int client, int task);
void bridge_want(const struct bridge *bridge, struct pollfd entries[SIDE_COUNT]);
/* Adds what it passed on from each side to `bytes`. Returns false once it has closed both. */
bool bridge_move(struct bridge *bridge, const struct pollfd entries[SIDE_COUNT],
                 uint64_t bytes[SIDE_COUNT]);
/* Closes both. The client gets a reset unless it has had all that the task sent. */
void bridge_cut(struct bridge *bridge);
