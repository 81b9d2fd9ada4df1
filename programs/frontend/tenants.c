#include <math.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "programs/frontend/frontend.h"

enum {
    MINUTE_MS = 60 * 1000,
    SWEEPS_PER_QUOTA = 8
};

static const char *const summed[] = {"wall_time_ms", "cpu_time_ms", "output_bytes"};

void counter_add(json_t *counters, const char *name, int64_t amount)
{
    json_object_set_new(counters, name, json_integer(json_get_integer(counters, name) + amount));
}

struct tenant *tenant_find(const struct frontend *frontend, const char *name)
{
    struct tenant *tenant;
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend)
        if (text_equal(tenant->name, name))
            return tenant;
    return NULL;
}

static struct tenant *add_tenant(struct frontend *frontend, const char *name)
{
    struct tenant *tenant = must_alloc(sizeof *tenant);
    *tenant = (struct tenant){
        frontend,
        .name = must_strdup(name),
        .refusals = json_object(),
        .usage = json_pack("{s:i, s:i, s:i}", "tasks", 0, "cells", 0, "commands", 0),
        .reasons = json_object(),
        .statuses = json_object(),
        .pool_events =
            json_pack("{s:i, s:i, s:i, s:i}", "hit", 0, "miss", 0, "expired", 0, "failed", 0),
    };
    for (size_t i = 0; i < COUNT_OF(summed); i++)
        counter_add(tenant->usage, summed[i], 0);
    TAILQ_INIT(&tenant->jobs);
    TAILQ_INIT(&tenant->queue);
    TAILQ_INIT(&tenant->cells);
    TAILQ_INIT(&tenant->pools);
    TAILQ_INIT(&tenant->awaiting_copies);
    TAILQ_INSERT_TAIL(&frontend->tenants, tenant, in_frontend);
    return tenant;
}

static void index_tokens(struct frontend *frontend, const json_t *hashes, json_t *owned_holder)
{
    AUTO_JSON *holder = owned_holder;
    for (size_t i = 0; i < json_array_size(hashes); i++)
        json_object_set(frontend->tokens, json_string_value(json_array_get(hashes, i)), holder);
}

void tenants_configure(struct frontend *frontend, json_t *owned_settings)
{
    json_decref(frontend->settings);
    frontend->settings = owned_settings;
    for (void *token = json_object_iter(frontend->tokens); token;
         token = json_object_iter_next(frontend->tokens, token))
        json_object_iter_set_new(frontend->tokens, token, json_null());
    index_tokens(frontend, json_object_get(frontend->settings, "metrics_token_sha256"),
                 json_true());
    struct tenant *tenant;
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend)
        tenant->is_configured = false;
    const char *name;
    json_t *settings;
    json_object_foreach (json_object_get(frontend->settings, "tenants"), name, settings) {
        tenant = tenant_find(frontend, name);
        tenant = tenant ? tenant : add_tenant(frontend, name);
        json_decref(tenant->settings);
        tenant->settings = json_incref(settings);
        tenant->is_configured = true;
        index_tokens(frontend, json_object_get(settings, "token_sha256"), json_string(name));
    }
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend) {
        jobs_forget_shapes(tenant);
        pools_reset(tenant);
        if (!tenant->is_configured)
            cells_drain(tenant, false);
    }
    routes_cut_withdrawn_streams(frontend);
    queue_advance(frontend);
}

int64_t tenant_quota(const struct tenant *tenant, const char *name)
{
    return json_get_integer(json_object_get(tenant->settings, "quotas"), name);
}

json_t *tenant_policy(const struct tenant *tenant, const char *name)
{
    const json_t *policies = json_object_get(tenant->settings, "policies");
    if (!name && json_array_size(policies) == 1)
        return json_array_get(policies, 0);
    for (size_t i = 0; i < json_array_size(policies); i++)
        if (text_equal(json_get_string(json_array_get(policies, i), "name"),
                       name ? name : DEFAULT_POLICY_NAME))
            return json_array_get(policies, i);
    return NULL;
}

/* Returns false if that would pass `max` a minute. */
static bool spend_one(struct tenant_rate *rate, double max)
{
    uint64_t now = clock_now_ms();
    rate->spent = MAX(rate->spent - (double)(now - rate->spent_at) * max / MINUTE_MS, 0);
    rate->spent_at = now;
    if (rate->spent + 1 > max)
        return false;
    rate->spent++;
    return true;
}

bool tenant_within_rate(struct http_conn *http_conn, struct tenant_rate *rate, double max,
                        const char *what)
{
    if (spend_one(rate, max))
        return true;
    buffer_printf(&http_conn->now.headers, "Retry-After: %.0f\r\n",
                  ceil((rate->spent + 1 - max) / max * MINUTE_MS / 1000));
    reply_refusal(http_conn, ERROR_RATE_LIMITED, "the tenant's quota is %.0f %s a minute", max,
                  what);
    return false;
}

bool tenant_may_begin(struct http_conn *http_conn)
{
    struct tenant *tenant = http_conn->now.tenant;
    return frontend_takes_work(http_conn) &&
           tenant_within_rate(http_conn, &tenant->task_rate,
                              (double)tenant_quota(tenant, "tasks_per_minute"), "tasks");
}

int tenant_count_change(struct tenant *tenant, struct error *err)
{
    double max = (double)tenant_quota(tenant, "cell_changes_per_minute");
    if (spend_one(&tenant->change_rate, max))
        return 0;
    return error_coded(err, ERROR_RATE_LIMITED,
                       "the tenant's quota is %.0f inputs, signals, file changes and checkpoints a "
                       "minute",
                       max);
}

void tenant_count_result(struct tenant *tenant, const char *kind, const json_t *summary)
{
    const char *reason = json_get_string(summary, "reason");
    const char *state = json_get_string(summary, "state");
    counter_add(tenant->usage, kind, 1);
    counter_add(tenant->reasons, reason ? reason : "crashed", 1);
    tenant->unproved += state && !text_equal(state, "destroyed");
    for (size_t i = 0; i < COUNT_OF(summed); i++)
        counter_add(tenant->usage, summed[i],
                    json_get_integer(json_object_get(summary, "usage"), summed[i]));
    tenant->unswept_bytes += json_get_integer(summary, "stored_bytes");
    if (++tenant->unswept_results > tenant_quota(tenant, "results") / SWEEPS_PER_QUOTA ||
        tenant->unswept_bytes > tenant_quota(tenant, "result_bytes") / SWEEPS_PER_QUOTA) {
        tenant->unswept_results = tenant->unswept_bytes = 0;
        ipc_msg_send(tenant->frontend->control, IPC_MSG_SWEEP, NULL, 0, NULL);
    }
}
