/* Hints: what a person or a model should try next. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/explain/changed_settings.h"
#include "compiler/explain/program.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/guest.h"
#include "runtime/advice/advice.h"
#include "runtime/task/task.h"

enum {
    MAX_NAMED = 5
};

static void advise_on_limit(const struct task *task, enum limit_id id, struct buffer *hint)
{
    const struct limit *allowed = &task->plan->policy->limits[id];
    const char *name = limit_kinds[id].name;
    uint64_t value = task->plan->limits[id].value;
    char text[LIMIT_TEXT_SIZE];
    buffer_printf(hint, "the task reached its %s limit of %s; ", name,
                  limit_format(id, value, text));
    bool is_narrowed = !allowed->set || allowed->value > value;
    if (id == LIMIT_WALL && task->request->max_hold_ms && is_narrowed)
        buffer_puts(hint, "if a cell needs more, extend it before it ends");
    else if (task->request->limits[id].set && is_narrowed)
        buffer_puts(hint, "if it needs more, ask for a higher one");
    else
        buffer_printf(hint, "if it needs more, add to the policy: limits { %s %s }", name,
                      limit_format(id, 2 * value, text));
}

static void name_survivors(const json_t *processes, struct buffer *hint)
{
    size_t count = json_array_size(processes);
    for (size_t i = 0; i < count && i < MAX_NAMED; i++) {
        const json_t *process = json_array_get(processes, i);
        const char *waiting_on = json_get_string(process, "waiting_on");
        buffer_printf(hint, "%s%s, %s%s", i == 0 ? ". Still alive: " : "; ",
                      json_get_string(process, "name"), waiting_on ? "waiting on " : "",
                      waiting_on ? waiting_on : json_get_string(process, "state"));
    }
    if (count > MAX_NAMED)
        buffer_puts(hint, "; and others");
}

static bool advise_on_ungranted_program(const struct task *task, struct buffer *hint)
{
    const struct plan *plan = task->plan;
    const char *program =
        task->request->argv ? program_on_host(plan, task->request->argv[0]) : NULL;
    char file[PATH_MAX];
    if (plan->policy->image || !program || !realpath(program, file))
        return false;
    if (plan->target.image && path_is_within(file, "/usr") && task->outcome.exec_errno == ENOENT) {
        buffer_printf(hint,
                      "the guest's root lacks %s; add its package with: "
                      "sealcell guest build --package NAME",
                      program);
        return true;
    }
    const char *rules = program_missing_rules(plan, program);
    if (rules)
        buffer_printf(
            hint, "the policy does not grant %s%s; to run it, add: %s",
            task->outcome.exec_errno && !plan_rights_on(plan, file) ? "" : "all that is needed by ",
            program, rules);
    return rules;
}

static void advise_on_venv(const struct task *task, struct buffer *hint)
{
    const char *venv = NULL;
    bool has_failed = outcome_exit_status(&task->outcome) != 0;
    const char *rules = program_venv_rules(task->plan, has_failed, &venv);
    if (rules && !strstr(buffer_text(hint), rules))
        buffer_printf(hint, "%sthe task could not use the Python of %s; if it needs that, add: %s",
                      hint->length > 0 ? ". Also, " : "", venv, rules);
}

static void advise_on_exec_failure(const struct task *task, struct buffer *hint)
{
    const char *program = task->request->argv[0];
    bool is_in_workspace = *program != '/' && strchr(program, '/');
    if (advise_on_ungranted_program(task, hint))
        return;
    if (task->outcome.exec_errno == EACCES)
        buffer_puts(
            hint,
            "check that the file is executable, and that no 'noexec' or 'deny' rule covers it");
    else if (task->outcome.exec_errno == E2BIG)
        buffer_puts(hint, "the kernel caps each word, and so a shell line, at 128 KiB, and all of "
                          "them together; put long text in a file or on stdin");
    else if (task->outcome.exec_errno != ENOENT)
        return;
    else if (is_in_workspace && !task->project && !task->request->driver &&
             !inputs_exist(&task->request->inputs))
        buffer_puts(hint, "the task starts in an empty workspace; pass its files with --input");
    else if (strchr(program, ' '))
        buffer_puts(hint, "a command is a list of words; for a shell line, use: sh -c 'LINE'");
    else if (strchr(program, '/'))
        buffer_puts(hint,
                    "check the path; for a script, also that its #! program exists and is granted");
    else if (env_has(&task->request->env, "PATH"))
        buffer_puts(hint, "the request's env sets PATH, and no folder in it has that program");
    else
        buffer_printf(hint, "the task's PATH is %s", plan_search_path(task->plan));
}

static bool advise_on_refused_connection(const struct task *task, struct buffer *hint)
{
    const json_t *first = json_array_get(json_object_get(task->observed, "denials"), 0);
    const char *reason = json_get_string(first, "reason");
    const char *name = json_get_string(first, "name");
    const char *line = json_get_string(first, "allow_with");
    if (reason && name)
        buffer_printf(hint, "the task was refused %s (%s)%s%s", name, reason,
                      line ? "; to allow it, add: " : "", line ? line : "");
    return reason && name;
}

static void point_to_denied_files(const struct task *task, struct buffer *hint)
{
    if (json_array_size(task->file_denials) > 0)
        buffer_printf(hint,
                      "%sthe task was denied files; the last ones listed are the likeliest cause",
                      hint->length > 0 ? ". Also, " : "");
}

static void advise_on_failure(const struct task *task, struct buffer *hint)
{
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++) {
        if (task->report.reached[id] || task->outcome.exceeded[id]) {
            advise_on_limit(task, id, hint);
            return;
        }
    }
    if (outcome_exit_status(&task->outcome) == 0 || advise_on_refused_connection(task, hint) ||
        advise_on_ungranted_program(task, hint))
        return;
    advise_on_syscalls(task->plan, task->report.denials, hint);
    advise_on_bubblewrap(task->plan, task->request->argv, hint);
    if (!task->request->traces)
        advise_on_write_grants(task->plan, outcome_exit_status(&task->outcome), hint);
    point_to_denied_files(task, hint);
    if (task->request->argv)
        advise_on_changed_settings(task->plan, task->request->argv[0], hint);
}

static bool files_count_as_memory(const struct plan *plan)
{
    return plan->disk == DISK_TMPFS && !(plan->target.guest && plan->target.guest->has_cgroups);
}

static const char *hint_for_outcome(const struct task *task)
{
    const struct outcome *outcome = &task->outcome;
    AUTO_BUFFER struct buffer hint = {0};
    if (outcome->hint)
        return outcome->hint;
    switch (outcome->reason) {
    case REASON_WALL_TIME:
    case REASON_CPU_TIME:
        advise_on_limit(task, outcome->reason == REASON_WALL_TIME ? LIMIT_WALL : LIMIT_CPU, &hint);
        name_survivors(outcome->processes, &hint);
        break;
    case REASON_MEMORY:
        if (!task->plan->limits[LIMIT_MEMORY].set)
            buffer_puts(&hint, "the host, or the caller's cgroup, ran out of memory");
        else
            advise_on_limit(task, LIMIT_MEMORY, &hint);
        if (files_count_as_memory(task->plan) &&
            task->report.disk_bytes > task->report.peak_memory_bytes / 4)
            buffer_puts(&hint, ". Its files count as memory too");
        break;
    case REASON_OUTPUT:
        advise_on_limit(task, LIMIT_OUTPUT, &hint);
        break;
    case REASON_SYSCALL:
        buffer_printf(&hint, "the task made a syscall that a 'kill' rule names: %s",
                      outcome->syscall);
        break;
    case REASON_EXITED:
    case REASON_SIGNALED:
        advise_on_failure(task, &hint);
        advise_on_venv(task, &hint);
        if (task->report.killed_background)
            buffer_printf(&hint,
                          "%sbackground processes were killed when the command ended; "
                          "if their work matters, end the command with 'wait'",
                          hint.length > 0 ? ". Also, " : "");
        break;
    default:
        if (outcome->exec_errno)
            advise_on_exec_failure(task, &hint);
    }
    return hint.length > 0 ? arena_strdup(task->arena, hint.data) : NULL;
}

const char *task_hint(const struct task *task)
{
    const char *hint = hint_for_outcome(task);
    int64_t altered = json_get_integer(task->observed, "replies_altered");
    if (altered <= 0)
        return hint;
    return arena_printf(task->arena,
                        "%s%s%" PRId64 " repl%s held a credential's secret, so the task did not "
                        "get what the server sent",
                        hint ? hint : "", hint ? ". Also, " : "", altered,
                        altered == 1 ? "y" : "ies");
}
