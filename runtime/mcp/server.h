/* An MCP server over one cell at a time. See docs/reference/mcp.md. */
#pragma once

#include <signal.h>

#include "runtime/cell/cell.h"

struct mcp_settings {
    const struct policy *policy;
    const char *backend_name;
    struct request request; /* for each cell */
    /* Without a named workspace, the server sets these for its private one. */
    const char *state_dir;
    struct temp_dir private_pin;
    sigset_t signal_mask; /* the caller's, which the server notes for its children */
    int protocol[2];      /* `in` and `out`, which it notes so that its children close them */
    /* Both are called in a cell's supervisor: after the teardown, and last of all. */
    cell_ended_fn *ended;
    void (*leave)(void *context);
    void *context;
};

/*
 * Serves until `in` ends or SIGTERM comes, and then closes any cell. Fails at once if the settings
 * can make no cell. Also fails if the last cell did not start or lost its supervisor, or if one is
 * cancelled or does not end cleanly. Each supervisor is a child of the caller. At SIGHUP or SIGINT
 * it cancels the cell, removes any private workspace, and dies of that signal. It returns with
 * SIGTERM blocked.
 */
int mcp_serve(int in, int out, const struct mcp_settings *given, struct error *err);
