/* A checkpoint of an open cell. The workspace's saver makes it, so the watchdog never waits. */
#include "base/clock.h"
#include "runtime/cell/session.h"

static int begin(struct cell *cell, const struct buffer *body, struct error *err)
{
    (void)body;
    const struct request *request = cell->task->request;
    if (request->check_quota && request->check_quota(request, err) < 0)
        return -1;
    cell->checkpoint_done = named_workspace_begin_checkpoint(cell->task, err);
    cell->deadline = NO_DEADLINE;
    return cell->checkpoint_done < 0 ? -1 : 0;
}

/* The executor was asked nothing. */
static int hear(struct cell *cell, const struct reply *reply)
{
    (void)cell;
    (void)reply;
    return -1;
}

void cell_end_checkpoint(struct cell *cell)
{
    struct journal *journal = &cell->task->journal;
    struct error err;
    AUTO_JSON *made = named_workspace_end_checkpoint(cell->task, &err);
    AUTO_BUFFER struct buffer text = {0};
    cell->checkpoint_done = -1;
    if (!made) {
        error_context(&err, "the cell's changes were not saved, and it is still open");
        cell_refuse(cell, &err);
        return;
    }
    journal_note(journal, "workspace_saved",
                 json_pack("{s:O, s:O*}", "saved", made, "caller", cell->caller));
    journal_save(journal);
    json_append_canonical(&text, made);
    cell_answer(cell, text.data, text.length);
}

const struct cell_service checkpoint_service = {begin, hear};
