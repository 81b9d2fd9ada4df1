/* The supervisor's side of a guest: a jail, and a control socket to the agent inside it. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/guest/control_socket.h"
#include "backends/guest/jail.h"
#include "backends/guest/protocol/guest_config.h"
#include "backends/guest/protocol/sync_protocol.h"
#include "backends/guest/write_back.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/project.h"

/* How long a guest has to answer. A guest that does not answer is still killed. */
enum {
    ANSWER_MS = 2000,
    EMULATED_ANSWER_MS = 8000
};

static int write_guest_config(const struct sandbox_spec *spec, const struct plan *inside,
                              struct error *err)
{
    struct sandbox_spec inner = *spec;
    inner.plan = inside;
    if (!inner.environment)
        inner.environment = plan_environment(spec->plan, plan_workspace_path(spec->plan),
                                             ROOTFS_TMP, &spec->variables);
    AUTO_BUFFER struct buffer bytes = {0};
    guest_config_encode(&inner, &bytes);
    if (bytes.length > GUEST_CONFIG_CAP)
        return error_set(err, "the task's plan and command pass the cap of %d MiB for a guest",
                         GUEST_CONFIG_CAP >> 20);
    AUTO_FD int guest_config = memfd_create("guest-config", MFD_CLOEXEC);
    if (guest_config < 0 || fd_write_all(guest_config, bytes.data, bytes.length) < 0 ||
        lseek(guest_config, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot write the guest's configuration");
    return fd_take(&guest_config);
}

static int enclose(struct backend_host *host, const struct sandbox_spec *spec,
                   struct monitor_launch *launch, struct ledger *ledger, struct sandbox **out,
                   struct error *err)
{
    struct diagnostics diags = {.arena = host->arena};
    struct plan task = *spec->plan;
    task.target.cache_dir = host->guest->target.cache_dir;
    struct sandbox_spec outer = *spec;
    const struct plan *inside = plan_inside_guest(spec->plan);
    /* The task's wall time begins only once its files are in the guest. */
    uint64_t head_start_ms = launch->timeout_ms + spec->idle_ms + sync_timeout_ms(inside);
    outer.plan = plan_jail(&task, &launch->needs, head_start_ms, &diags);
    if (!outer.plan)
        return jail_plan_error(&diags, err);
    AUTO_FD int guest_config = write_guest_config(spec, inside, err);
    AUTO_FD int relay_end = -1;
    struct guest *guest = arena_alloc(host->arena, sizeof *guest);
    *guest = (struct guest){
        .arena = host->arena,
        .handles = {-1, -1},
        .has_disk = task.guest_disk.exists,
        .held_folders = sync_folders(inside),
        .sync_timeout_ms = sync_timeout_ms(inside),
        .interrupt = spec->interrupt,
        .boot_timeout_ms = launch->timeout_ms,
        .answer_timeout_ms = task.target.guest->why_emulated ? EMULATED_ANSWER_MS : ANSWER_MS,
    };
    if (guest_config < 0)
        return -1;
    if (fd_socket_pair(SOCK_SEQPACKET, &guest->control, &relay_end) < 0)
        return error_errno(err, "cannot make the channel to the guest");
    jail_set_command(host->arena, launch, relay_end, guest_config, &outer);
    int result = linux_create(host, &outer, ledger, out, err);
    (*out)->guest = guest;
    return result;
}

int guest_create(struct backend_host *host, const struct sandbox_spec *spec, struct ledger *ledger,
                 struct sandbox **out, struct error *err)
{
    const struct guest_host *guests = host->guest;
    struct monitor_launch launch = {0};
    *out = NULL;
    if (spec->plan->target.guest->failure) {
        *err = *spec->plan->target.guest->failure;
        return -1;
    }
    bool has_failed =
        guests->kind->prepare(guests->state, spec->plan, spec->interrupt, &launch, err) < 0 ||
        jail_add_relay(host->arena, &launch, err) < 0 ||
        enclose(host, spec, &launch, ledger, out, err) < 0;
    monitor_launch_close(&launch);
    return has_failed ? -1 : 0;
}

static void hear_from_jail(struct sandbox *sandbox, struct sandbox_event *out)
{
    struct sandbox_event event = {0};
    /* Until the relay's socket closes, its final messages may still be in transit. */
    struct pollfd ready[] = {{sandbox->channel, POLLIN}, {sandbox->guest->control, POLLIN}};
    if (poll(ready, COUNT_OF(ready), 0) <= 0 || ready[1].revents)
        return;
    linux_next_event(sandbox, &event);
    if (event.kind == EVENT_NONE || event.kind == EVENT_STOPPED)
        return;
    *out = event;
    if (event.kind != EVENT_LIMIT)
        out->kind = sandbox->guest->command_ended ? EVENT_EMPTY : EVENT_CRASHED;
    jail_explain(&event, &out->error);
    guest_note_failure(sandbox->guest, &out->error);
}

/* Returns true for READY. The guest's final messages are handled before the relay's exit. */
static bool handle_guest_event(struct sandbox *sandbox, struct sandbox_event *out)
{
    struct guest *guest = sandbox->guest;
    struct guest_event guest_event;
    *out = (struct sandbox_event){0};
    /* A guest that floods us with messages must not delay the checks of the host's limits. */
    sandbox_check_limits(sandbox, out);
    if (out->kind != EVENT_NONE)
        return false;
    int received = guest->control < 0 ? 0 : guest_receive(guest, 0, &guest_event, &out->error);
    if (received < 0 && out->error.errnum != EPIPE) {
        out->kind = EVENT_CRASHED;
        return false;
    }
    if (received < 0) {
        /* The jail's init is about to report how the jail ended. */
        epoll_ctl(guest->handles.events, EPOLL_CTL_DEL, guest->control, NULL);
        fd_close(&guest->control);
    }
    if (received <= 0) {
        hear_from_jail(sandbox, out);
        return false;
    }
    guest_absorb_event(guest, &guest_event);
    if (guest_event.kind == GUEST_EVENT_SANDBOX)
        *out = guest_event.event;
    return guest_event.kind == GUEST_EVENT_READY;
}

static int watch_both(struct guest *guest, int jail_events, struct error *err)
{
    struct epoll_event readable = {.events = EPOLLIN};
    int events = guest->handles.events = epoll_create1(EPOLL_CLOEXEC);
    if (events < 0 || epoll_ctl(events, EPOLL_CTL_ADD, guest->control, &readable) < 0 ||
        epoll_ctl(events, EPOLL_CTL_ADD, jail_events, &readable) < 0)
        return error_errno(err, "cannot watch the guest");
    return 0;
}

static int explain_failed_start(const struct sandbox_event *event, struct error *err)
{
    *err = event->error;
    if (event->kind == EVENT_LIMIT)
        error_set(err, "the '%s' limit is too small to start the guest",
                  limit_kinds[event->limit].name);
    return *err->message ? -1 : error_set(err, "the guest ended before it was ready");
}

static int wait_until_ready(struct sandbox *sandbox, struct error *err)
{
    struct guest *guest = sandbox->guest;
    guest->heartbeat_at = clock_now_ms();
    for (uint64_t deadline;
         clock_now_ms() < (deadline = guest->heartbeat_at + guest->boot_timeout_ms);) {
        struct pollfd watched[] = {{guest->handles.events, POLLIN}, {guest->interrupt, POLLIN}};
        if (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline)) < 0 && errno != EINTR)
            return error_errno(err, "cannot wait for the guest");
        if (watched[1].revents)
            return error_set(err, "interrupted");
        struct sandbox_event event;
        if (handle_guest_event(sandbox, &event))
            return 0;
        if (event.kind != EVENT_NONE)
            return explain_failed_start(&event, err);
    }
    return error_coded(err, ERROR_BACKEND_UNAVAILABLE, "the guest was not ready within %u s",
                       (unsigned)((guest->boot_timeout_ms + 999) / 1000));
}

/* The guest comes up here, so that a failure to boot is one of preparing. It then waits. */
int guest_finish_preparing(struct sandbox *sandbox, struct error *err)
{
    struct guest *guest = sandbox->guest;
    struct sandbox_handles jail;
    sandbox->spared_cpu_ms = INT64_MAX;
    if (linux_finish_preparing(sandbox, err) < 0 || linux_start(sandbox, &jail, err) < 0)
        return -1;
    guest->handles.terminal = jail.terminal;
    return watch_both(guest, jail.events, err) < 0 ? -1 : wait_until_ready(sandbox, err);
}

int guest_start(struct sandbox *sandbox, struct sandbox_handles *out, struct error *err)
{
    struct guest *guest = sandbox->guest;
    /* A sandbox that was prepared ahead has been given its input since. */
    if (guest->held_folders && sandbox->launch.spec.idle_ms > 0) {
        guest_send(guest, (struct guest_request){GUEST_REQUEST_COPY_IN});
        if (wait_until_ready(sandbox, err) < 0)
            return -1;
    }
    /* A cell gets its savers while it is paused, when its init would not hear of that. */
    if (guest->held_folders && sandbox->launch.spec.hands_over_tmp &&
        guest_allow_wind_down(sandbox, err) < 0)
        return -1;
    guest->started_at = guest->workspace_synced_at = time(NULL);
    sandbox->spared_cpu_ms = MAX(cgroup_cpu_time_ms(&sandbox->launch.cgroup), 0);
    guest->has_started = true;
    guest_send_with(guest, (struct guest_request){GUEST_REQUEST_START}, sandbox->relay_loopback);
    fd_close(&sandbox->relay_loopback);
    *out = (struct sandbox_handles){guest->handles.events, fd_take(&guest->handles.terminal)};
    return 0;
}

void guest_next_event(struct sandbox *sandbox, struct sandbox_event *out)
{
    handle_guest_event(sandbox, out);
}

void guest_signal(struct sandbox *sandbox, enum signal_scope scope, int signal)
{
    guest_send(sandbox->guest, (struct guest_request){GUEST_REQUEST_SIGNAL, scope, signal});
}

/* Gives up at an event, which is left for the watchdog. That can do without a stop. */
static bool ask(struct guest *guest, struct guest_request guest_request, unsigned wanted,
                struct guest_event *guest_event)
{
    guest_send(guest, guest_request);
    for (uint64_t deadline = clock_now_ms() + guest->answer_timeout_ms;
         guest_peek(guest, deadline, guest_event);) {
        if (guest_event->kind == GUEST_EVENT_SANDBOX && guest_event->event.kind != EVENT_STOPPED &&
            guest_event->event.kind != EVENT_INPUT_READ)
            break;
        guest_consume(guest);
        if (guest_event->kind == wanted)
            return true;
        guest_absorb_event(guest, guest_event);
    }
    return false;
}

json_t *guest_list_processes(struct sandbox *sandbox)
{
    struct guest_event guest_event;
    return ask(sandbox->guest, (struct guest_request){GUEST_REQUEST_LIST}, GUEST_EVENT_PROCESSES,
               &guest_event)
               ? guest_event.processes
               : json_array();
}

/* The host has only a copy of a guest's own disk, and on a larger one. */
static void take_disk_figures(const struct sandbox_report *guests, struct sandbox_report *out)
{
    out->disk_bytes = guests->disk_bytes;
    out->reached[LIMIT_DISK] = guests->reached[LIMIT_DISK];
    out->reached[LIMIT_FILES] = guests->reached[LIMIT_FILES];
}

void guest_observe(struct sandbox *sandbox, bool checks_limits, struct sandbox_report *out)
{
    struct guest_event guest_event;
    linux_observe(sandbox, checks_limits, out);
    out->saw_syscalls = ask(sandbox->guest, (struct guest_request){GUEST_REQUEST_OBSERVE},
                            GUEST_EVENT_OBSERVED, &guest_event);
    if (!out->saw_syscalls)
        return;
    if (checks_limits && sandbox->guest->has_disk)
        take_disk_figures(&guest_event.report, out);
    out->reached[LIMIT_PIDS] |= checks_limits && guest_event.report.reached[LIMIT_PIDS];
    out->reached[LIMIT_MEMORY] |= guest_event.report.reached[LIMIT_MEMORY];
    json_array_extend(out->denials, guest_event.report.denials);
    json_decref(guest_event.report.denials);
}

static void wait_for_report(struct sandbox *sandbox)
{
    struct guest *guest = sandbox->guest;
    cgroup_lift_cpu_share(&sandbox->launch.cgroup);
    guest_send(guest, (struct guest_request){GUEST_REQUEST_COLLECT});
    /* A guest that was left paused would take its files with it. */
    if (guest->kept_folders)
        linux_pause(sandbox, false);
    uint64_t deadline = clock_now_ms() + guest->answer_timeout_ms;
    while (!guest->has_reported && guest_take_event(guest, deadline))
        continue;
}

/* The host's figures win where it can measure: time, its own disk, and whether every process is
 * dead. */
static void add_guests_figures(const struct guest *guest, struct sandbox_report *out)
{
    static const struct sandbox_report unmeasured = {.disk_bytes = UNMEASURED};
    out->process_count_peak = guest->has_reported ? guest->report.process_count_peak : UNMEASURED;
    out->saw_syscalls = guest->has_reported;
    if (guest->has_disk)
        take_disk_figures(guest->has_reported ? &guest->report : &unmeasured, out);
    if (!guest->has_reported)
        return;
    if (guest->report.peak_memory_bytes != UNMEASURED) {
        out->peak_memory_bytes = guest->report.peak_memory_bytes;
        out->peak_resident_bytes = guest->report.peak_resident_bytes;
    }
    out->killed_background = guest->report.killed_background;
    out->counts_input = guest->report.counts_input;
    out->input_read = guest->report.input_read;
    out->out_of_memory |= guest->report.out_of_memory;
    out->reached[LIMIT_PIDS] |= guest->report.reached[LIMIT_PIDS];
    json_array_extend(out->denials, guest->report.denials);
}

static void hand_over_last_output(struct guest *guest, struct sandbox_report *out)
{
    out->lost_held_output =
        guest->has_started && (!guest->output_has_ended || guest->dropped_output);
    for (size_t i = 0; i < COUNT_OF(guest->last_output); i++) {
        struct buffer *kept = &guest->last_output[i];
        if (kept->length > 0)
            out->last_output[i] = (struct last_output){
                memcpy(arena_alloc(guest->arena, kept->length), kept->data, kept->length),
                kept->length};
        buffer_free(kept);
    }
}

void guest_collect(struct sandbox *sandbox, struct sandbox_report *out)
{
    struct guest *guest = sandbox->guest;
    if (guest->has_started && !guest->has_reported)
        wait_for_report(sandbox);
    if (guest->has_started && guest->kept_folders)
        guest_await_last_sync(sandbox, &out->lost);
    linux_collect(sandbox, out);
    add_guests_figures(guest, out);
    hand_over_last_output(guest, out);
    json_decref(guest->report.denials);
    fd_close(&guest->control);
    fd_close(&guest->handles.events);
    fd_close(&guest->handles.terminal);
}
