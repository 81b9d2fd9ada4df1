/*
 * Pools of spares, one for each policy and shape that a tenant has lately used. A miss makes a pool
 * larger and an expiry makes it smaller, within the tenant's `min` and `max`.
 *
 * Tasks and cells have separate pools. A failed spare is retried with exponential back-off.
 */
#include <stdlib.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/text.h"
#include "programs/frontend/frontend.h"
#include "runtime/task/spare_ledger.h"

enum {
    FIRST_SIZE = 2,
    MAX_POOLS = 16,
    MAX_WARMING = 4, /* in the whole service */
    REFILL_PAUSE_MS =
        20, /* so that the refill does not compete with a short task for CPU and log */
    OUTRUN_PAUSE_MS = 250,
    FIRST_BACK_OFF_MS = 100,
    MAX_BACK_OFF_MS = 30 * 1000
};

struct spare {
    struct pool *pool;
    TAILQ_ENTRY(spare) in_pool;
    struct worker_conn *worker_conn;
    bool is_ready;
};

struct pool {
    struct tenant *tenant;
    TAILQ_ENTRY(pool) in_tenant;
    char *policy;
    json_t *shape;
    TAILQ_HEAD(, spare) spares; /* the oldest first */
    int64_t count, wanted, least;
    uint64_t back_off_ms, resumes_at;
};

static int64_t setting(const struct tenant *tenant, const char *name)
{
    return json_get_integer(json_object_get(tenant->settings, "pool"), name);
}

static void refill_within(struct frontend *frontend, uint64_t milliseconds)
{
    uint64_t timestamp = clock_now_ms() + milliseconds;
    const struct timeval delay = as_timeval((int64_t)milliseconds);
    if (evtimer_pending(frontend->refill, NULL) && frontend->refills_at <= timestamp)
        return;
    frontend->refills_at = timestamp;
    evtimer_add(frontend->refill, &delay);
}

void pools_refill_soon(struct frontend *frontend)
{
    refill_within(frontend, 0);
}

static struct worker_conn *remove_spare(struct spare *spare)
{
    struct pool *pool = spare->pool;
    struct worker_conn *worker_conn = spare->worker_conn;
    TAILQ_REMOVE(&pool->spares, spare, in_pool);
    pool->count--;
    pool->tenant->frontend->warming -= !spare->is_ready;
    refill_within(pool->tenant->frontend, REFILL_PAUSE_MS);
    free(spare);
    return worker_conn;
}

static void shrink_to(struct pool *pool, int64_t wanted)
{
    pool->wanted = wanted;
    while (pool->count > wanted)
        worker_conn_close(remove_spare(TAILQ_FIRST(&pool->spares)));
}

static void remove_pool(struct pool *pool)
{
    shrink_to(pool, 0);
    TAILQ_REMOVE(&pool->tenant->pools, pool, in_tenant);
    json_decref(pool->shape);
    free(pool->policy);
    free(pool);
}

static void back_off(struct pool *pool, const char *why)
{
    pool->back_off_ms = MIN(MAX(2 * pool->back_off_ms, FIRST_BACK_OFF_MS), MAX_BACK_OFF_MS);
    pool->resumes_at = clock_now_ms() + pool->back_off_ms;
    counter_add(pool->tenant->pool_events, "failed", 1);
    frontend_say("a spare sandbox of tenant %s failed, and the next is in %g s: %s",
                 pool->tenant->name, (double)pool->back_off_ms / 1000, why);
}

static void on_ipc_msg(void *owner, struct ipc_msg *ipc_msg)
{
    struct spare *spare = owner;
    struct pool *pool = spare->pool;
    if (ipc_msg && ipc_msg->kind == IPC_MSG_READY && !spare->is_ready) {
        spare->is_ready = true;
        pool->tenant->frontend->warming--;
        refill_within(pool->tenant->frontend, 0);
        return;
    }
    AUTO_JSON *error = ipc_msg && ipc_msg->kind == IPC_MSG_REFUSAL ? ipc_msg_json(ipc_msg) : NULL;
    if (ipc_msg && text_equal(ipc_msg->body.data, SPARE_EXPIRED)) {
        counter_add(pool->tenant->pool_events, "expired", 1);
        pool->wanted = MAX(pool->wanted - 1, pool->least);
        pool->back_off_ms = 0;
    } else if (ipc_msg && ipc_msg->kind == IPC_MSG_CLOSE &&
               !text_equal(ipc_msg->body.data, SPARE_BROKE)) {
        back_off(pool, buffer_text(&ipc_msg->body));
    } else {
        back_off(pool, error ? json_get_string(error, "message") : "it died");
    }
    worker_conn_close(remove_spare(spare));
}

static void add_spare(struct pool *pool)
{
    struct spare *spare = must_alloc(sizeof *spare);
    spare->pool = pool;
    spare->worker_conn =
        worker_conn_spawn(pool->tenant, ROLE_SPARE, pool->policy, pool->shape, on_ipc_msg, spare);
    if (!spare->worker_conn) {
        free(spare);
        back_off(pool, "no worker could be started");
        return;
    }
    TAILQ_INSERT_TAIL(&pool->spares, spare, in_pool);
    pool->count++;
    pool->tenant->frontend->warming++;
}

static void refill(struct pool *pool)
{
    struct frontend *frontend = pool->tenant->frontend;
    while (pool->count < pool->wanted && frontend->warming < MAX_WARMING) {
        uint64_t now = clock_now_ms();
        if (now < pool->resumes_at) {
            refill_within(frontend, pool->resumes_at - now);
            return;
        }
        add_spare(pool);
    }
}

void pools_refill(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct frontend *frontend = context;
    struct tenant *tenant;
    struct pool *pool;
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend)
        TAILQ_FOREACH (pool, &tenant->pools, in_tenant)
            refill(pool);
}

static struct pool *add_pool(struct tenant *tenant, const char *policy, json_t *shape)
{
    struct pool *pool = must_alloc(sizeof *pool);
    *pool = (struct pool){tenant, .policy = must_strdup(policy), .shape = json_incref(shape)};
    TAILQ_INIT(&pool->spares);
    TAILQ_INSERT_HEAD(&tenant->pools, pool, in_tenant);
    return pool;
}

void pools_reset(struct tenant *tenant)
{
    while (!TAILQ_EMPTY(&tenant->pools))
        remove_pool(TAILQ_FIRST(&tenant->pools));
    const json_t *policy = tenant_policy(tenant, NULL);
    AUTO_JSON *shape = submission_default_shape(policy, false);
    AUTO_JSON *cell_shape = submission_default_shape(policy, true);
    if (!shape || !tenant->is_configured || tenant->frontend->is_draining)
        return;
    /* It stays empty until the tenant opens a cell. */
    add_pool(tenant, json_get_string(policy, "name"), cell_shape);
    struct pool *pool = add_pool(tenant, json_get_string(policy, "name"), shape);
    pool->least = setting(tenant, "min");
    pool->wanted = MAX(pool->least, MIN(FIRST_SIZE, setting(tenant, "max")));
    refill_within(tenant->frontend, 0);
}

/* Room comes from the pool that was used longest ago. */
static void grow(struct pool *pool)
{
    struct tenant *tenant = pool->tenant;
    struct pool *other, *giver = NULL;
    int64_t total = 0;
    TAILQ_FOREACH (other, &tenant->pools, in_tenant) {
        total += other->wanted;
        if (other != pool && other->wanted > other->least)
            giver = other;
    }
    if (total >= setting(tenant, "max")) {
        /* Two busy pools would otherwise take turns to destroy each other's spares. */
        if (!giver || (pool->wanted > 0 && giver->wanted <= pool->wanted + 1))
            return;
        shrink_to(giver, giver->wanted - 1);
    }
    pool->wanted++;
    refill_within(tenant->frontend, REFILL_PAUSE_MS);
}

/* A shape that is seen for the first time is only remembered. */
static struct pool *find_pool(struct tenant *tenant, const char *policy, json_t *shape)
{
    struct pool *pool, *oldest = NULL;
    size_t count = 0;
    TAILQ_FOREACH (pool, &tenant->pools, in_tenant) {
        if (text_equal(pool->policy, policy) && json_equal(pool->shape, shape))
            return pool;
        oldest = pool->least == 0 ? pool : oldest;
        count++;
    }
    if (count >= MAX_POOLS && oldest)
        remove_pool(oldest);
    add_pool(tenant, policy, shape);
    return NULL;
}

/*
 * A spare costs one more commit than a cold start, and repays it only by being ready. While tasks
 * take spares faster than they can be prepared, more spares would only slow every task down.
 */
static void pause_if_outrun(struct pool *pool)
{
    if (pool->count > 0 && pool->tenant->running > pool->wanted)
        pool->resumes_at = MAX(pool->resumes_at, clock_now_ms() + OUTRUN_PAUSE_MS);
}

struct worker_conn *pool_take(struct tenant *tenant, const char *policy, json_t *shape,
                              bool *is_ready)
{
    bool may_pool = shape && tenant->is_configured && !tenant->frontend->is_draining;
    struct pool *pool = may_pool ? find_pool(tenant, policy, shape) : NULL;
    struct spare *spare = NULL;
    if (pool)
        TAILQ_FOREACH (spare, &pool->spares, in_pool)
            if (spare->is_ready)
                break;
    *is_ready = spare;
    counter_add(tenant->pool_events, spare ? "hit" : "miss", 1);
    if (!pool)
        return NULL;
    TAILQ_REMOVE(&tenant->pools, pool, in_tenant);
    TAILQ_INSERT_HEAD(&tenant->pools, pool, in_tenant);
    if (spare) {
        pool->back_off_ms = 0;
    } else {
        grow(pool);
        pause_if_outrun(pool);
    }
    spare = spare ? spare : TAILQ_FIRST(&pool->spares);
    return spare ? remove_spare(spare) : NULL;
}

struct worker_conn *pool_take_for_cell(struct tenant *tenant, const struct submission *submission,
                                       ipc_msg_handler *on_cell_msg, void *owner)
{
    bool is_ready;
    struct worker_conn *spare = pool_take(tenant, submission->policy, submission->shape, &is_ready);
    if (!spare)
        return worker_conn_spawn(tenant, ROLE_CELL, submission->policy, NULL, on_cell_msg, owner);
    spare->on_ipc_msg = on_cell_msg;
    spare->owner = owner;
    return spare;
}

int64_t pools_count_ready(const struct tenant *tenant)
{
    const struct pool *pool;
    const struct spare *spare;
    int64_t count = 0;
    TAILQ_FOREACH (pool, &tenant->pools, in_tenant)
        TAILQ_FOREACH (spare, &pool->spares, in_pool)
            count += spare->is_ready;
    return count;
}
