/* The server's child, which supervises its cell. */
#pragma once

#include "runtime/mcp/server.h"

struct supervisor {
    pid_t pid;
    int socket; /* -1 while there is none */
};

/*
 * The child closes the protocol's two descriptors. Its last message is the RESULT. A CLOSE comes
 * before that if the cell ended with no call in progress.
 */
int supervisor_start(struct supervisor *supervisor, const struct mcp_settings *settings,
                     const int protocol[2], struct error *err);
void supervisor_reap(struct supervisor *supervisor);
