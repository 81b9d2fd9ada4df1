#include "programs/sealcell/workspace/common.h"

#include "programs/sealcell/cli/commands.h"
#include "runtime/state/state_dir.h"
#include "runtime/workspace/history.h"

int workspace_cli_locate(const struct invocation *invocation, struct workspace_store *store,
                         struct error *err)
{
    const char *state_dir;
    const char *tenant = read_tenant_flag(invocation, err);
    if (!tenant || state_dir_prepare(invocation->arena, &state_dir, err) < 0)
        return -1;
    return workspace_store_locate(store, invocation->arena, state_dir, tenant, err);
}

int workspace_cli_open(const struct invocation *invocation, struct workspace_store *store,
                       struct error *err)
{
    if (workspace_cli_locate(invocation, store, err) < 0)
        return -1;
    return workspace_store_open(store, invocation->operands.items[0], err);
}

int workspace_cli_read_number(const struct invocation *invocation, size_t position,
                              unsigned *number, struct error *err)
{
    if (position >= invocation->operands.count)
        return 0;
    return history_parse_number(invocation->operands.items[position], "a checkpoint's number",
                                number, err);
}

int workspace_cli_reply(const struct invocation *invocation, json_t *value)
{
    if (invocation->json)
        cli_print_json(value);
    json_decref(value);
    return EXIT_YES;
}

const struct command workspace_command = {
    .name = "workspace",
    .summary = "Read, roll back and remove the files that 'run --workspace' keeps",
    .example = "sealcell workspace log fix",
    .subcommands =
        (const struct command *const[]){
            &workspace_ls_command, &workspace_log_command, &workspace_diff_command,
            &workspace_restore_command, &workspace_export_command, &workspace_clone_command,
            &workspace_prune_command, &workspace_rm_command, &workspace_gc_command, NULL},
};
