/* Which task requests can be one command of a cell. What cannot be enforced is refused. */
#include <string.h>
#include <sys/param.h>

#include "compiler/plan/environment.h"
#include "runtime/cell/exec.h"
#include "runtime/image/working_dir.h"

/* So that a record, an answer and the supervisor's memory each stay within bounds. */
enum {
    MAX_COMMAND_SIZE = 1024 * 1024,
    MAX_COMMAND_FILES = 500,
    MAX_KEPT_OUTPUT = 32 * 1024 * 1024,
    MAX_TASK_IDS = 100000
};

static bool is_for_one_command(enum limit_id id)
{
    return id == LIMIT_WALL || id == LIMIT_GRACE || id == LIMIT_OUTPUT;
}

static int narrow_limit(struct limit *limit, enum limit_id id, uint64_t asked, struct error *err)
{
    char asked_text[LIMIT_TEXT_SIZE];
    char allowed_text[LIMIT_TEXT_SIZE];
    if (limit->set && asked > limit->value)
        return error_coded(err, ERROR_WIDENS_POLICY, "%s %s is more than the cell's %s",
                           limit_kinds[id].name, limit_format(id, asked, asked_text),
                           limit_format(id, limit->value, allowed_text));
    if (!is_for_one_command(id) && !(limit->set && asked == limit->value))
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "limits: %s holds for the whole cell, not for one command; set it when "
                           "you open the cell",
                           limit_kinds[id].request_field);
    *limit = (struct limit){.set = true, .value = asked};
    return 0;
}

static int narrow_limits(struct live_exec *live, struct error *err)
{
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        const struct limit *asked = &live->request.limits[id];
        if (asked->set && narrow_limit(&live->plan.limits[id], id, asked->value, err) < 0)
            return -1;
    }
    struct limit *output = &live->plan.limits[LIMIT_OUTPUT];
    output->value = MIN(output->value, MAX_KEPT_OUTPUT);
    return 0;
}

static int check_fields(const struct live_exec *live, struct error *err)
{
    if (live->request.artifacts.patterns.count > 0)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "artifacts: they are taken when the cell ends; declare them when you "
                           "open it, or read the files");
    if (live->request.image && !request_names_image(&live->request, live->plan.policy->image))
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "image: it holds for the whole cell; choose it when you open the cell");
    if (live->request.forgoes_network && live->plan.network.is_on)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "network_policy: the network cannot be turned off for one command; open "
                           "the cell with mode \"none\"");
    return 0;
}

static int check_sizes(const struct request *request, struct error *err)
{
    size_t size = strlen(request->cwd);
    for (char **word = request->argv; *word; word++)
        size += strlen(*word) + 1;
    LIST_EACH (file, request->inputs.files) {
        if (cell_check_file(file, err) < 0)
            return -1;
        size += strlen(file->path);
    }
    if (size > MAX_COMMAND_SIZE)
        return error_coded(err, ERROR_TOO_LARGE, "the command and its paths pass the cap of %d MiB",
                           MAX_COMMAND_SIZE >> 20);
    if (request->inputs.files.count > MAX_COMMAND_FILES)
        return error_coded(err, ERROR_TOO_LARGE, "input_files: one command takes at most %d",
                           MAX_COMMAND_FILES);
    return 0;
}

static int check_id(const struct cell *cell, const char *id, struct error *err)
{
    if (exec_find(cell, id))
        return error_coded(err, ERROR_DUPLICATE_TASK,
                           "the task id '%s' has been used in this cell, for another request", id);
    if (id && json_object_get(cell->execs->used_ids, id))
        return error_coded(
            err, ERROR_DUPLICATE_TASK,
            "the task id '%s' has been used in this cell, and its result is no longer kept", id);
    if (id && json_object_size(cell->execs->used_ids) >= MAX_TASK_IDS)
        return error_coded(err, ERROR_TOO_LARGE, "a cell keeps at most %d task ids; open a new one",
                           MAX_TASK_IDS);
    return 0;
}

int exec_refuse_input_size(const struct cell *cell, size_t size, struct error *err)
{
    uint64_t quota = cell->execs->store.quota;
    char text[LIMIT_TEXT_SIZE];
    return error_coded(err, size > quota ? ERROR_TOO_LARGE : ERROR_FULL,
                       "stdin: it does not fit in the %s that the cell keeps of its commands' "
                       "input and output",
                       limit_format(LIMIT_OUTPUT, quota, text));
}

static int check_room(struct cell *cell, const struct live_exec *live, struct error *err)
{
    const struct request *request = &live->request;
    struct exec_counts counts = execs_count(cell);
    if (counts.live >= MAX_LIVE_EXECS)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d commands running",
                           MAX_LIVE_EXECS);
    if (request->terminal.rows && counts.terminals >= MAX_TERMINALS)
        return error_coded(err, ERROR_FULL, "the cell has its cap of %d terminals open",
                           MAX_TERMINALS);
    if (request->stdin_length > 0 && !execs_make_room(cell, request->stdin_length))
        return exec_refuse_input_size(cell, request->stdin_length, err);
    /* Each such command may add its window, and a reader keeps that even after its end. */
    if (live->is_rolling && !execs_make_room(cell, 0))
        return error_coded(err, ERROR_FULL,
                           "the cell is at its quota for output; read its open streams, or close "
                           "them");
    return record_check_room(cell, err);
}

/* The plan always has one, but that may be only the default for a result. */
static bool has_output_limit(const struct cell *cell, const struct live_exec *live)
{
    return live->plan.policy->limits[LIMIT_OUTPUT].set ||
           cell->task->request->limits[LIMIT_OUTPUT].set || live->request.limits[LIMIT_OUTPUT].set;
}

int exec_parse(const struct cell_call *call, struct live_exec *live, struct error *err)
{
    live->plan = *call->cell->task->plan;
    live->plan.arena = &live->arena;
    if (call->body_length > MAX_REQUEST_SIZE)
        return error_coded(err, ERROR_TOO_LARGE, "the request is over the cap of %d MiB",
                           MAX_REQUEST_SIZE >> 20);
    return request_parse_command(&live->request_arena, live->plan.project, call->body,
                                 call->body_length, &live->request, err);
}

int exec_admit(struct cell *cell, struct live_exec *live, bool detaches, struct error *err)
{
    struct request *request = &live->request;
    struct diagnostics diags = {.arena = &live->arena};
    if (check_id(cell, request->task_id, err) < 0 || check_fields(live, err) < 0 ||
        check_sizes(request, err) < 0 || narrow_limits(live, err) < 0)
        return -1;
    request->cwd = working_dir_of_command(&live->plan, cell->task->request, request);
    request->driver = &cell->driver;
    request->keeps_stdin |= request->terminal.rows > 0;
    live->is_rolling = (detaches || request->terminal.rows) && !has_output_limit(cell, live);
    if (plan_check_variables(&live->plan, &request->env, &diags) < 0)
        return error_from_diagnostics(err, ERROR_WIDENS_POLICY, &diags);
    if (plan_check_command(&live->plan, request->argv[0], &diags) < 0)
        return error_from_diagnostics(err, ERROR_COMMAND_DENIED, &diags);
    return check_room(cell, live, err);
}
