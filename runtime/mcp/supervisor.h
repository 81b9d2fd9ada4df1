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
                     struct error *err);
void supervisor_reap(struct supervisor *supervisor);

/* These two work in a child too, and wait for it, so that the server's own state never changes. */

/* Finds what a cell would be refused for, without making one or taking its workspace. */
int supervisor_check(const struct mcp_settings *settings, bool *allows_bash, struct error *err);
/* Cleans up after a supervisor that died. `cell_id` is NULL if its cell was never ready. */
int supervisor_recover(const struct mcp_settings *settings, const char *cell_id, struct error *err);
