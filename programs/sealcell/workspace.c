/* sealcell workspace */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/cli/tenant_flag.h"
#include "programs/sealcell/run_files.h"
#include "runtime/workspace/patch.h"
#include "runtime/state/state_dir.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/lock.h"
#include "runtime/checkpoint/apply.h"
#include "runtime/workspace/session.h"

enum {
    COMMAND_LEASE_MS = 10 * 60 * 1000,
    MAX_JSON_PATCH_SIZE = 64 * 1024 * 1024,
    MAX_NUMBER_DIGITS = 9
};

static int locate(const struct invocation *invocation, struct workspace_store *store,
                  struct error *err)
{
    const char *state_dir;
    const char *tenant = read_tenant_flag(invocation, err);
    if (!tenant || state_dir_prepare(invocation->arena, &state_dir, err) < 0)
        return -1;
    return workspace_store_locate(store, invocation->arena, state_dir, tenant, err);
}

static int open_named(const struct invocation *invocation, const char *name,
                      struct workspace_store *store, struct error *err)
{
    return locate(invocation, store, err) < 0 ? -1 : workspace_store_open(store, name, err);
}

static int lock_named(const struct invocation *invocation, const char *name, bool removes,
                      struct workspace_store *store, struct error *err)
{
    const struct workspace_claim claim = {
        .lease_ms = COMMAND_LEASE_MS, .forces = option_value(invocation, "force") != NULL, .leaves_session = removes};
    return locate(invocation, store, err) < 0 ? -1 : workspace_lock(store, name, &claim, err);
}

/* Leaves `number` alone if the operand is absent. */
static int read_number(const struct invocation *invocation, size_t position, unsigned *number,
                       struct error *err)
{
    if (position >= invocation->operands.count)
        return 0;
    const char *text = invocation->operands.items[position];
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > MAX_NUMBER_DIGITS || text[digits])
        return error_coded(err, ERROR_INVALID_USAGE, "'%.40s' is not a checkpoint's number", text);
    *number = (unsigned)strtoul(text, NULL, 10);
    return 0;
}

/* Takes the reference. */
static int reply(const struct invocation *invocation, json_t *value)
{
    if (invocation->json)
        cli_print_json(value);
    json_decref(value);
    return EXIT_YES;
}

static long long number_in(const json_t *object, const char *key)
{
    return json_get_integer(object, key);
}

static json_t *describe(const struct invocation *invocation, const char *name)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error err;
    if (open_named(invocation, name, &store, &err) < 0)
        return json_pack("{s:s, s:o}", "name", name, "error", json_from_error(&err));
    json_t *holder = workspace_live_holder(&store);
    if (!store.record && !holder)
        return NULL;
    return json_pack("{s:s, s:s, s:I, s:I, s:I, s:s?, s:b, s:o?}", "name", name, "owner",
                     store.tenant, "checkpoint", (json_int_t)store.newest, "files",
                     number_in(store.record, "files"), "bytes", number_in(store.record, "bytes"),
                     "expires", json_get_string(store.record, "expires"), "expired",
                     workspace_store_has_expired(&store), "holder", holder);
}

static void print_row(const json_t *row)
{
    const json_t *error = json_object_get(row, "error");
    const char *expires =
        json_is_true(json_object_get(row, "expired")) ? "expired" : cli_field(row, "expires");
    if (error)
        cli_print_line(stdout, "%-20s %s", cli_field(row, "name"), cli_field(error, "message"));
    else
        cli_print_line(stdout, "%-20s %-10s %10lld %12lld %-20s %s", cli_field(row, "name"),
                       cli_field(row, "owner"), number_in(row, "checkpoint"),
                       number_in(row, "bytes"), expires,
                       cli_field(json_object_get(row, "holder"), "task"));
}

static int run_ls(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store all = WORKSPACE_STORE_NONE;
    string_list names = {0};
    struct error err;
    if (locate(invocation, &all, &err) < 0 || workspace_store_list_names(&all, &names, &err) < 0)
        return cli_fail(invocation, &err);
    if (!invocation->json)
        printf("%-20s %-10s %10s %12s %-20s %s\n", "NAME", "OWNER", "CHECKPOINT", "BYTES",
               "EXPIRES", "IN USE BY");
    json_t *rows = json_array();
    LIST_EACH (name, names) {
        json_t *row = describe(invocation, *name);
        if (row && json_array_append_new(rows, row) == 0 && !invocation->json)
            print_row(row);
    }
    return reply(invocation, json_pack("{s:o}", "workspaces", rows));
}

static int run_log(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    AUTO_JSON *records = json_array();
    number_list numbers = {0};
    struct error err;
    if (open_named(invocation, invocation->operands.items[0], &store, &err) < 0 || workspace_store_list_checkpoints(&store, &numbers, &err) < 0)
        return cli_fail(invocation, &err);
    if (!invocation->json)
        printf("%10s %-20s %-12s %8s %12s %s\n", "CHECKPOINT", "TIME", "SHA256", "FILES", "BYTES",
               "MADE BY");
    LIST_EACH (each, numbers) {
        unsigned number = *each;
        if (number == 0)
            continue;
        json_t *record = workspace_store_read_record(&store, number, &err);
        if (!record)
            return cli_fail(invocation, &err);
        json_array_append_new(records, record);
        long long source = number_in(record, "restored_from");
        if (!invocation->json)
            cli_print_line(stdout, "%10u %-20s %-12.12s %8lld %12lld %s", number,
                           cli_field(record, "time"), cli_field(record, "sha256"),
                           number_in(record, "files"), number_in(record, "bytes"),
                           source ? arena_printf(invocation->arena, "restoring %lld", source)
                                  : cli_field(record, "task"));
    }
    return reply(invocation, json_pack("{s:s, s:O}", "name", store.name, "checkpoints", records));
}

/* A terminal gets the task's text escaped; anything else gets the exact bytes. */
static int print_patch(int *patch, struct error *err)
{
    FILE *lines = fdopen(*patch, "r");
    if (!lines)
        return error_errno(err, "cannot read the patch");
    fd_take(patch);
    bool escapes = isatty(STDOUT_FILENO);
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    for (ssize_t length; (length = getline(&line, &room, lines)) > 0;) {
        AUTO_BUFFER struct buffer shown = {0};
        if (escapes) {
            text_append_printable(&shown, line, (size_t)length - (line[length - 1] == '\n'));
            puts(buffer_text(&shown));
        } else {
            fwrite(line, 1, (size_t)length, stdout);
        }
    }
    int result = feof(lines) ? 0 : error_errno(err, "cannot read the patch");
    fclose(lines);
    return result;
}

static void note_left_out(const json_t *changes)
{
    size_t left_out = 0;
    for (size_t i = 0; i < json_array_size(changes); i++)
        left_out += json_is_false(json_object_get(json_array_get(changes, i), "in_patch"));
    if (left_out > 0)
        cli_print_line(stderr,
                       "sealcell: the patch leaves out %zu of git's own files; --json lists them",
                       left_out);
}

static int run_diff(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error err;
    if (open_named(invocation, invocation->operands.items[0], &store, &err) < 0)
        return cli_fail(invocation, &err);
    unsigned to = store.newest;
    unsigned from = to > 0 ? to - 1 : 0;
    AUTO_JSON *changes = json_array();
    AUTO_FD int patch = -1;
    AUTO_BUFFER struct buffer text = {0};
    if (read_number(invocation, 1, &from, &err) < 0 || read_number(invocation, 2, &to, &err) < 0 ||
        (patch = patch_make(&store, from, to, changes, &err)) < 0 ||
        (invocation->json ? fd_read_named(patch, "the patch", MAX_JSON_PATCH_SIZE, &text, &err)
                          : print_patch(&patch, &err)) < 0)
        return cli_fail(invocation, &err);
    if (!invocation->json)
        note_left_out(changes);
    return reply(invocation, json_pack("{s:s, s:I, s:I, s:O, s:o}", "name", store.name, "from",
                                       (json_int_t)from, "to", (json_int_t)to, "changes", changes,
                                       "patch", json_bytes(buffer_text(&text), text.length)));
}

static int run_restore(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    AUTO_JSON *record = NULL;
    unsigned number = 0;
    uint64_t keep_ms = 0;
    struct error err;
    if (read_number(invocation, 1, &number, &err) < 0 ||
        read_expires_flag(invocation, &keep_ms, &err) < 0 ||
        lock_named(invocation, invocation->operands.items[0], false, &store, &err) < 0 ||
        !(record = workspace_restore(&store, number, keep_ms, &err)))
        return cli_fail(invocation, &err);
    if (!invocation->json)
        printf("checkpoint %u is a copy of checkpoint %u\n", store.newest, number);
    return reply(invocation, json_incref(record));
}

/* It is filled under another name, so that the folder is either whole or absent. */
static int export_to(struct workspace_store *store, struct manifest *manifest,
                     const char *path, struct error *err)
{
    const char *parent = path_parent(store->arena, path);
    char *partial = arena_printf(store->arena, "%s/.sealcell-XXXXXX", parent);
    if (path_make_dirs(AT_FDCWD, parent, 0777) < 0 || !mkdtemp(partial))
        return error_errno(err, "cannot make %s", path);
    AUTO_FD int dir = open(partial, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int result = manifest_apply(manifest, &store->objects, dir, (struct apply_options){.interrupt = -1}, err);
    if (result == 0 && rename(partial, path) < 0) {
        error_errno(err, "cannot make %s", path);
        result = error_remedy(err, "name a new folder");
    }
    if (result < 0)
        tree_remove(partial, &(struct error){0});
    return result;
}

static int run_export(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    AUTO_MANIFEST struct manifest manifest = {0};
    struct error err;
    if (open_named(invocation, invocation->operands.items[0], &store, &err) < 0)
        return cli_fail(invocation, &err);
    char *path = arena_strdup(invocation->arena, invocation->operands.items[1]);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    unsigned number = store.newest;
    if (read_number(invocation, 2, &number, &err) < 0 ||
        workspace_store_read_manifest(&store, number, &manifest, &err) < 0 ||
        export_to(&store, &manifest, path, &err) < 0) {
        error_classify(&err, ERROR_INVALID_OUTPUT);
        return cli_fail(invocation, &err);
    }
    return reply(invocation,
                 json_pack("{s:s, s:I, s:o}", "name", store.name, "checkpoint", (json_int_t)number,
                           "folder", json_text(path_from_here(invocation->arena, path))));
}

static int run_rm(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error err;
    if ((lock_named(invocation, invocation->operands.items[0], true, &store, &err) < 0 &&
         err.code != ERROR_WORKSPACE_DAMAGED) ||
        workspace_remove(&store, REMOVED_BY_COMMAND, &err) < 0)
        return cli_fail(invocation, &err);
    return reply(invocation, json_pack("{s:[s]}", "removed", store.name));
}

static bool is_garbage(const struct workspace_store *store)
{
    return !store->record || workspace_store_has_expired(store);
}

/*
 * Only a workspace that needs cleaning is locked, so a task that wants any other is never refused.
 */
static int collect_garbage(const struct invocation *invocation, const char *name, json_t *removed,
                           struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    int result = open_named(invocation, name, &store, err);
    if (result == 0 && !is_garbage(&store))
        return workspace_drop_dead_locks(&store, err);
    workspace_store_close(&store);
    if (result < 0 || lock_named(invocation, name, false, &store, err) < 0)
        return err->code == ERROR_WORKSPACE_BUSY || err->code == ERROR_NO_WORKSPACE ? 0 : -1;
    if (!is_garbage(&store))
        return 0;
    if (workspace_remove(&store, REMOVED_BY_EXPIRY, err) < 0)
        return -1;
    if (store.record)
        json_array_append_new(removed, json_string(name));
    if (store.record && !invocation->json)
        printf("removed %s\n", name);
    return 0;
}

static int run_gc(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store all = WORKSPACE_STORE_NONE;
    AUTO_JSON *removed = json_array();
    string_list names = {0};
    struct error err;
    if (locate(invocation, &all, &err) < 0 || workspace_store_list_names(&all, &names, &err) < 0)
        return cli_fail(invocation, &err);
    int result = workspace_store_sweep(&all, &err);
    LIST_EACH (name, names)
        result |= collect_garbage(invocation, *name, removed, result ? &(struct error){0} : &err);
    return result < 0 ? cli_fail(invocation, &err)
                      : reply(invocation, json_pack("{s:O}", "removed", removed));
}

#define FORCE_HELP "fence out a task that is using it, whose work is then lost"

static const struct option_spec only_tenant[] = {TENANT_OPTION, {0}};

static const struct command ls_command = {
    .name = "ls",
    .summary = "List the workspaces",
    .example = "sealcell workspace ls",
    .options = only_tenant,
    .run = run_ls,
};

static const struct command log_command = {
    .name = "log",
    .summary = "List a workspace's checkpoints",
    .operands = "NAME",
    .fewest_operands = 1,
    .max_operands = 1,
    .example = "sealcell workspace log fix",
    .options = only_tenant,
    .run = run_log,
};

static const struct command diff_command = {
    .name = "diff",
    .summary = "Print the changes between two checkpoints, for 'git apply'",
    .operands = "NAME [FROM [TO]]",
    .fewest_operands = 1,
    .max_operands = 3,
    .details = "TO is the newest unless given, and FROM the one before it. Checkpoint 0 is empty.",
    .example = "sealcell workspace diff fix 1 | git apply",
    .options = only_tenant,
    .run = run_diff,
};

static const struct command restore_command = {
    .name = "restore",
    .summary = "Roll back, by making a new checkpoint from an earlier one",
    .operands = "NAME N",
    .fewest_operands = 2,
    .max_operands = 2,
    .example = "sealcell workspace restore fix 1",
    .options =
        (const struct option_spec[]){
            {"expires", "TIME", EXPIRES_HELP}, {"force", NULL, FORCE_HELP}, TENANT_OPTION, {0}},
    .run = run_restore,
};

static const struct command export_command = {
    .name = "export",
    .summary = "Write a checkpoint's files to a new folder",
    .operands = "NAME DIR [N]",
    .fewest_operands = 2,
    .max_operands = 3,
    .details = "N is the newest unless given.",
    .example = "sealcell workspace export fix ./fixed",
    .options = only_tenant,
    .run = run_export,
};

static const struct command rm_command = {
    .name = "rm",
    .summary = "Remove a workspace and all its checkpoints",
    .operands = "NAME",
    .fewest_operands = 1,
    .max_operands = 1,
    .example = "sealcell workspace rm fix",
    .options = (const struct option_spec[]){{"force", NULL, FORCE_HELP}, TENANT_OPTION, {0}},
    .run = run_rm,
};

static const struct command gc_command = {
    .name = "gc",
    .summary = "Remove expired workspaces, and what killed writers left",
    .example = "sealcell workspace gc",
    .options = only_tenant,
    .run = run_gc,
};

const struct command workspace_command = {
    .name = "workspace",
    .summary = "Read, roll back and remove the files that 'run --workspace' keeps",
    .example = "sealcell workspace log fix",
    .subcommands =
        (const struct command *const[]){&ls_command, &log_command, &diff_command, &restore_command,
                                        &export_command, &rm_command, &gc_command, NULL},
};
