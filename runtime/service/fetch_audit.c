/* The routes under /v1/audit: a tenant's own part of the log. */
#include <fcntl.h>

#include "audit/tenant/export.h"
#include "audit/tenant/history.h"
#include "base/fs/fd.h"
#include "base/fs/room.h"
#include "base/slice.h"
#include "runtime/request/caller.h"
#include "runtime/service/fetch.h"
#include "runtime/shipping/shipping.h"

enum {
    ROOM_TO_LEAVE = 64 * 1024 * 1024
};

/* The file shares a disk with the log, and a full disk would stop every tenant's tasks. */
static int write_piece(void *context, const char *bytes, size_t length, struct error *err)
{
    const int *file = context;
    if (fd_check_room(*file, length + ROOM_TO_LEAVE) < 0)
        return error_coded(err, ERROR_AUDIT_UNAVAILABLE,
                           "the service's disk has no room for the export");
    return fd_write_all(*file, bytes, length) < 0 ? error_errno(err, "cannot hold the export") : 0;
}

/* Without a quorum the tenant still gets its records, and `verify --trust` says what they lack. */
static int ask_witnesses(void *context, struct error *err)
{
    (void)context, (void)err;
    AUTO_ARENA struct arena arena = {0};
    struct shipping shipping;
    struct error shown_by_doctor;
    if (shipping_is_configured(DESTINATION_WITNESSES) &&
        shipping_configure(&arena, DESTINATION_WITNESSES, NULL, &shipping, &shown_by_doctor) == 0)
        shipping_run(&shipping, &(struct shipment){0}, &shown_by_doctor);
    return 0;
}

/* The file has no name, so it goes once the reply has been sent. */
int fetch_audit_export(const struct fetch *fetch)
{
    const struct worker *worker = fetch->worker;
    AUTO_JSON *caller = caller_checked(json_object_get(worker->assignment, "caller"));
    AUTO_VERDICT struct verdict verdict = {0};
    AUTO_FD int file = open(worker->state_dir, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0) {
        error_errno(fetch->err, "cannot hold the export");
        return error_classify(fetch->err, ERROR_AUDIT_UNAVAILABLE);
    }
    const struct tenant_export_request request = {.state_dir = worker->state_dir,
                                                  .tenant = worker->tenant,
                                                  .caller = caller,
                                                  .after_commit = ask_witnesses,
                                                  .write = write_piece,
                                                  .context = &file};
    if (tenant_export(&request, &verdict, fetch->err) < 0)
        return -1;
    fetch_answer_with_file(fetch, fd_take(&file));
    worker_ship_checkpoint(worker->arena);
    return 0;
}

static bool read_number(const struct fetch *fetch, const char *name, uint64_t *out)
{
    const char *text = fetch_parameter(fetch, name);
    return !text || slice_to_number(slice_of(text), out);
}

int fetch_audit_tasks(const struct fetch *fetch)
{
    AUTO_STORE struct store store = {0};
    uint64_t before = UINT64_MAX;
    uint64_t limit = USUAL_HISTORY_PAGE;
    json_t *page = NULL;
    if (!read_number(fetch, "limit", &limit) || limit == 0 || limit > MAX_HISTORY_PAGE)
        return error_coded(fetch->err, ERROR_INVALID_REQUEST,
                           "limit: must be a number from 1 to %d", MAX_HISTORY_PAGE);
    if (!read_number(fetch, "before", &before))
        return error_coded(fetch->err, ERROR_INVALID_REQUEST,
                           "before: must be the `next` of the previous page");
    if (store_open_for_reading(&store, fetch->worker->state_dir, fetch->err) < 0 ||
        tenant_history(&store, fetch->worker->tenant, before, limit, &page, fetch->err) < 0)
        return -1;
    return fetch_answer_with_json(fetch, page);
}
