/* sealcell workspace log, diff and export */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "programs/sealcell/workspace/common.h"
#include "runtime/checkpoint/apply.h"
#include "runtime/workspace/history.h"
#include "runtime/workspace/patch.h"

static const char *describe_origin(struct arena *arena, const json_t *record)
{
    const json_t *original = json_object_get(record, "cloned_from");
    const json_t *recovered = json_object_get(record, "recovered");
    const char *task = cli_field(record, "task");
    if (json_get_integer(record, "checkpoint") == 0)
        return "the seed";
    if (json_object_get(record, "restored_from"))
        return arena_printf(arena, "restoring %lld",
                            (long long)json_get_integer(record, "restored_from"));
    if (original)
        return arena_printf(arena, "cloning %s %lld", cli_field(original, "name"),
                            (long long)json_get_integer(original, "checkpoint"));
    if (recovered)
        return arena_printf(arena, "%s (interrupted; recovered from its %s)", task,
                            text_equal(cli_field(recovered, "from"), "checkpoint")
                                ? "last checkpoint"
                                : cli_field(recovered, "from"));
    return json_object_get(record, "during_task")
               ? arena_printf(arena, "%s (during the task)", task)
               : task;
}

static void print_record(struct arena *arena, const json_t *record)
{
    cli_print_line(stdout, "%10lld %-20s %-12.12s %8lld %12lld %s",
                   (long long)json_get_integer(record, "checkpoint"), cli_field(record, "time"),
                   cli_field(record, "sha256"), (long long)json_get_integer(record, "files"),
                   (long long)json_get_integer(record, "bytes"), describe_origin(arena, record));
}

static int run_log(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    AUTO_JSON *list = NULL;
    struct error err;
    if (workspace_cli_open(invocation, &store, &err) < 0 || !(list = history_list(&store, &err)))
        return cli_fail(invocation, &err);
    if (invocation->json)
        return workspace_cli_reply(invocation, json_incref(list));
    printf("%10s %-20s %-12s %8s %12s %s\n", "CHECKPOINT", "TIME", "SHA256", "FILES", "BYTES",
           "MADE BY");
    if (json_is_object(json_object_get(list, "seed")))
        print_record(invocation->arena, json_object_get(list, "seed"));
    const json_t *records = json_object_get(list, "checkpoints");
    for (size_t i = 0; i < json_array_size(records); i++)
        print_record(invocation->arena, json_array_get(records, i));
    return EXIT_YES;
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

static void note_omitted(const json_t *omitted)
{
    static const struct {
        const char *reason, *words;
    } kinds[] = {
        {"too_large", "files that are too large for git"},
        {"not_stored", "what is in no checkpoint"},
        {"secret_name", "files that are named like a secret"},
        {"git", "git's own files"},
        {"ignored", "what git ignores (--include-ignored adds it)"},
        {"empty_folder", "empty folders"},
        {"mode", "modes other than 644 and 755"},
        {"hard_link", "that files are hard links"},
    };
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        AUTO_BUFFER struct buffer first = {0};
        size_t count = 0;
        for (size_t i = 0; i < json_array_size(omitted); i++) {
            const json_t *each = json_array_get(omitted, i);
            if (text_equal(json_get_string(each, "reason"), kinds[kind].reason) && count++ == 0)
                json_bytes_decode(json_object_get(each, "path"), &first);
        }
        if (count == 1)
            cli_print_line(stderr, "sealcell: the patch leaves out %s: %s", kinds[kind].words,
                           buffer_text(&first));
        else if (count > 1)
            cli_print_line(stderr,
                           "sealcell: the patch leaves out %s: %s and %zu more, which --json lists",
                           kinds[kind].words, buffer_text(&first), count - 1);
    }
}

static int read_patch_request(const struct invocation *invocation, unsigned newest,
                              struct patch_request *out, struct error *err)
{
    bool is_since_seed = option_value(invocation, "since-seed") != NULL;
    *out = (struct patch_request){is_since_seed ? 0 : PATCH_FROM_PREVIOUS, newest,
                                  option_value(invocation, "include-ignored") != NULL};
    if (is_since_seed && invocation->operands.count > 1)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "--since-seed stands for a FROM of 0, so give only one of them");
    if (workspace_cli_read_number(invocation, 1, &out->from, err) < 0)
        return -1;
    return workspace_cli_read_number(invocation, 2, &out->to, err);
}

int workspace_cli_show_patch(const struct invocation *invocation, struct workspace_store *store,
                             struct patch_request request)
{
    struct error err;
    if (invocation->json) {
        json_t *whole = patch_make_json(store, request, &err);
        return whole ? workspace_cli_reply(invocation, whole) : cli_fail(invocation, &err);
    }
    AUTO_JSON *report = json_object();
    AUTO_FD int patch = patch_make(store, request, report, &err);
    if (patch < 0 || print_patch(&patch, &err) < 0)
        return cli_fail(invocation, &err);
    fflush(stdout);
    note_omitted(json_object_get(report, "omitted"));
    return EXIT_YES;
}

static int run_diff(const struct invocation *invocation)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct patch_request request;
    struct error err;
    if (workspace_cli_open(invocation, &store, &err) < 0 ||
        read_patch_request(invocation, store.newest, &request, &err) < 0)
        return cli_fail(invocation, &err);
    return workspace_cli_show_patch(invocation, &store, request);
}

/* It is filled under another name, so that the folder is either whole or absent. */
static int export_to(struct workspace_store *store, struct manifest *manifest, const char *path,
                     struct error *err)
{
    const char *parent = path_parent(store->arena, path);
    char *partial = arena_printf(store->arena, "%s/.sealcell-XXXXXX", parent);
    if (path_make_dirs(AT_FDCWD, parent, 0777) < 0 || !mkdtemp(partial))
        return error_errno(err, "cannot make %s", path);
    AUTO_FD int dir = open(partial, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    int result = manifest_apply(manifest, &store->objects, dir,
                                (struct apply_options){.interrupt = -1}, err);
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
    if (workspace_cli_open(invocation, &store, &err) < 0)
        return cli_fail(invocation, &err);
    char *path = arena_strdup(invocation->arena, invocation->operands.items[1]);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = '\0';
    unsigned number = store.newest;
    if (workspace_cli_read_number(invocation, 2, &number, &err) < 0 ||
        workspace_store_read_manifest(&store, number, &manifest, &err) < 0 ||
        export_to(&store, &manifest, path, &err) < 0) {
        error_classify(&err, ERROR_INVALID_OUTPUT);
        return cli_fail(invocation, &err);
    }
    return workspace_cli_reply(invocation,
                               json_pack("{s:s, s:I, s:o}", "name", store.name, "checkpoint",
                                         (json_int_t)number, "folder",
                                         json_text(path_from_here(invocation->arena, path))));
}

const struct command workspace_log_command = {
    .name = "log",
    .summary = "List a workspace's checkpoints",
    .operands = "NAME",
    .fewest_operands = 1,
    .max_operands = 1,
    .example = "sealcell workspace log fix",
    .options = (const struct option_spec[]){TENANT_OPTION, {0}},
    .run = run_log,
};

const struct command workspace_diff_command = {
    .name = "diff",
    .summary = "Print the changes between two checkpoints, for 'git apply'",
    .operands = "NAME [FROM [TO]]",
    .fewest_operands = 1,
    .max_operands = 3,
    .details = "TO is the newest unless given, and FROM the one before it. Checkpoint 0 is the "
               "seed, or empty.",
    .example = "sealcell workspace diff fix --since-seed | git apply",
    .options =
        (const struct option_spec[]){
            {"since-seed", NULL, "cover every change since the workspace was seeded"},
            {"include-ignored", NULL, "also cover the files that git ignores"},
            TENANT_OPTION,
            {0}},
    .run = run_diff,
};

const struct command workspace_export_command = {
    .name = "export",
    .summary = "Write a checkpoint's files to a new folder",
    .operands = "NAME DIR [N]",
    .fewest_operands = 2,
    .max_operands = 3,
    .details = "N is the newest unless given.",
    .example = "sealcell workspace export fix ./fixed",
    .options = (const struct option_spec[]){TENANT_OPTION, {0}},
    .run = run_export,
};
