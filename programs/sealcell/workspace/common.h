/* What the subcommands of `sealcell workspace` share. */
#pragma once

#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/cli/tenant_flag.h"
#include "runtime/workspace/patch.h"

enum {
    COMMAND_LEASE_MS = 60 * 60 * 1000
};

extern const struct command workspace_ls_command, workspace_gc_command;
extern const struct command workspace_log_command, workspace_diff_command, workspace_export_command;
extern const struct command workspace_restore_command, workspace_clone_command,
    workspace_prune_command, workspace_rm_command;

/* Among the workspaces of the tenant that --tenant names. */
int workspace_cli_locate(const struct invocation *invocation, struct workspace_store *store,
                         struct error *err);
/* The one that the first operand names. */
int workspace_cli_open(const struct invocation *invocation, struct workspace_store *store,
                       struct error *err);
/* Leaves `number` alone if the operand is absent. */
int workspace_cli_read_number(const struct invocation *invocation, size_t position,
                              unsigned *number, struct error *err);
/* Prints the patch, and says on stderr what it leaves out. Returns the exit status. */
int workspace_cli_show_patch(const struct invocation *invocation, struct workspace_store *store,
                             struct patch_request request);
/* Prints `value` if JSON was asked for, and takes the reference. Returns the status of success. */
int workspace_cli_reply(const struct invocation *invocation, json_t *value);
