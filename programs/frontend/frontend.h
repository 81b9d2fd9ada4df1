/* The frontend: one event loop over clients and workers. See runtime/service/protocol.h. */
#pragma once

#include "compiler/policy/limit.h"
#include "programs/frontend/http_conn.h"
#include "programs/frontend/metrics/histogram.h"
#include "runtime/request/request.h"
#include "runtime/service/protocol.h"

enum {
    MAX_BODY_SIZE = 16 * 1024 * 1024,
    MAX_BODY_VALUES = 200000,
    MAX_HELD_BYTES = 256 * 1024 * 1024, /* of one tenant's waiting requests */
    RESERVED_PART = 4, /* 1/N of the slots and connections are reserved for tenants that have few */
    MAX_FETCHES = 64,  /* of one tenant, at once */
    MAX_COPIES = 4,    /* of one tenant's checkpoints, made for replies and not yet sent */
    MAX_AUDIT_EXPORTS = 2, /* of one tenant, at once: each takes disk space until it is sent */
    AUDIT_EXPORTS_A_MINUTE = 6,
    AUDIT_PAGES_A_MINUTE = 300,
    MAX_REMEMBERED_REFUSALS = 1024
};

enum latency {
    LATENCY_QUEUE,
    LATENCY_TASK,
    LATENCY_OVERHEAD,
    LATENCY_CELL_OPEN,
    LATENCY_COUNT
};

/* It outlives its place in the configuration, since its tasks may. */
struct tenant {
    struct frontend *frontend;
    TAILQ_ENTRY(tenant) in_frontend;
    char *name;
    json_t *settings; /* the last that it had */
    bool is_configured;

    TAILQ_HEAD(, job) jobs, queue;
    TAILQ_HEAD(, cell_handle) cells;
    TAILQ_HEAD(pool_list, pool) pools; /* the last used comes first */
    int64_t running, queued, open_cells, fetches, copies, http_conns;
    struct http_conn_list awaiting_copies;
    size_t held_bytes;
    uint64_t turn; /* grows with each task, more slowly for a larger `share` */
    struct tenant_rate {
        double spent; /* of a quota for each minute */
        uint64_t spent_at;
    } task_rate, change_rate, export_rate, history_rate;
    json_t *refusals; /* of tasks that were accepted and never began, by id */

    json_t *usage, *reasons, *statuses, *pool_events; /* counters */
    struct histogram latencies[LATENCY_COUNT];
    int64_t unproved, unswept_results, unswept_bytes;
};

struct refusal_kind {
    const struct tenant *tenant; /* NULL for a request that had no tenant's token */
    enum error_code code;
    json_t *record; /* of those that have not been sent; or NULL */
    uint64_t sent_at, gap_ms;
};

struct refusals {
    struct arena arena;
    LIST(struct refusal_kind) kinds;
    bool has_timer, awaits_server;
};

struct health {
    bool can_record;
    uint64_t valid_until;
    struct event *timeout; /* pending while the server process checks */
    struct http_conn_list waiting;
};

/* The scrapes that wait for the gauges of the state folder. */
struct scrapes {
    struct event *timeout; /* NULL before the first; pending while the server process measures */
    struct http_conn_list waiting;
};

struct frontend {
    struct event_base *base;
    int control;
    json_t *settings;
    json_t *tokens; /* a tenant's name by each hash; true for one that reads the metrics; null for a
                       withdrawn one */
    json_t *statuses;                            /* of replies to no tenant */
    unsigned char sandbox_key[SANDBOX_KEY_SIZE]; /* it comes before the listeners do */
    struct ssl_ctx_st *tls;
    size_t max_descriptors;
    int cpu_count;
    char started[32];

    struct http_conn_list http_conns;
    size_t http_conn_count, tenant_http_conn_count, large_pipes;
    TAILQ_HEAD(, tenant) tenants;
    int64_t running, warming, reloads, failed_reloads;
    uint64_t turn, refills_at;
    struct event *refill;
    struct refusals refusals;
    struct health health;
    struct scrapes scrapes;
    bool is_draining, is_out_of_time;
    bool keeps_queue; /* the drain has no time left to start a task that can wait for a restart */
    int exit_status;
};

struct timeval as_timeval(int64_t milliseconds);
PRINTF(1) void frontend_say(const char *format, ...);
size_t frontend_max_http_conns(const struct frontend *frontend);
/* Refuses the request during a drain. */
bool frontend_takes_work(struct http_conn *http_conn);
void frontend_stop_if_drained(struct frontend *frontend);

/* tls.c */
int tls_prepare(struct error *err); /* while files can still be opened */
int tls_load(struct frontend *frontend, int certificate, int key, struct error *err);
struct bufferevent *tls_accept(struct frontend *frontend, int socket);
void tls_end_output(struct bufferevent *stream); /* of a plain one too */

/* tenants.c */
void tenants_configure(struct frontend *frontend, json_t *owned_settings);
struct tenant *tenant_find(const struct frontend *frontend, const char *name);
int64_t tenant_quota(const struct tenant *tenant, const char *name);
/* By name, or its default for NULL. Returns NULL if it has none such. */
json_t *tenant_policy(const struct tenant *tenant, const char *name);
/* Counts one of `what` against a rate of `max` a minute, or refuses the request. */
bool tenant_within_rate(struct http_conn *http_conn, struct tenant_rate *rate, double max,
                        const char *what);
/* Counts a task or a command against the rate, or refuses the request. */
bool tenant_may_begin(struct http_conn *http_conn);
int tenant_count_change(struct tenant *tenant, struct error *err); /* in one of its cells */
void tenant_count_result(struct tenant *tenant, const char *kind, const json_t *summary);
void counter_add(json_t *counters, const char *name, int64_t amount);

/* routes.c. The first returns false if it has replied. */
bool routes_admit(struct http_conn *http_conn);
void routes_serve(struct http_conn *http_conn);
/* Counts so many bytes against the request's tenant, in place of what the request held before. */
int routes_hold(struct http_conn *http_conn, size_t size, struct error *err);
bool routes_hold_body(struct http_conn *http_conn, size_t size); /* false if it has replied */
void routes_release(struct http_conn *http_conn);
bool routes_know_token(const struct frontend *frontend,
                       const char *text);                     /* even a withdrawn one */
void routes_cut_withdrawn_streams(struct frontend *frontend); /* after a reload */
/* New objects for the audit log: a caller (runtime/request/caller.h), and a request that has one.
 */
json_t *routes_describe_caller(const struct http_conn *http_conn);
json_t *routes_describe_request(const struct http_conn *http_conn);

/* refusals.c. `request` is from routes_describe_request; `tenant` may be NULL. */
void refusals_count(struct frontend *frontend, const struct tenant *tenant, enum error_code code,
                    json_t *request);
void refusals_count_request(const struct http_conn *http_conn, enum error_code code);
void refusals_resume(struct frontend *frontend); /* the log has the last batch */
void refusals_flush(struct frontend *frontend);  /* before the frontend exits */

/* health.c */
void health_prepare(struct frontend *frontend);
void health_take_verdict(struct frontend *frontend, bool can_record);

/* reports.c. `gauges` is the server process's text, or empty if it has none. */
void report_take_gauges(struct frontend *frontend, const char *gauges);

/* submission.c: what a client asks to run, checked as far as is possible without a worker. */
struct submission {
    json_t *assignment;
    json_t *described; /* by routes_describe_request, in case a worker refuses it */
    const char *id, *policy;
    json_t *shape; /* of the spares that could take it; NULL if none can */
};
/* These two return false if they have replied. */
bool submission_read(struct http_conn *http_conn, bool is_cell, struct submission *out);
bool submission_is_within_caps(struct http_conn *http_conn);
/* Whether it has every `label` of the query. */
bool submission_matches(const struct submission *submission, const struct http_conn *http_conn);
void submission_free(struct submission *submission);
json_t *submission_default_shape(const json_t *policy, bool is_cell);

/* worker_conn.c: our end of a worker. A NULL message means that the worker has gone. */
typedef void ipc_msg_handler(void *owner, struct ipc_msg *ipc_msg);
struct worker_conn {
    int socket, lifeline;
    struct event *event;
    ipc_msg_handler *on_ipc_msg;
    void *owner;
};
/* `policy` and `shape` may be NULL. Returns NULL where no worker can be had. */
struct worker_conn *worker_conn_spawn(struct tenant *tenant, const char *role, const char *policy,
                                      json_t *shape, ipc_msg_handler *on_ipc_msg, void *owner);
void worker_conn_assign(const struct worker_conn *worker_conn, const json_t *assignment,
                        const struct buffer *request);
void worker_conn_cancel(struct worker_conn *worker_conn);
void worker_conn_close(struct worker_conn *worker_conn); /* takes NULL */

/* pools.c */
void pools_reset(struct tenant *tenant);
void pools_refill(int unused, short what, void *context);
void pools_refill_soon(struct frontend *frontend);
/* A spare, which may still be warming, or NULL. Either way it counts as demand. */
struct worker_conn *pool_take(struct tenant *tenant, const char *policy, json_t *shape,
                              bool *is_ready);
/* A worker for a cell, with or without a spare; NULL if none can be had. It ends the cell or
 * refuses it either way, but may first send a spare's CLOSE or empty READY. */
struct worker_conn *pool_take_for_cell(struct tenant *tenant, const struct submission *submission,
                                       ipc_msg_handler *on_cell_msg, void *owner);
int64_t pools_count_ready(const struct tenant *tenant);

/* fetches.c */
typedef void fetch_step(struct http_conn *http_conn, json_t *answer, const json_t *error);
typedef void fetch_callback(void *owner, json_t *answer, const json_t *error); /* one is NULL */
struct fetch_order {
    const char *name;
    json_t *extra;                /* more members for the assignment; may be NULL */
    const struct buffer *request; /* may be NULL */
    fetch_callback *on_end;       /* NULL to reply to the request with the answer */
    void *owner;
    /* Instead of those two: the request waits, and this replies to it unless it has hung up. */
    fetch_step *next_step;
};
/* Returns false if it has refused the request instead. */
bool fetch_start(struct http_conn *http_conn, struct fetch_order order);
void fetch_send(struct http_conn *http_conn, const char *name);
/* Ignores the cap on fetches: a client that was told to retry would run its task twice. */
void fetch_send_owed(struct http_conn *http_conn, const char *name);
/* One of its MAX_COPIES has gone, so the next request that needs one is served. */
void fetch_release_copy(struct tenant *tenant);

/* The routes' handlers, each in the file for its part of the API. */
typedef void route_handler(struct http_conn *http_conn);
route_handler tasks_submit, tasks_list, tasks_status, tasks_cancel, tasks_stdout, tasks_stderr;
route_handler tasks_artifact, tasks_receipt;
route_handler cells_open, cells_list, cells_status, cells_close, cells_exec, cells_read_file;
route_handler cells_delete_file, cells_stat_file, cells_move_file, cells_make_dir;
route_handler cells_pack_dir, cells_unpack_dir, cells_watch_dir;
route_handler cells_write_file, cells_list_files, cells_checkpoint, cells_extend;
route_handler execs_list, execs_status, execs_stdout, execs_stderr, execs_stdin, execs_signal,
    execs_resize;
route_handler cells_pause, cells_resume, cells_fork, cells_export;
route_handler workspaces_list, workspaces_remove, workspaces_checkpoints, workspaces_diff,
    workspaces_export, workspaces_read_file, workspaces_restore, workspaces_prune;
route_handler audit_export, audit_tasks; /* in fetches.c */
route_handler cells_port;                /* in ports.c */
route_handler report_health, report_liveness, report_metrics, report_usage;

void ports_drain(struct frontend *frontend);
void queue_advance(struct frontend *frontend);
/* Queues a task that an earlier service accepted; see runtime/service/queue_store.h. */
void queue_restore(struct frontend *frontend, const struct buffer *entry);
void queue_keep_for_restart(struct frontend *frontend);
bool jobs_are_settled(const struct tenant *tenant); /* each has ended, or waits for a restart */
void jobs_forget_shapes(struct tenant *tenant);     /* which a new policy may not allow */
void jobs_cancel_all(struct tenant *tenant);
void cells_drain(struct tenant *tenant, bool cancels);
