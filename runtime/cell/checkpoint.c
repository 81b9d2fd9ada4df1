/*
 * A checkpoint of an open cell. The workspace's saver makes it, so the watchdog never waits. The
 * saver makes one at a time, so each call takes its turn.
 */
#include "runtime/cell/session.h"

extern const struct call_kind checkpoint_call;

static void on_saved(void *owner);

static int ask_saver(struct cell_call *call, struct error *err)
{
    struct cell *cell = call->cell;
    const struct request *request = cell->task->request;
    if (request->check_quota && request->check_quota(request, err) < 0)
        return -1;
    int done = named_workspace_begin_checkpoint(cell->task, err);
    if (done < 0)
        return -1;
    cell->checkpoint.call = call;
    cell->checkpoint.caller = json_incref(call->caller);
    cell->busy_count++;
    loop_watch(&cell->loop, &cell->checkpoint.done, done, EPOLLIN, on_saved, cell);
    return 0;
}

/* A call that has been answered is still open while a long answer is sent. */
static bool *has_had_turn(const struct cell_call *call)
{
    return call->state;
}

static void give_next_turn(struct cell *cell)
{
    for (struct cell_call *call = TAILQ_FIRST(&cell->calls), *next;
         call && !cell->checkpoint.done.loop; call = next) {
        struct error err;
        next = TAILQ_NEXT(call, in_cell);
        if (call->kind != &checkpoint_call || *has_had_turn(call))
            continue;
        *has_had_turn(call) = true;
        if (ask_saver(call, &err) < 0)
            call_refuse(call, &err);
    }
}

/* It is recorded even if its caller has gone. */
static void on_saved(void *owner)
{
    struct cell *cell = owner;
    struct cell_call *call = cell->checkpoint.call;
    struct error err;
    AUTO_JSON *caller = cell->checkpoint.caller;
    loop_unwatch(&cell->checkpoint.done);
    cell->checkpoint = (struct cell_checkpoint){0};
    cell->busy_count--;
    AUTO_JSON *made = named_workspace_end_checkpoint(cell->task, &err);
    if (made)
        record_later(cell, "workspace_saved", json_pack("{s:O}", "saved", made), caller);
    else
        error_context(&err, "the cell's changes were not saved, and it is still open");
    if (call && made)
        call_answer_json(call, json_incref(made));
    else if (call)
        call_refuse(call, &err);
    give_next_turn(cell);
}

static int begin(struct cell_call *call, struct error *err)
{
    (void)err;
    give_next_turn(call->cell);
    return 0;
}

static void release(struct cell_call *call)
{
    if (call->cell->checkpoint.call == call)
        call->cell->checkpoint.call = NULL;
}

const struct call_kind checkpoint_call = {"checkpoint", sizeof(bool), begin, release};
