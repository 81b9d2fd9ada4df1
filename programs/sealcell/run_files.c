#include "programs/sealcell/run_files.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/project/project.h"
#include "runtime/task/withholding.h"
#include "runtime/workspace/history.h"

int read_expires_flag(const struct invocation *invocation, uint64_t *keep_ms, struct error *err)
{
    const char *text = option_value(invocation, "expires");
    if (!text)
        return 0;
    *keep_ms = text_equal(text, "never") ? KEEP_FOREVER : history_parse_time(text);
    if (*keep_ms > 0)
        return 0;
    return error_coded(err, ERROR_INVALID_USAGE,
                       "--expires takes a time such as 12h or 30d, or 'never', not '%.40s'", text);
}

static int read_record_flags(const struct invocation *invocation, struct request *request,
                             struct error *err)
{
    static const struct limit_kind size = {"record-limit", .unit = UNIT_BYTES, .smallest = 1024,
                                           .largest = UINT64_C(64) << 30, .example = "1GiB"};
    const char *limit = option_value(invocation, "record-limit");
    if (!option_value(invocation, "record"))
        return limit ? error_set(err, "--record-limit needs --record") : 0;
    request->record_limit = DEFAULT_RECORD_LIMIT;
    if (limit && quantity_parse(&size, limit, &request->record_limit, err) < 0)
        return error_context(err, "--record-limit");
    return 0;
}

static int read_project_flag(const struct invocation *invocation, struct request *request,
                             struct error *err)
{
    const char *dir = option_value(invocation, "project");
    if (!dir)
        return 0;
    if (inputs_exist(&request->inputs))
        return error_set(err, "--project works in the folder itself, so it takes no --input, and "
                              "no files in a request");
    if (request->workspace)
        return error_set(err,
                         "give --project or --workspace, not both: each is the whole workspace");
    if (request->record_limit)
        return error_set(err, "--record cannot repeat what a task did in a real folder; use "
                              "--input instead of --project");
    return project_resolve(invocation->arena, dir, &request->project, err);
}

int run_files_apply_flags(const struct invocation *invocation, struct request *request,
                          struct error *err)
{
    string_list patterns = option_values(invocation, "artifact");
    LIST_EACH (pattern, patterns)
        if (artifacts_declare(invocation->arena, &request->artifacts, *pattern, err) < 0)
            return error_context(err, "--artifact");
    request->artifacts.output = option_value(invocation, "output");
    request->workspace = option_value(invocation, "workspace");
    if (!request->workspace && option_value(invocation, "expires"))
        return error_set(err, "--expires needs --workspace");
    if (read_record_flags(invocation, request, err) < 0 ||
        read_project_flag(invocation, request, err) < 0)
        return -1;
    return read_expires_flag(invocation, &request->keep_ms, err);
}

/* Leaves out the one that the task's failure names, if `failure` is not NULL. */
static void print_skips(const char *what, const struct skips *skips, const char *failure)
{
    size_t index;
    const json_t *skip;
    json_array_foreach (skips->listed, index, skip) {
        AUTO_BUFFER struct buffer name = {0};
        const json_t *pattern = json_object_get(skip, "pattern");
        if (!json_bytes_decode(pattern ? pattern : json_object_get(skip, "path"), &name))
            buffer_puts(&name, "(a secret name)");
        const char *why = artifacts_explain_skip(cli_field(skip, "reason"));
        AUTO_BUFFER struct buffer named = {0};
        buffer_printf(&named, "'%s': %s", buffer_text(&name), why);
        if (!failure || !strstr(failure, named.data))
            cli_print_line(stderr, "sealcell: %s %s", what, named.data);
    }
    if (skips->unlisted > 0)
        cli_print_line(stderr, "sealcell: and %" PRIu64 " more", skips->unlisted);
}

static void print_notes(string_list notes)
{
    LIST_EACH (note, notes)
        cli_print_line(stderr, "sealcell: %s", *note);
}

void run_files_print_notes(const struct task *task)
{
    const struct artifacts *artifacts = &task->outputs.artifacts;
    size_t count = json_array_size(artifacts->taken);
    print_notes(named_workspace_notes(task->arena, task->outputs.named));
    print_notes(withholding_notes(task->arena, task));
    struct error failure;
    print_skips("skipped the artifact", &artifacts->skips,
                task_failure(task, &failure) ? failure.message : NULL);
    if (*artifacts->output.older_dir)
        cli_print_line(stderr, "sealcell: older files of the withheld names are now in %s/%s",
                       artifacts->path, artifacts->output.older_dir);
    print_skips("the checkpoint leaves out", &task->outputs.folder.left_out, NULL);
    if (count > 0 && !task->request->artifacts.output)
        cli_print_line(stderr, "sealcell: %zu artifact%s in %s", count,
                       count == 1 ? " is" : "s are", artifacts->path);
    const json_t *recording = json_object_get(task->observed, "recording");
    if (json_is_object(recording))
        cli_print_line(stderr, "sealcell: recorded; 'sealcell replay %s' runs it again", task->id);
    else if (recording && task->outcome.reason == REASON_CANCELLED)
        cli_print_line(stderr, "sealcell: the recording was not kept: the task was cancelled");
}
