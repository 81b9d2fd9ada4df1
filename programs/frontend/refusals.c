/*
 * Counts refused requests for the audit log.
 *
 * Refusals of one kind, which is a tenant and an error code, share a record. The first is sent at
 * once, and the gap before the next record of that kind doubles up to a minute. The server process
 * takes one batch at a time, so while the log cannot be written only the counts here grow.
 */
#include <sys/param.h>

#include "base/clock.h"
#include "programs/frontend/frontend.h"

enum {
    FIRST_GAP_MS = 1000,
    MAX_GAP_MS = 60 * 1000,
    TICK_MS = 250
};

/* The rest say that something is absent or broken, or that no request could be read. */
static bool is_recorded(enum error_code code)
{
    static const enum error_code codes[] = {
        ERROR_UNAUTHORIZED,   ERROR_WIDENS_POLICY, ERROR_COMMAND_DENIED,  ERROR_UNKNOWN_POLICY,
        ERROR_CANNOT_ENFORCE, ERROR_FULL,          ERROR_RATE_LIMITED,    ERROR_WORKSPACE_QUOTA,
        ERROR_CELL_QUOTA,     ERROR_TIME_USED_UP,  ERROR_INVALID_REQUEST, ERROR_DUPLICATE_TASK,
        ERROR_TOO_LARGE,      ERROR_DRAINING};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (codes[i] == code)
            return true;
    return false;
}

static void move_to_batch(struct refusal_kind *kind, json_t *batch, uint64_t now)
{
    json_array_append_new(batch, kind->record);
    kind->record = NULL;
    kind->gap_ms = kind->gap_ms ? MIN(2 * kind->gap_ms, MAX_GAP_MS) : FIRST_GAP_MS;
    kind->sent_at = now;
}

static void tick_soon(struct frontend *frontend);

static void send_batch(struct frontend *frontend, bool is_last)
{
    AUTO_JSON *batch = json_array();
    uint64_t now = clock_now_ms();
    LIST_EACH (kind, frontend->refusals.kinds) {
        if (kind->record && (is_last || now >= kind->sent_at + kind->gap_ms))
            move_to_batch(kind, batch, now);
        else if (kind->record)
            tick_soon(frontend);
    }
    if (json_array_size(batch) > 0)
        frontend->refusals.awaits_server =
            ipc_msg_send_json(frontend->control, IPC_MSG_REFUSED, json_incref(batch), NULL) == 0;
}

static void on_tick(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct frontend *frontend = context;
    frontend->refusals.has_timer = false;
    if (!frontend->refusals.awaits_server)
        send_batch(frontend, false);
}

static void tick_soon(struct frontend *frontend)
{
    const struct timeval delay = as_timeval(TICK_MS);
    if (!frontend->refusals.has_timer)
        frontend->refusals.has_timer =
            event_base_once(frontend->base, -1, EV_TIMEOUT, on_tick, frontend, &delay) == 0;
}

static struct refusal_kind *find_kind(struct refusals *refusals, const struct tenant *tenant,
                                      enum error_code code)
{
    LIST_EACH (kind, refusals->kinds)
        if (kind->tenant == tenant && kind->code == code)
            return kind;
    LIST_PUSH(&refusals->arena, refusals->kinds, {tenant, code});
    return &refusals->kinds.items[refusals->kinds.count - 1];
}

void refusals_count(struct frontend *frontend, const struct tenant *tenant, enum error_code code,
                    json_t *request)
{
    if (!is_recorded(code))
        return;
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    struct refusal_kind *kind = find_kind(&frontend->refusals, tenant, code);
    if (!kind->record) {
        kind->record =
            json_pack("{s:s, s:s*, s:s, s:[]}", "code", error_code_name(code), "tenant_name",
                      tenant ? tenant->name : NULL, "first", now, "examples");
        if (clock_now_ms() >= kind->sent_at + MAX_GAP_MS)
            kind->gap_ms = 0;
    }
    counter_add(kind->record, "count", 1);
    json_object_set_new(kind->record, "last", json_string(now));
    json_t *examples = json_object_get(kind->record, "examples");
    if (json_array_size(examples) < MAX_REFUSAL_EXAMPLES) {
        json_t *example = json_copy(request);
        json_object_set_new(example, "time", json_string(now));
        json_array_append_new(examples, example);
    }
    tick_soon(frontend);
}

void refusals_count_request(const struct http_conn *http_conn, enum error_code code)
{
    AUTO_JSON *request = routes_describe_request(http_conn);
    refusals_count(http_conn->frontend, http_conn->now.tenant, code, request);
}

void refusals_resume(struct frontend *frontend)
{
    frontend->refusals.awaits_server = false;
    tick_soon(frontend);
}

void refusals_flush(struct frontend *frontend)
{
    send_batch(frontend, true);
}
