/* The commands that a cell has: finding, describing, following and forgetting them. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "runtime/cell/exec.h"

enum {
    MAX_LISTED_COMMAND_SIZE = 1024,
    MAX_RUNNING_LIST_SIZE = 8 * 1024 * 1024,
    DEFAULT_OUTPUT_QUOTA = 256 * 1024 * 1024
};

void execs_open(struct cell *cell)
{
    uint64_t quota = cell->task->request->output_quota;
    cell->execs = must_alloc(sizeof *cell->execs);
    *cell->execs = (struct cell_execs){
        .used_ids = json_object(),
        .told_denials = json_object(),
        .store = {&cell->task->streams, .file = -1, .quota = quota ? quota : DEFAULT_OUTPUT_QUOTA}};
    TAILQ_INIT(&cell->execs->list);
}

void exec_forget(struct cell_exec *exec)
{
    struct cell_execs *execs = exec->cell->execs;
    TAILQ_REMOVE(&execs->list, exec, in_cell);
    for (size_t i = 0; i < COUNT_OF(exec->output); i++)
        stored_stream_free(&execs->store, &exec->output[i]);
    free(exec->id);
    free(exec->summary);
    free(exec->result);
    free(exec);
}

void execs_close(struct cell *cell)
{
    struct cell_execs *execs = cell->execs;
    if (!execs)
        return;
    for (struct cell_exec *exec = TAILQ_FIRST(&execs->list), *next; exec; exec = next) {
        next = TAILQ_NEXT(exec, in_cell);
        exec_forget(exec);
    }
    stream_store_free(&execs->store);
    json_decref(execs->used_ids);
    json_decref(execs->told_denials);
    free(execs);
    cell->execs = NULL;
}

static bool may_forget(const struct cell_exec *exec, unsigned filter)
{
    const struct stored_stream *output = exec->output;
    bool has_output = output[0].end > output[0].start || output[1].end > output[1].start;
    return !exec->live && TAILQ_EMPTY(&exec->followers) &&
           (has_output || !(filter & FORGET_WITH_OUTPUT)) &&
           (!(exec->is_named || exec->is_detached) || !(filter & FORGET_DELIVERED));
}

bool execs_forget_one(struct cell *cell, unsigned filter)
{
    struct cell_exec *exec, *chosen = NULL;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell)
        if (may_forget(exec, filter) && (!chosen || exec->end_order < chosen->end_order))
            chosen = exec;
    if (chosen)
        exec_forget(chosen);
    return chosen != NULL;
}

bool exec_is_in_sandbox(const struct cell_exec *exec)
{
    return exec->stage == EXEC_STARTING || exec->stage == EXEC_RUNNING;
}

struct exec_counts execs_count(const struct cell *cell)
{
    struct exec_counts counts = {0};
    const struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell) {
        counts.live += exec->live != NULL;
        counts.ended += !exec->live;
        counts.in_sandbox += exec_is_in_sandbox(exec);
        counts.terminals += exec->live && exec->live->request.terminal.rows;
    }
    return counts;
}

struct cell_exec *exec_find(const struct cell *cell, const char *id)
{
    struct cell_exec *exec = NULL;
    if (id)
        TAILQ_FOREACH (exec, &cell->execs->list, in_cell)
            if (text_equal(exec->id, id))
                break;
    return exec;
}

static json_t *labels_of(const struct cell_exec *exec)
{
    AUTO_JSON *summary = json_loads(exec->summary, 0, NULL);
    return json_incref(json_object_get(summary, "labels"));
}

static bool has_label(const struct cell_exec *exec, const char *label)
{
    AUTO_JSON *labels = labels_of(exec);
    AUTO_JSON *filters = json_pack("[s]", label);
    return labels_match(labels, filters);
}

static struct cell_exec *find_started(const struct cell_call *call, struct error *err)
{
    const char *label = json_get_string(call->args, "label");
    int64_t pid = json_get_integer(call->args, "pid");
    struct cell_exec *exec, *chosen = NULL;
    TAILQ_FOREACH (exec, &call->cell->execs->list, in_cell)
        if (exec->pid > 0 && (exec->live || !chosen || !chosen->live) &&
            (label ? has_label(exec, label) : exec->pid == pid))
            chosen = exec;
    if (!chosen && label)
        error_coded(err, ERROR_NOT_FOUND, "the cell has no command with the label '%.128s'", label);
    else if (!chosen)
        error_coded(err, ERROR_NOT_FOUND, "the cell has no command with the pid %jd",
                    (intmax_t)pid);
    return chosen;
}

static bool names_a_process(const struct cell_call *call)
{
    return json_object_get(call->args, "pid") || json_object_get(call->args, "label");
}

struct cell_exec *exec_of_call(const struct cell_call *call, struct error *err)
{
    if (names_a_process(call))
        return find_started(call, err);
    const char *id = json_get_string(call->args, "exec_id");
    struct cell_exec *exec = exec_find(call->cell, id);
    if (!exec && id && json_object_get(call->cell->execs->used_ids, id))
        error_coded(err, ERROR_NOT_KEPT, "command '%s' has ended, and its result is no longer kept",
                    id);
    else if (!exec)
        error_coded(err, ERROR_NOT_FOUND, "the cell has no command '%.128s', or no longer keeps it",
                    id ? id : "");
    return exec;
}

struct cell_exec *running_exec_of_call(const struct cell_call *call, struct error *err)
{
    struct cell_exec *exec = exec_of_call(call, err);
    if (!exec || exec_is_in_sandbox(exec))
        return exec;
    error_coded(err, ERROR_NOT_RUNNING, "command '%s' has %s", exec->id,
                exec->live ? "not started yet" : "ended");
    return NULL;
}

void exec_follow(struct cell_exec *exec, struct exec_follower *follower, struct cell_call *call,
                 call_callback *on_change)
{
    follower->exec = exec;
    follower->call = call;
    follower->on_change = on_change;
    TAILQ_INSERT_TAIL(&exec->followers, follower, in_exec);
}

static bool is_wanted(const struct cell_exec *exec)
{
    const struct exec_follower *follower;
    TAILQ_FOREACH (follower, &exec->followers, in_exec)
        if (follower->awaits_result)
            return true;
    return exec->is_detached;
}

void exec_release_follower(struct cell_call *call)
{
    struct exec_follower *follower = call->state;
    struct cell_exec *exec = follower->exec;
    if (!exec)
        return;
    TAILQ_REMOVE(&exec->followers, follower, in_exec);
    if (exec->cell->has_stopped)
        return;
    if (follower->awaits_result && !is_wanted(exec))
        exec_cancel(exec);
    exec_roll_output(exec);
}

void exec_notify(struct cell_exec *exec)
{
    for (struct exec_follower *follower = TAILQ_FIRST(&exec->followers), *next; follower;
         follower = next) {
        next = TAILQ_NEXT(follower, in_exec);
        follower->on_change(follower->call);
    }
}

json_t *exec_identity(const struct cell_exec *exec)
{
    return json_pack("{s:s, s:s, s:s*, s:s}", "cell_id", task_cell_id(exec->cell->task), "exec_id",
                     exec->id, "task_id", exec->is_named ? exec->id : NULL, "state",
                     exec->stage == EXEC_RUNNING ? "running"
                     : exec->stage == EXEC_ENDED ? "ended"
                                                 : "starting");
}

char *exec_summarise(const struct request *request)
{
    AUTO_JSON *summary =
        json_pack("{s:[], s:o*}", "command", "labels", labels_to_json(&request->labels));
    AUTO_BUFFER struct buffer text = {0};
    size_t room = MAX_LISTED_COMMAND_SIZE;
    char **word = request->argv;
    for (; *word && strlen(*word) < room; word++) {
        json_array_append_new(json_object_get(summary, "command"), json_text(*word));
        room -= strlen(*word) + 1;
    }
    if (*word) {
        json_array_append_new(json_object_get(summary, "command"),
                              json_bytes(*word, utf8_character_start(*word, room)));
        json_object_set_new(summary, "command_truncated", json_true());
    }
    json_append_canonical(&text, summary);
    return must_strdup(text.data);
}

json_t *exec_describe_terminal(const struct cell_exec *exec)
{
    const struct terminal_size *size = &exec->live->request.terminal;
    return size->rows ? json_pack("{s:i, s:i}", "rows", size->rows, "cols", size->cols) : NULL;
}

json_t *exec_describe(const struct cell_exec *exec)
{
    static const char *const of_result[] = {"reason", "exit_code", "signal", "error"};
    json_t *status = exec_identity(exec);
    json_object_update_new(status, json_loads(exec->summary, 0, NULL));
    json_object_update_new(
        status, json_pack("{s:I, s:I, s:o*, s:o*}", "stdout_bytes", (json_int_t)exec->output[0].end,
                          "stderr_bytes", (json_int_t)exec->output[1].end, "pid",
                          exec->stage == EXEC_RUNNING ? json_integer(exec->pid) : NULL, "tty",
                          exec->live ? exec_describe_terminal(exec) : NULL));
    AUTO_JSON *result = exec->result ? json_loads(exec->result, JSON_ALLOW_NUL, NULL) : NULL;
    for (size_t i = 0; i < COUNT_OF(of_result); i++)
        if (json_object_get(result, of_result[i]))
            json_object_set(status, of_result[i], json_object_get(result, of_result[i]));
    return status;
}

static int begin_list(struct cell_call *call, struct error *err)
{
    (void)err;
    const json_t *filters = json_object_get(call->args, "labels");
    json_t *listed = json_array();
    const struct cell_exec *exec;
    TAILQ_FOREACH (exec, &call->cell->execs->list, in_cell) {
        AUTO_JSON *status = exec_describe(exec);
        if (labels_match(json_object_get(status, "labels"), filters))
            json_array_append(listed, status);
    }
    call_answer_json(call, json_pack("{s:o}", "execs", listed));
    return 0;
}

/* Adds the size of its words and variables to `size`. */
static json_t *describe_running(const struct cell_exec *exec, size_t *size)
{
    const struct request *request = &exec->live->request;
    json_t *words = json_array();
    for (char **word = request->argv; *word; word++) {
        json_array_append_new(words, json_message(*word));
        *size += strlen(*word) + 1;
    }
    LIST_EACH (variable, request->env)
        *size += strlen(variable->name) + strlen(variable->value);
    return json_pack("{s:s, s:i, s:o, s:o, s:o, s:o*}", "exec_id", exec->id, "pid", exec->pid,
                     "command", words, "env", env_to_json(&request->env), "cwd",
                     json_message(request->cwd), "labels", labels_of(exec));
}

/* The running commands with their whole requests, or only the one that the call names. */
static int begin_running(struct cell_call *call, struct error *err)
{
    const struct cell_exec *exec, *only = NULL;
    if (names_a_process(call) && !(only = running_exec_of_call(call, err)))
        return -1;
    AUTO_JSON *listed = json_array();
    size_t size = 0;
    TAILQ_FOREACH (exec, &call->cell->execs->list, in_cell) {
        if (exec->stage == EXEC_RUNNING && (!only || exec == only))
            json_array_append_new(listed, describe_running(exec, &size));
        if (size > MAX_RUNNING_LIST_SIZE)
            return error_coded(err, ERROR_TOO_LARGE,
                               "the running commands and their variables pass the cap of %d MiB "
                               "for a list",
                               MAX_RUNNING_LIST_SIZE >> 20);
    }
    call_answer_json(call, json_pack("{s:O}", "execs", listed));
    return 0;
}

const struct call_kind exec_list_call = {"exec_list", .begin = begin_list};
const struct call_kind exec_running_call = {"exec_running", .begin = begin_running};
