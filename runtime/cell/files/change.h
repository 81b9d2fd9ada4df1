/*
 * A change to a cell's files. It is made only once its record is durable. If it then fails, or if
 * content entered the sandbox and was discarded, a second record says so. A change outlives a call
 * whose caller hangs up, until the executor has said how it ended.
 */
#pragma once

#include "runtime/cell/files/files.h"

enum change_stage {
    CHANGE_RECEIVING, /* an upload's content goes to a temporary file or folder */
    CHANGE_RECORDING,
    CHANGE_APPLYING,
    CHANGE_DISCARDING
};

struct file_change {
    struct cell *cell;
    struct cell_call *call; /* NULL once that has ended */
    struct arena arena;
    const char *type; /* of its record, and the verb of its errors */
    struct executor_job first;
    json_t *caller;
    json_t *fields; /* of its record, and its answer */

    enum change_stage stage;
    struct cell_job job;
    struct record_wait record;
    bool has_record, has_sent_content;
    struct error failure; /* while it is being discarded */

    /* For an upload. They run only while it is CHANGE_RECEIVING, and so has its call. */
    void (*on_credit)(struct cell_call *call);
    void (*stop_receiving)(struct cell_call *call); /* it adds what came to `fields` */
};

/*
 * The state of a call that makes a change starts with a pointer to that, which is NULL once it has
 * ended. Such a call's `release` is change_release.
 */
struct file_change *change_new(struct cell_call *call, const char *type, struct executor_job first);
void change_release(struct cell_call *call);
int change_check_room(const struct cell *cell, struct error *err); /* before change_new */

void change_start_job(struct file_change *change); /* an upload's, which precedes its record */
void change_record(struct file_change *change);    /* and then makes it */
/* For one that is not yet being made. It may be freed at once. */
void change_abort(struct file_change *change, const struct error *err);
