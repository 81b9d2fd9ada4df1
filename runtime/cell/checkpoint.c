/* A checkpoint of an open cell's named workspace. */
#include "runtime/cell/session.h"

static int prepare(struct cell_call *call, struct error *err)
{
    if (!call->cell->task->outputs.named)
        return error_coded(err, ERROR_INVALID_REQUEST, "a checkpoint needs a named workspace");
    return 0;
}

static void finish(struct cell *cell, struct cell_call *call, json_t *saved, struct error *failure)
{
    (void)cell;
    if (!call)
        return;
    if (saved) {
        call_answer_json(call,
                         json_incref(json_object_get(saved, kept_part_names[KEPT_WORKSPACE])));
        return;
    }
    error_context(failure, "the cell's changes were not saved, and it is still open");
    call_refuse(call, failure);
}

static int begin(struct cell_call *call, struct error *err)
{
    static const struct save_kind kind = {false, prepare, finish};
    (void)err;
    ((struct save_turn *)call->state)->kind = &kind;
    return 0;
}

const struct call_kind checkpoint_call = {"checkpoint", sizeof(struct save_turn), begin,
                                          save_release};
