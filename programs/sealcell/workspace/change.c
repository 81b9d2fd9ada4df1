/* sealcell workspace restore, clone, prune and rm */
#include "programs/sealcell/run_files.h"
#include "programs/sealcell/workspace/common.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/history.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/prune.h"

#define FORCE_HELP "fence out a task that is using it, whose work is then lost"

static int lock_named(const struct invocation *invocation, bool leaves_session,
                      struct workspace_store *store, struct error *err)
{
    const struct workspace_claim claim = {.lease_ms = COMMAND_LEASE_MS,
                                          .forces = option_value(invocation, "force") != NULL,
                                          .leaves_session = leaves_session};
    if (workspace_cli_locate(invocation, store, err) < 0)
        return -1;
    return workspace_lock(store, invocation->operands.items[0], &claim, err);
}

static int run_restore(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    AUTO_JSON *record = NULL;
    unsigned number = 0;
    uint64_t keep_ms = 0;
    struct error err;
    if (workspace_cli_read_number(invocation, 1, &number, &err) < 0 ||
        read_expires_flag(invocation, &keep_ms, &err) < 0 ||
        lock_named(invocation, false, &store, &err) < 0 ||
        !(record = workspace_restore(&store, number, keep_ms, &err)))
        return cli_fail(invocation, &err);
    if (!invocation->json)
        printf("checkpoint %u is a copy of checkpoint %u\n", store.newest, number);
    return workspace_cli_reply(invocation, json_incref(record));
}

static int run_clone(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store source = WORKSPACE_STORE_NONE;
    AUTO_WORKSPACE_STORE struct workspace_store clone = WORKSPACE_STORE_NONE;
    struct clone_request request = {.name = invocation->operands.items[1],
                                    .lease_ms = COMMAND_LEASE_MS};
    struct error err;
    if (read_expires_flag(invocation, &request.keep_ms, &err) < 0 ||
        workspace_cli_open(invocation, &source, &err) < 0)
        return cli_fail(invocation, &err);
    request.number = source.newest;
    if (workspace_cli_read_number(invocation, 2, &request.number, &err) < 0 ||
        workspace_cli_locate(invocation, &clone, &err) < 0 ||
        workspace_clone(&source, &clone, request, &err) < 0)
        return cli_fail(invocation, &err);
    if (!invocation->json)
        printf("checkpoint 1 of %s is a copy of checkpoint %u of %s\n", clone.name, request.number,
               source.name);
    return workspace_cli_reply(invocation, json_incref(clone.record));
}

static int run_prune(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct retention retention;
    json_t *report = NULL;
    struct error err;
    if (retention_parse(option_value(invocation, "keep"), option_value(invocation, "older-than"),
                        &retention, &err) < 0 ||
        lock_named(invocation, true, &store, &err) < 0 ||
        !(report = workspace_prune_by_command(&store, retention, &err)))
        return cli_fail(invocation, &err);
    size_t removed = json_array_size(json_object_get(report, "removed"));
    if (!invocation->json)
        printf("removed %zu checkpoint%s and freed %lld bytes; the rest take %lld\n", removed,
               removed == 1 ? "" : "s", (long long)json_get_integer(report, "freed_bytes"),
               (long long)json_get_integer(report, "stored_bytes"));
    return workspace_cli_reply(invocation, report);
}

static int run_rm(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error err;
    if ((lock_named(invocation, true, &store, &err) < 0 && err.code != ERROR_WORKSPACE_DAMAGED) ||
        workspace_remove(&store, REMOVED_BY_COMMAND, &err) < 0)
        return cli_fail(invocation, &err);
    return workspace_cli_reply(invocation, json_pack("{s:[s]}", "removed", store.name));
}

const struct command workspace_restore_command = {
    .name = "restore",
    .summary = "Roll back, by making a new checkpoint from an earlier one",
    .operands = "NAME N",
    .fewest_operands = 2,
    .max_operands = 2,
    .details = "Checkpoint 0 is the seed.",
    .example = "sealcell workspace restore fix 1",
    .options =
        (const struct option_spec[]){
            {"expires", "TIME", EXPIRES_HELP}, {"force", NULL, FORCE_HELP}, TENANT_OPTION, {0}},
    .run = run_restore,
};

const struct command workspace_clone_command = {
    .name = "clone",
    .summary = "Start a new workspace from a checkpoint of another",
    .operands = "NAME NEW [N]",
    .fewest_operands = 2,
    .max_operands = 3,
    .details =
        "N is the newest unless given. NEW gets the seed too, and shares no storage with NAME.",
    .example = "sealcell workspace clone fix second-try",
    .options = (const struct option_spec[]){{"expires", "TIME", EXPIRES_HELP}, TENANT_OPTION, {0}},
    .run = run_clone,
};

const struct command workspace_prune_command = {
    .name = "prune",
    .summary = "Remove old checkpoints, and free the room that only they used",
    .operands = "NAME",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "The seed and the newest always stay. With neither option, this is --keep 100 "
               "--older-than 1d.",
    .example = "sealcell workspace prune fix --keep 5",
    .options =
        (const struct option_spec[]){
            {"keep", "N", "keep the newest N checkpoints"},
            {"older-than", "TIME", "remove only those older than this, such as 12h or 7d"},
            TENANT_OPTION,
            {0}},
    .run = run_prune,
};

const struct command workspace_rm_command = {
    .name = "rm",
    .summary = "Remove a workspace and all its checkpoints",
    .operands = "NAME",
    .fewest_operands = 1,
    .max_operands = 1,
    .example = "sealcell workspace rm fix",
    .options = (const struct option_spec[]){{"force", NULL, FORCE_HELP}, TENANT_OPTION, {0}},
    .run = run_rm,
};
