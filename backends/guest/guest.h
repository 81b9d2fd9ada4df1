/*
 * Code shared by the backends that give a task its own kernel.
 *
 * The task runs in a guest, under a statically linked agent. On the host, a relay starts the
 * guest's monitor (runsc, or a virtual machine's). The relay and the agent multiplex the task's
 * streams, files and network connections over one descriptor (mux/mux.h).
 *
 * The relay and the monitor run in a jail: a namespace sandbox that holds the task's mounts, disk,
 * egress listeners and cgroups. A task that escapes its guest therefore gains no more than its
 * policy grants, and teardown and the cleanup proof are those of backends/linux.
 */
#pragma once

#include "backends/backend.h"
#include "backends/linux/linux.h"
#include "compiler/plan/guest.h"

enum {
    MAX_MONITOR_FDS = 6
};

/* How to start a monitor, and what its jail must give it. */
struct monitor_launch {
    struct monitor_needs needs;
    string_list words;        /* for the relay: the monitor's name, then its own arguments */
    int fds[MAX_MONITOR_FDS]; /* the relay gets these, under the same numbers; ours are closed */
    size_t fd_count;
    uint64_t timeout_ms; /* until the guest is ready */
};

/* What differs between such backends. `state` is the kind's own, from its probe. */
struct guest_kind {
    /* After the host's probe. Fills `guest`, and may set `target->image` and add to its lists. */
    int (*probe)(struct arena *arena, struct backend_host *host, struct plan_target *target,
                 struct plan_guest *guest, void **state, struct error *err);
    /* May take long on a first use, and must then give up once `interrupt` is readable. */
    int (*prepare)(void *state, const struct plan *plan, int interrupt, struct monitor_launch *out,
                   struct error *err);
    void (*leave)(void *state); /* may be NULL */
};

/* For a backend's `describe`. `abilities` is what its guest's kernel offers. */
int guest_describe(struct arena *arena, const struct plan_guest *abilities,
                   struct plan_target *target, struct error *err);
int guest_probe(const struct guest_kind *kind, struct arena *arena, struct plan_target *target,
                struct backend_host **out, struct error *err);
void guest_leave(struct backend_host *host);
int guest_create(struct backend_host *host, const struct sandbox_spec *spec, struct ledger *ledger,
                 struct sandbox **out, struct error *err);
int guest_finish_preparing(struct sandbox *sandbox, struct error *err);
int guest_start(struct sandbox *sandbox, struct sandbox_handles *out, struct error *err);
void guest_next_event(struct sandbox *sandbox, struct sandbox_event *out);
void guest_signal(struct sandbox *sandbox, enum signal_scope scope, int signal);
json_t *guest_list_processes(struct sandbox *sandbox);
void guest_observe(struct sandbox *sandbox, bool checks_limits, struct sandbox_report *out);
void guest_collect(struct sandbox *sandbox, struct sandbox_report *out);
extern const struct write_back guest_write_back; /* for a guest with a page cache or a disk */

/* All but `create` and `finish_preparing`. */
#define GUEST_BACKEND_FUNCTIONS                                                                    \
    .leave = guest_leave, .open_workspace = linux_open_workspace, .open_tmp = linux_open_tmp,      \
    .take_layer = linux_take_layer, .open_upper = linux_open_upper,                                \
    .death_notice = linux_death_notice, .start = guest_start, .next_event = guest_next_event,      \
    .signal = guest_signal, .pause = linux_pause, .list_processes = guest_list_processes,          \
    .collect = guest_collect, .destroy = linux_destroy, .verify = linux_verify,                    \
    .observe = guest_observe, .cover_again = linux_cover_again, .connect = linux_connect

/*
 * Runs a monitor job: a monitor in a jail with no task, for example to make a VM template. It
 * succeeds if the relay exits with 0 within `timeout_ms`; on a timeout err->errnum is ETIMEDOUT.
 * Its ledger is kept in the folder `ledgers`, so that the next job can clean up after a crash.
 */
int guest_run_monitor_job(struct backend_host *host, struct monitor_launch *launch, int ledgers,
                          int interrupt, struct error *err);
/* These two go around any other sandbox that holds no task. The first returns its id, or NULL. */
const char *guest_begin_job(struct arena *arena, int ledgers, struct ledger *ledger,
                            struct error *err);
/* Fails if `has_failed`, and then leaves `err` as it is. */
int guest_end_job(struct ledger *ledger, bool has_failed, struct error *err);
/* What cannot be removed now keeps its ledger, and is tried again. */
void guest_finish_monitor_jobs(int ledgers);
