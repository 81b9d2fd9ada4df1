#include "runtime/task/recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/plan/environment.h"
#include "runtime/checkpoint/capture.h"
#include "runtime/image/working_dir.h"
#include "runtime/replay/tape.h"
#include "runtime/task/task.h"

static int refuse_size(const struct task *task, struct error *err)
{
    char limit[LIMIT_TEXT_SIZE];
    return error_set(err, "it is more than %s; --record-limit raises that",
                     limit_format(LIMIT_DISK, task->request->record_limit, limit));
}

static int refuse_secret(struct error *err)
{
    return error_set(err, "the task's command, environment, input or output holds the secret of "
                          "one of its credentials");
}

static int classify(struct error *err)
{
    error_context(err, "the recording was not kept");
    err->code = ERROR_RECORDING_FAILED;
    return -1;
}

int recorder_prepare(struct task *task, struct error *err)
{
    struct recorder *recorder = &task->recorder;
    if (!task->request->record_limit)
        return 0;
    if (recording_store_open(&recorder->recording_store, task->arena, task->journal.state_dir,
                             task->journal.tenant, err) < 0)
        return -1;
    if (recording_store_has(&recorder->recording_store, task->id))
        return error_coded(err, ERROR_DUPLICATE_TASK, "there is a recording of task '%s' already",
                           task->id);
    if (recording_store_begin(&recorder->recording_store, &recorder->objects, err) < 0 ||
        (recorder->tape = recording_store_make_file(&recorder->recording_store, O_APPEND, err)) < 0)
        return -1;
    /* The log gets the digest of these contents. Unsalted, it would confirm a guessed stdin. */
    char salt[SALT_SIZE];
    random_hex(salt, sizeof salt);
    recorder->contents = json_pack("{s:i, s:s, s:s, s:{}}", "v", RECORDING_FORMAT, "task", task->id,
                                   "salt", salt, "placeholders");
    task->egress.tape = (struct egress_tape){
        json_object_get(recorder->contents, "placeholders"), recorder->tape,
        .max_bytes = task->request->record_limit, .secrets = &recorder->secrets};
    task->streams.copies = true;
    task->streams.room_for_copies = task->request->record_limit;
    return 0;
}

/* Each of these sets `key` to the object's hash. */

static int keep_bytes(struct task *task, const char *bytes, size_t length, json_t *holder,
                      const char *key, struct error *err)
{
    struct object object;
    if (objects_add(&task->recorder.objects, bytes, length, &object) < 0)
        return error_errno(err, "cannot store the %s", key);
    return json_object_set_new(holder, key, json_string(object.sha256));
}

static int keep_file(struct task *task, int file, const char *key, struct error *err)
{
    struct object object;
    off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    if (size < 0 || lseek(file, 0, SEEK_SET) < 0 ||
        objects_add_file(&task->recorder.objects, file, (uint64_t)size, &object) < 0)
        return error_errno(err, "cannot store the %s", key);
    return json_object_set_new(task->recorder.contents, key, json_string(object.sha256));
}

static int keep_tree(struct task *task, int root, const char *key, struct error *err)
{
    AUTO_MANIFEST struct manifest manifest = {0};
    struct skips skips = {0};
    const struct capture_options options = {.max_stored = task->request->record_limit,
                                            .skips = &skips};
    int result = manifest_capture(&task->recorder.objects, root, options, &manifest, err);
    if (result < 0 && err->errnum == 0)
        error_remedy(err, "--record-limit raises the cap on bytes");
    else if (result == 0 && skips.listed)
        result = error_set(err, "the input has a path that cannot be stored (%s)",
                           json_get_string(json_array_get(skips.listed, 0), "reason"));
    json_decref(skips.listed);
    return result < 0 ? -1
                      : json_object_set_new(task->recorder.contents, key,
                                            json_string(manifest.top.sha256));
}

int recorder_keep_input_dir(void *context, struct error *err)
{
    struct task *task = context;
    struct workspace workspace;
    if (!task->recorder.contents)
        return 0;
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0 ||
        keep_tree(task, workspace.dir, "input", err) < 0)
        return classify(err);
    return 0;
}

static int keep_request_files(struct task *task, struct error *err)
{
    json_t *files = json_array();
    json_object_set_new(task->recorder.contents, "input_files", files);
    LIST_EACH (file, task->request->inputs.files) {
        json_t *entry =
            json_pack("{s:o, s:b}", "path", json_text(file->path), "executable", file->executable);
        json_array_append_new(files, entry);
        if (keep_bytes(task, file->content, file->length, entry, "content", err) < 0)
            return -1;
    }
    return 0;
}

/* They are read back from the workspace, so that the recording has what the task had. */
static int keep_inputs(struct task *task, struct error *err)
{
    const struct inputs *inputs = &task->request->inputs;
    struct workspace workspace;
    if (inputs->dir)
        return inputs->files.count > 0 ? keep_request_files(task, err) : 0;
    if (!inputs_exist(inputs) && !task->request->workspace)
        return 0;
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0)
        return -1;
    return keep_tree(task, workspace.dir, "workspace", err);
}

/* Whether the value comes from the caller's own environment. */
static bool is_callers(const struct plan *plan, const char *name)
{
    const struct policy *policy = plan->policy;
    LIST_EACH (rule, policy->env)
        if (text_equal(rule->name, name) && (rule->value || getenv(name)))
            return !rule->value;
    LIST_EACH (rule, policy->paths)
        if (rule->access == PATH_EXEC && text_equal(name, "PATH"))
            return true;
    return text_equal(name, "VIRTUAL_ENV") || (text_equal(name, "PATH") && plan->input_origin &&
                                               strstr(plan_search_path(plan), plan->input_origin));
}

static string_list callers_variables(const struct task *task)
{
    string_list variables = {0};
    for (char **entry =
             plan_environment(task->plan, ROOTFS_WORKSPACE, ROOTFS_TMP, &(env_rule_list){0});
         *entry; entry++)
        if (is_callers(task->plan, arena_strndup(task->arena, *entry, strcspn(*entry, "="))))
            LIST_PUSH(task->arena, variables, *entry);
    return variables;
}

/*
 * They are scanned for secrets as they are, since JSON's escapes could hide one from the final
 * scan.
 */
static int keep_texts(struct task *task, string_list texts, const char *key, struct error *err)
{
    json_t *array = json_array();
    json_object_set_new(task->recorder.contents, key, array);
    LIST_EACH (text, texts) {
        if (secret_scan_bytes(&task->recorder.secrets, *text, strlen(*text)))
            return refuse_secret(err);
        json_array_append_new(array, json_text(*text));
    }
    return 0;
}

static int keep_request(struct task *task, struct error *err)
{
    const struct request *request = task->request;
    const struct plan *plan = task->plan;
    const struct image *image = plan->policy->image ? plan->target.image : NULL;
    json_t *contents = task->recorder.contents;
    string_list command = {0};
    for (char **word = request->argv; *word; word++)
        LIST_PUSH(task->arena, command, *word);
    json_object_update_new(
        contents, json_pack("{s:s, s:o, s:o, s:o, s:b, s:o*}", "backend", plan->target.backend,
                            "policy_name", json_text(plan->policy->name), "cwd",
                            json_text(working_dir_of_task(plan, request)), "limits",
                            limits_to_json(plan->limits), "no_network", request->forgoes_network,
                            "image", image_to_json(image)));
    if (plan->input_origin)
        json_object_set_new(contents, "input_origin", json_text(plan->input_origin));
    if (keep_texts(task, command, "command", err) < 0 ||
        keep_texts(task, callers_variables(task), "env", err) < 0 ||
        keep_texts(task, env_to_texts(task->arena, &request->env), "request_env", err) < 0 ||
        keep_texts(task, request->artifacts.patterns, "artifacts", err) < 0)
        return -1;
    return keep_bytes(task, plan->policy->snapshot, strlen(plan->policy->snapshot), contents,
                      "policy", err);
}

static int check_objects(const struct task *task, struct error *err)
{
    const struct recorder *recorder = &task->recorder;
    const char *found;
    if (recorder->objects.new_bytes > task->request->record_limit)
        return refuse_size(task, err);
    if (!recorder->secrets.known)
        return 0;
    AUTO_FD int data = recording_store_read_back(&recorder->recording_store);
    if (data < 0 ||
        secret_scan_file(&recorder->secrets, data, recorder->objects.new_bytes, &found) < 0)
        return error_errno(err, "cannot read it back");
    return found ? refuse_secret(err) : 0;
}

int recorder_begin(struct task *task, struct error *err)
{
    if (task->recorder.contents &&
        (keep_request(task, err) < 0 || keep_inputs(task, err) < 0 || check_objects(task, err) < 0))
        return classify(err);
    return 0;
}

static int keep_streams(struct task *task, struct error *err)
{
    struct streams *streams = &task->streams;
    const struct request *request = task->request;
    json_t *contents = task->recorder.contents;
    errno = streams->copy_errno ? streams->copy_errno : streams->loss_errno;
    if (errno == EFBIG && streams->room_for_copies == 0)
        return refuse_size(task, err);
    if (errno != 0)
        return error_errno(err, "cannot keep the task's input or output");
    json_object_set_new(contents, "stdin_ended",
                        json_boolean(request->stdin_bytes || streams->input.to < 0));
    if ((request->stdin_bytes
             ? keep_bytes(task, request->stdin_bytes, request->stdin_length, contents, "stdin", err)
             : keep_file(task, capture_as_file(&streams->input.given), "stdin", err)) < 0 ||
        keep_file(task, capture_as_file(&streams->outputs[0].capture), "stdout", err) < 0)
        return -1;
    return keep_file(task, capture_as_file(&streams->outputs[1].capture), "stderr", err);
}

static int keep_tape(struct task *task, struct error *err)
{
    int tape = task->recorder.tape;
    struct tape_frame frame = {0};
    AUTO_BUFFER struct buffer why = {0};
    if (!task->plan->network.is_on)
        return 0;
    for (uint64_t offset = 0; tape_next(tape, &offset, &frame) > 0;)
        if (frame.kind == FRAME_GAP && tape_read(tape, &frame, &why) == 0)
            return error_set(err, "%.600s", buffer_text(&why));
    if (frame.kind != FRAME_LAST || task->egress.ended_badly)
        return error_set(err, "the egress proxy could not write all of the task's traffic");
    return keep_file(task, tape, "tape", err);
}

json_t *recorder_outcome(const struct task *task)
{
    json_t *outcome = outcome_to_json(&task->outcome);
    json_t *artifacts = task->outputs.artifacts.taken;
    json_object_set_new(outcome, "artifacts", artifacts ? json_incref(artifacts) : json_array());
    json_object_set_new(outcome, "artifact_rules", json_integer(ARTIFACT_RULES_VERSION));
    return outcome;
}

static int commit(struct task *task, json_t *summary, struct error *err)
{
    struct recorder *recorder = &task->recorder;
    AUTO_BUFFER struct buffer text = {0};
    char now[TIMESTAMP_SIZE];
    if (keep_streams(task, err) < 0 || keep_tape(task, err) < 0)
        return -1;
    json_object_set_new(recorder->contents, "outcome", recorder_outcome(task));
    json_append_canonical(&text, recorder->contents);
    if (keep_bytes(task, text.data, text.length, summary, "sha256", err) < 0 ||
        check_objects(task, err) < 0)
        return -1;
    json_object_set_new(summary, "bytes", json_integer((json_int_t)recorder->objects.new_bytes));
    clock_timestamp(now);
    AUTO_JSON *listing = json_pack("{s:i, s:s}", "v", RECORDING_FORMAT, "time", now);
    json_object_update(listing, summary);
    return recording_store_commit(&recorder->recording_store, task->id, &recorder->objects, listing,
                                  err);
}

void recorder_finish(struct task *task)
{
    struct recorder *recorder = &task->recorder;
    if (!recorder->contents)
        return;
    AUTO_JSON *summary = json_object();
    bool is_kept = outcome_is_repeatable(&task->outcome) && !task->outputs.has_failed;
    if (is_kept && commit(task, summary, &recorder->error) < 0) {
        classify(&recorder->error);
        recorder->has_failed = true;
        is_kept = false;
    }
    json_object_set(task->observed, "recording", is_kept ? summary : json_null());
    secret_scan_free(&recorder->secrets);
    recording_store_close(&recorder->recording_store);
}

json_t *recorder_recover(const struct journal *journal, const char *created)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_RECORDING_STORE struct recording_store store = RECORDING_STORE_NONE;
    if (!created || !recording_store_exists(journal->state_dir, journal->tenant, journal->task) ||
        recording_store_open(&store, &arena, journal->state_dir, journal->tenant,
                             &(struct error){0}) < 0)
        return NULL;
    AUTO_JSON *listed = recording_store_describe(&store, journal->task);
    const char *stored = json_get_string(listed, "time");
    if (!stored || strcmp(stored, created) < 0)
        return NULL;
    return json_pack("{s:O, s:O}", "sha256", json_object_get(listed, "sha256"), "bytes",
                     json_object_get(listed, "bytes"));
}

void recorder_free(struct recorder *recorder)
{
    secret_scan_free(&recorder->secrets);
    objects_free(&recorder->objects);
    recording_store_close(&recorder->recording_store);
    fd_close(&recorder->tape);
    json_decref(recorder->contents);
}
