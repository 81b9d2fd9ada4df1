/*
 * /healthz and /livez. The frontend can open no file, so the server process checks whether tasks
 * can be recorded. Anyone may ask, so clients share one check, and are not told why it failed.
 */
#include "base/clock.h"
#include "programs/frontend/frontend.h"

enum {
    VERDICT_LIFE_MS = 1000,
    CHECK_TIMEOUT_MS = 4000
};

void report_liveness(struct http_conn *http_conn)
{
    reply_json(http_conn, 200, json_pack("{s:s}", "status", "ok"));
}

static void reply_with_verdict(struct http_conn *http_conn)
{
    const struct frontend *frontend = http_conn->frontend;
    if (frontend->health.can_record && !frontend->is_draining) {
        report_liveness(http_conn);
        return;
    }
    /* Not reply_refusal, which would count each probe for the log. */
    AUTO_JSON *error =
        json_pack("{s:s, s:s}", "code",
                  error_code_name(frontend->is_draining ? ERROR_DRAINING : ERROR_AUDIT_UNAVAILABLE),
                  "message",
                  frontend->is_draining ? "the service is stopping"
                                        : "tasks cannot be recorded; see the service's stderr");
    reply_with_error(http_conn, error);
}

static void settle(struct health *health, bool can_record, uint64_t until)
{
    health->can_record = can_record;
    health->valid_until = until;
    for (struct http_conn *http_conn; (http_conn = TAILQ_FIRST(&health->waiting));)
        reply_with_verdict(http_conn);
}

/* The check is stuck, perhaps in a sync. The verdict stands until the check ends. */
static void on_timeout(int unused, short what, void *health)
{
    (void)unused, (void)what;
    frontend_say("tasks cannot be recorded: the state folder has not answered for %d s",
                 CHECK_TIMEOUT_MS / 1000);
    settle(health, false, NO_DEADLINE);
}

void health_prepare(struct frontend *frontend)
{
    TAILQ_INIT(&frontend->health.waiting);
    frontend->health.timeout = evtimer_new(frontend->base, on_timeout, &frontend->health);
}

void health_take_verdict(struct frontend *frontend, bool can_record)
{
    evtimer_del(frontend->health.timeout);
    settle(&frontend->health, can_record, clock_now_ms() + VERDICT_LIFE_MS);
}

void report_health(struct http_conn *http_conn)
{
    struct frontend *frontend = http_conn->frontend;
    struct health *health = &frontend->health;
    if (frontend->is_draining || clock_now_ms() < health->valid_until) {
        reply_with_verdict(http_conn);
        return;
    }
    http_conn_wait(http_conn, &health->waiting, 0, NULL, NULL);
    if (evtimer_pending(health->timeout, NULL))
        return;
    const struct timeval timeout = as_timeval(CHECK_TIMEOUT_MS);
    evtimer_add(health->timeout, &timeout);
    if (ipc_msg_send(frontend->control, IPC_MSG_HEALTH, NULL, 0, NULL) < 0)
        health_take_verdict(frontend, false);
}
