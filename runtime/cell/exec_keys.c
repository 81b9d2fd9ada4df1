/*
 * Keys that are typed at a terminal one at a time. A record and a sync for each would slow typing
 * down and fill the log, so they are passed on at once, and a run of them shares one record. The
 * key that ends a line is ordinary input: it waits for its own record, and so for that of the run.
 *
 * A run has keys from one caller, and is committed within a few seconds. A killed supervisor loses
 * the record of the last run.
 */
#include <string.h>
#include <sys/ttydefaults.h>

#include "base/clock.h"
#include "runtime/cell/exec.h"

enum {
    MAX_KEY_SIZE = 8, /* an arrow with modifiers takes 6 */
    MAX_KEYS_IN_RUN = 256,
    KEY_RUN_MS = 5000
};

bool exec_is_key(const struct live_exec *live, const struct cell_call *call)
{
    const char line_ends[] = {'\r', '\n', CEOF};
    if (!live->request.terminal.rows || call->body_length == 0 || call->body_length > MAX_KEY_SIZE)
        return false;
    for (size_t i = 0; i < COUNT_OF(line_ends); i++)
        if (memchr(call->body, line_ends[i], call->body_length))
            return false;
    return true;
}

void exec_record_keys(struct cell_exec *exec)
{
    struct key_run *run = exec->live ? &exec->live->keys : NULL;
    char sha256[SHA256_HEX_SIZE];
    if (!run || run->count == 0)
        return;
    digest_end(&run->digest, sha256);
    record_later(exec->cell, "exec_input",
                 json_pack("{s:I, s:I, s:I, s:I, s:s}", "exec", (json_int_t)exec->number, "input",
                           (json_int_t)run->number, "size", (json_int_t)run->size, "keys",
                           (json_int_t)run->count, "salted_sha256", sha256),
                 run->caller);
    loop_stop_timer(&run->due);
    json_decref(run->caller);
    *run = (struct key_run){0};
}

static void on_run_due(void *exec)
{
    exec_record_keys(exec);
}

static void begin_run(struct cell_exec *exec, json_t *caller)
{
    struct key_run *run = &exec->live->keys;
    run->number = exec->live->input_count++;
    run->caller = json_incref(caller);
    random_hex(run->salt, sizeof run->salt);
    digest_begin(&run->digest);
    digest_add(&run->digest, run->salt, strlen(run->salt));
    loop_set_timer(&exec->cell->loop, &run->due, clock_now_ms() + KEY_RUN_MS, on_run_due, exec);
}

const struct key_run *exec_note_key(struct cell_exec *exec, const struct cell_call *call)
{
    struct key_run *run = &exec->live->keys;
    bool is_same_caller = run->caller == call->caller || json_equal(run->caller, call->caller);
    if (!is_same_caller || run->count == MAX_KEYS_IN_RUN)
        exec_record_keys(exec);
    if (run->count++ == 0)
        begin_run(exec, call->caller);
    run->size += call->body_length;
    digest_add(&run->digest, call->body, call->body_length);
    return run;
}
