/*
 * The backend and the proxy count denials and memory kills for the whole cell. What happens while
 * one command runs is that command's own. What happens while several run is shared among them.
 *
 * An event between commands goes to the next command. With several running, a memory kill appears
 * only in their hints, and the command that died shows SIGKILL.
 */
#include "runtime/cell/exec.h"

static void identify(const json_t *denial, struct buffer *key)
{
    AUTO_JSON *identity =
        json_pack("[s?, s?, s?]", json_get_string(denial, "kind"), json_get_string(denial, "name"),
                  json_get_string(denial, "reason"));
    json_append_canonical(key, identity);
}

/* Takes the reference to `totals`. */
static json_t *keep_untold(json_t *told_denials, json_t *totals)
{
    json_t *untold = json_array();
    size_t index;
    json_t *denial;
    json_array_foreach (totals, index, denial) {
        AUTO_BUFFER struct buffer key = {0};
        identify(denial, &key);
        int64_t total = json_get_integer(denial, "count");
        int64_t told = json_get_integer(told_denials, key.data);
        if (total <= told)
            continue;
        json_object_set_new(told_denials, key.data, json_integer(total));
        json_object_set_new(denial, "count", json_integer(total - told));
        json_array_append(untold, denial);
    }
    json_decref(totals);
    return untold;
}

/* `sums` is an object, by identity, in the order that the denials first came. */
static void add_denial(json_t **sums, json_t *denial)
{
    AUTO_BUFFER struct buffer key = {0};
    identify(denial, &key);
    if (!*sums)
        *sums = json_object();
    json_t *sum = json_copy(denial);
    int64_t before = json_get_integer(json_object_get(*sums, key.data), "count");
    json_object_set_new(sum, "count", json_integer(before + json_get_integer(denial, "count")));
    json_object_set_new(*sums, key.data, sum);
}

void denial_lists_add(struct denial_lists *lists, const struct denial_lists *more)
{
    const char *key;
    json_t *denial;
    json_object_foreach (more->refusals, key, denial)
        add_denial(&lists->refusals, denial);
    json_object_foreach (more->syscalls, key, denial)
        add_denial(&lists->syscalls, denial);
    lists->had_oom_kill |= more->had_oom_kill;
}

json_t *denial_lists_join(const struct denial_lists *lists)
{
    json_t *joined = json_array();
    const char *key;
    json_t *denial;
    json_object_foreach (lists->refusals, key, denial)
        json_array_append(joined, denial);
    json_object_foreach (lists->syscalls, key, denial)
        json_array_append(joined, denial);
    return joined;
}

void denial_lists_free(struct denial_lists *lists)
{
    json_decref(lists->refusals);
    json_decref(lists->syscalls);
    *lists = (struct denial_lists){0};
}

/* Takes the reference to `totals`. Returns NULL if nothing is new. */
static json_t *sum_untold(struct cell_execs *execs, json_t *totals)
{
    AUTO_JSON *untold = keep_untold(execs->told_denials, totals);
    json_t *sums = NULL;
    for (size_t i = 0; i < json_array_size(untold); i++)
        add_denial(&sums, json_array_get(untold, i));
    return sums;
}

static void share_out(struct cell *cell, const struct denial_lists *news)
{
    size_t count = execs_count(cell).in_sandbox;
    struct cell_exec *exec;
    TAILQ_FOREACH (exec, &cell->execs->list, in_cell)
        if (exec_is_in_sandbox(exec))
            denial_lists_add(count == 1 ? &exec->live->own : &exec->live->shared, news);
}

json_t *execs_observe(struct cell *cell, bool checks_limits, struct sandbox_report *report)
{
    struct task *task = cell->task;
    struct cell_execs *execs = cell->execs;
    *report = (struct sandbox_report){0};
    task->backend->observe(task->sandbox, checks_limits, report);
    /* The kernel says only that it has refused a process at some time. */
    report->reached[LIMIT_PIDS] &= !execs->told_of_pids;
    execs->told_of_pids |= report->reached[LIMIT_PIDS];

    json_t *kinds = json_array();
    json_t *refusals = egress_list_refusals(&task->egress);
    if (report->saw_syscalls)
        json_array_append_new(kinds, json_string("syscall"));
    if (refusals)
        json_array_append_new(kinds, json_string("network"));
    struct denial_lists news = {sum_untold(execs, refusals), sum_untold(execs, report->denials),
                                report->reached[LIMIT_MEMORY]};
    report->denials = NULL;
    report->reached[LIMIT_MEMORY] = false;
    share_out(cell, &news);
    denial_lists_free(&news);
    return kinds;
}
