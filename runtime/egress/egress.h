/* The supervisor's side of a task's egress proxy. */
#pragma once

#include "backends/backend.h"
#include "base/secret_scan.h"
#include "runtime/egress/refresh.h"
#include "runtime/state/journal.h"

enum {
    RESOLVER_FILES = 2 /* /etc/hosts and /etc/resolv.conf */
};

/* For a recording or a replay. All of it is borrowed, and a zeroed one is none. */
struct egress_tape {
    json_t *placeholders; /* by credential: a recording gets them, and a replay uses them again */
    int file;
    bool replays; /* so no secret is fetched */
    uint64_t max_bytes;
    struct secret_scan *secrets; /* a recording's, which is told each one */
};

struct egress {
    pid_t proxy;                     /* 0 for none */
    bool ended_badly;                /* its last counts may be missing */
    int control;                     /* readable only if the proxy has died; -1 for none */
    struct secret_scan *secret_scan; /* unless NULL, it is told each secret and placeholder */
    struct secret_scan *log_secrets; /* unless NULL, it is told each secret's spellings */
    struct egress_tape tape;
    const char *project; /* what a stable placeholder belongs to; may be NULL */

    int evidence;              /* the file, open to append; -1 for none */
    bool lost_evidence;        /* a write to it failed */
    off_t recorded;            /* how much of it the journal has */
    struct refresh *refreshes; /* one for each credential, or none in a replay */
    size_t refresh_count;

    const struct plan *plan;                    /* NULL unless the proxy looks names up */
    struct stat resolver_files[RESOLVER_FILES]; /* the versions that the proxy has */
    uint64_t resolver_files_due;
};

#define EGRESS_NONE ((struct egress){.control = -1, .evidence = -1})

/*
 * Fetches the secrets, starts the proxy, and gives `spec` its `egress_listeners` socket, trust
 * store and placeholders. The caller closes that socket. Does nothing for a plan without network
 * rules.
 */
int egress_start(struct egress *egress, const struct journal *journal, int interrupt,
                 struct sandbox_spec *spec, struct error *err);
/* A new array of what the proxy has refused so far; NULL if there is none, or it gives no answer.
 */
json_t *egress_list_refusals(const struct egress *egress);
/* For a cell: the requests between these two calls are recorded with the command's number. */
void egress_begin_exec(const struct egress *egress, uint64_t number);
void egress_end_exec(const struct egress *egress);
/* Refreshes the secrets and the resolver's files, and never blocks. Returns when to call again. */
uint64_t egress_refresh(struct egress *egress);
/* Cuts every connection, and returns once the proxy is gone. It can be repeated. */
void egress_revoke(struct egress *egress, const struct journal *journal);
/* After that, once the task is dead: waits for any refresh that is under way. */
void egress_finish(struct egress *egress);
