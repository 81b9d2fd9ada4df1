/*
 * The backend functions that run a plan on this kernel. There are three roles:
 *
 *   supervisor  the caller of these functions; outside everything
 *   init        its child. With namespaces it is pid 1 and the task ends with it. Without, it is
 *               the keeper: outside the cgroup, it adopts orphans and kills what is left.
 *   command     init's child, which confines itself and becomes the user's program
 */
#pragma once

#include "backends/backend.h"

/* These two set `rootfs`. A backend that has namespaces sets `namespaces` beforehand. */
int linux_describe(struct arena *arena, struct plan_target *target, struct error *err);
int linux_probe(struct arena *arena, struct plan_target *target, struct backend_host **out,
                struct error *err);
void linux_leave(struct backend_host *host);
int linux_create(struct backend_host *host, const struct sandbox_spec *spec, struct ledger *ledger,
                 struct sandbox **out, struct error *err);
int linux_open_workspace(struct sandbox *sandbox, struct workspace *out, struct error *err);
int linux_open_tmp(struct sandbox *sandbox, struct workspace *out, struct error *err);
int linux_take_layer(struct sandbox *sandbox, struct error *err);
int linux_open_upper(struct sandbox *sandbox, struct workspace *out, struct error *err);
int linux_finish_preparing(struct sandbox *sandbox, struct error *err);
int linux_death_notice(struct sandbox *sandbox);
int linux_start(struct sandbox *sandbox, struct sandbox_handles *out, struct error *err);
void linux_next_event(struct sandbox *sandbox, struct sandbox_event *out);
void linux_signal(struct sandbox *sandbox, enum signal_scope scope, int signal);
void linux_pause(struct sandbox *sandbox, bool paused);
int linux_cover(struct sandbox *sandbox, const char *path, struct error *err);
int linux_cover_again(struct sandbox *sandbox, size_t index, struct error *err);
int linux_connect(struct sandbox *sandbox, uint16_t port, struct loopback_dial *out);
uint64_t linux_sampled_cpu_ms(const struct sandbox *sandbox);
json_t *linux_list_processes(struct sandbox *sandbox);
void linux_observe(struct sandbox *sandbox, bool checks_limits, struct sandbox_report *out);
void linux_collect(struct sandbox *sandbox, struct sandbox_report *out);
int linux_destroy(struct ledger *ledger, struct error *err);
void linux_verify(struct ledger *ledger, struct cleanup_proof *proof);
void linux_host_check(struct arena *arena, diagnosis_list *diagnoses);

#define LINUX_BACKEND_FUNCTIONS                                                                    \
    .leave = linux_leave, .create = linux_create, .open_workspace = linux_open_workspace,          \
    .open_tmp = linux_open_tmp, .take_layer = linux_take_layer, .open_upper = linux_open_upper,    \
    .finish_preparing = linux_finish_preparing, .death_notice = linux_death_notice,                \
    .start = linux_start, .next_event = linux_next_event, .signal = linux_signal,                  \
    .pause = linux_pause, .list_processes = linux_list_processes, .collect = linux_collect,        \
    .destroy = linux_destroy, .verify = linux_verify, .observe = linux_observe,                    \
    .cover = linux_cover, .cover_again = linux_cover_again, .connect = linux_connect,              \
    .sampled_cpu_ms = linux_sampled_cpu_ms
