/* /metrics and /v1/usage. Names and reasons are plain words, so none needs escaping. */
#include <inttypes.h>

#include "base/clock.h"
#include "programs/frontend/job.h"

enum {
    GAUGES_TIMEOUT_MS = 2000
};

static json_t *number(int64_t value)
{
    return json_integer(value);
}

static json_t *in_seconds(const struct tenant *tenant, const char *name)
{
    return json_real((double)json_get_integer(tenant->usage, name) / 1000);
}

static json_t *longest_wait(const struct tenant *tenant)
{
    const struct job *oldest = TAILQ_FIRST(&tenant->queue);
    return json_real(oldest ? (double)(clock_now_ms() - oldest->queued_at) / 1000 : 0);
}

/* Each is a number, or an object of them by label. */
static json_t *measure(const struct tenant *tenant)
{
    return json_pack("[o, o, o, o, O, o, O, o, o, O, O, O, o]", number(tenant->running),
                     number(tenant->queued), number(tenant->open_cells),
                     number(pools_count_ready(tenant)), tenant->reasons, number(tenant->unproved),
                     json_object_get(tenant->usage, "commands"), in_seconds(tenant, "cpu_time_ms"),
                     in_seconds(tenant, "wall_time_ms"),
                     json_object_get(tenant->usage, "output_bytes"), tenant->pool_events,
                     tenant->statuses, longest_wait(tenant));
}

static const struct metric_family {
    const char *name, *type, *help, *label;
} families[] = {
    {"tasks_running", "gauge", "Tasks that have a worker"},
    {"tasks_queued", "gauge", "Tasks that wait for their turn"},
    {"cells_open", "gauge", "Cells that have not ended"},
    {"pool_ready", "gauge", "Sandboxes that are ready for a task"},
    {"tasks_total", "counter", "Tasks and cells that have ended", "reason"},
    {"cleanup_failures_total", "counter", "Those whose cleanup could not be proved"},
    {"cell_commands_total", "counter", "Commands run in cells"},
    {"cpu_seconds_total", "counter", "CPU time of the tasks and cells that have ended"},
    {"wall_seconds_total", "counter", "Their time on the clock"},
    {"output_bytes_total", "counter", "Their output"},
    {"pool_events_total", "counter", "Hits, misses, expiries and failures of the pools", "event"},
    {"http_replies_total", "counter", "Replies by status", "status"},
    {"queue_oldest_seconds", "gauge", "How long the first task in the queue has waited"},
};

static const struct metric_family latency_families[LATENCY_COUNT] = {
    [LATENCY_QUEUE] = {"task_queue_seconds", "histogram", "A task's wait for its turn"},
    [LATENCY_TASK] = {"task_seconds", "histogram", "From a task's submission to its result"},
    [LATENCY_OVERHEAD] = {"task_overhead_seconds", "histogram",
                          "That time without the wait and the task's own wall time"},
    [LATENCY_CELL_OPEN] = {"cell_open_seconds", "histogram", "Until a cell is ready for commands"},
};

static void print_heading(struct buffer *out, const struct metric_family *family)
{
    buffer_printf(out, "# HELP sealcell_%s %s.\n# TYPE sealcell_%s %s\n", family->name,
                  family->help, family->name, family->type);
}

static void print_samples(struct buffer *out, const struct metric_family *family,
                          const char *tenant, json_t *measured)
{
    const char *label;
    const json_t *value;
    if (!family->label)
        buffer_printf(out, "sealcell_%s{tenant=\"%s\"} %.15g\n", family->name, tenant,
                      json_number_value(measured));
    json_object_foreach (measured, label, value)
        buffer_printf(out, "sealcell_%s{tenant=\"%s\",%s=\"%s\"} %.15g\n", family->name, tenant,
                      family->label, label, json_number_value(value));
}

static void print_single(struct buffer *out, struct metric_family family, int64_t value)
{
    print_heading(out, &family);
    buffer_printf(out, "sealcell_%s %" PRId64 "\n", family.name, value);
}

static void print_service(struct buffer *out, const struct frontend *frontend)
{
    print_single(out, (struct metric_family){"connections", "gauge", "Open connections"},
                 (int64_t)frontend->http_conn_count);
    print_single(out,
                 (struct metric_family){"unauthorized_total", "counter", "Replies with status 401"},
                 json_get_integer(frontend->statuses, "401"));
    print_single(out,
                 (struct metric_family){"reloads_total", "counter", "Reloads that took effect"},
                 frontend->reloads);
    print_single(out,
                 (struct metric_family){"reload_failures_total", "counter",
                                        "Reloads that failed in whole or in part"},
                 frontend->failed_reloads);
}

static bool is_shown(const struct http_conn *http_conn, const struct tenant *tenant)
{
    return !http_conn->now.tenant || tenant == http_conn->now.tenant;
}

static void print_latencies(struct buffer *out, const struct http_conn *http_conn)
{
    for (size_t i = 0; i < LATENCY_COUNT; i++) {
        const struct tenant *tenant;
        print_heading(out, &latency_families[i]);
        TAILQ_FOREACH (tenant, &http_conn->frontend->tenants, in_frontend)
            if (is_shown(http_conn, tenant))
                histogram_print(&tenant->latencies[i], latency_families[i].name, tenant->name, out);
    }
}

/* `gauges` is NULL for a tenant, which sees only its own series. */
static void reply_with_metrics(struct http_conn *http_conn, const char *gauges)
{
    AUTO_JSON *all = json_object();
    AUTO_BUFFER struct buffer out = {0};
    const struct tenant *tenant;
    TAILQ_FOREACH (tenant, &http_conn->frontend->tenants, in_frontend)
        if (is_shown(http_conn, tenant))
            json_object_set_new(all, tenant->name, measure(tenant));
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const char *name;
        const json_t *measured;
        print_heading(&out, &families[i]);
        json_object_foreach (all, name, measured)
            print_samples(&out, &families[i], name, json_array_get(measured, i));
    }
    print_latencies(&out, http_conn);
    if (gauges) {
        print_service(&out, http_conn->frontend);
        buffer_puts(&out, gauges);
    }
    reply_bytes(http_conn, 200, "text/plain; version=0.0.4; charset=utf-8", &out);
}

void report_take_gauges(struct frontend *frontend, const char *gauges)
{
    struct scrapes *scrapes = &frontend->scrapes;
    if (!scrapes->timeout)
        return;
    evtimer_del(scrapes->timeout);
    for (struct http_conn *http_conn; (http_conn = TAILQ_FIRST(&scrapes->waiting));)
        reply_with_metrics(http_conn, gauges);
}

/* A stuck disk must not take the other metrics with it. */
static void on_gauges_timeout(int unused, short what, void *frontend)
{
    (void)unused, (void)what;
    report_take_gauges(frontend, "");
}

/* The frontend can open no file, so the server process measures the state folder. */
void report_metrics(struct http_conn *http_conn)
{
    struct frontend *frontend = http_conn->frontend;
    struct scrapes *scrapes = &frontend->scrapes;
    if (http_conn->now.tenant && !http_conn->is_owner) {
        reply_with_metrics(http_conn, NULL);
        return;
    }
    if (!scrapes->timeout) {
        TAILQ_INIT(&scrapes->waiting);
        scrapes->timeout = evtimer_new(frontend->base, on_gauges_timeout, frontend);
    }
    http_conn_wait(http_conn, &scrapes->waiting, 0, NULL, NULL);
    if (evtimer_pending(scrapes->timeout, NULL))
        return;
    const struct timeval timeout = as_timeval(GAUGES_TIMEOUT_MS);
    evtimer_add(scrapes->timeout, &timeout);
    if (ipc_msg_send(frontend->control, IPC_MSG_GAUGES, NULL, 0, NULL) < 0)
        report_take_gauges(frontend, "");
}

void report_usage(struct http_conn *http_conn)
{
    const struct tenant *tenant = http_conn->now.tenant;
    json_t *usage = json_copy(tenant->usage);
    json_object_update_new(usage, json_pack("{s:s, s:s}", "tenant", tenant->name, "since",
                                            http_conn->frontend->started));
    reply_json(http_conn, 200, usage);
}
