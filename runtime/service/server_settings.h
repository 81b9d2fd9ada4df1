/* The server process's state, and how it reads its settings and passes them to the frontend. */
#pragma once

#include "runtime/service/listeners.h"
#include "runtime/service/queue_store.h"
#include "runtime/service/server.h"
#include "runtime/service/worker.h"

struct server {
    struct arena *arena;
    const struct service_options *options;
    const char *state_dir, *notify_address;
    struct service_config config;
    struct backend_host *host;
    struct listeners listeners;
    struct queue_store queue;
    int signals, control;
    int gauges; /* a memory file that the measurer fills, while there is one */
    pid_t frontend, sweeper, committer, checker, measurer; /* 0 once reaped */
    int frontend_status;
    uint64_t next_sweep, next_commit;

    json_t *records;                  /* that the log does not have yet; see service_log.h */
    size_t committing;                /* how many of them the committer has */
    bool frontend_waits;              /* until the log has its refusals */
    bool commit_failed, check_failed; /* the last time; so each fault is said once */
};

PRINTF(2) void server_say(const struct server *server, const char *format, ...);

int server_read_config(const struct server *server, struct service_config *out, struct error *err);
json_t *server_describe_config(const struct service_config *config); /* a new value, for the log */
int server_open_certificate(const struct server *server, struct ipc_msg *files, struct error *err);
void server_instruct_frontend(const struct server *server, const struct ipc_msg *certificate);
int server_send_sandbox_key(const struct server *server, struct error *err);
void server_reload(struct server *server);
