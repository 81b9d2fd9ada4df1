#include "programs/relay/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/guest/protocol/control.h"
#include "backends/guest/protocol/guest_config.h"
#include "backends/microvm/fuse/server.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "programs/relay/state.h"
#include "programs/relay/streams.h"

/* A dying monitor closes the mux shortly before its exit status and final output are available. */
enum {
    LAST_WORDS_MS = 500
};

/* The entries of the poll set that are not the mux's. The DNS queries come last. */
enum {
    POLL_CONTROL,
    POLL_SIGNALS,
    POLL_LOG,
    POLL_INBOUND,
    POLL_SYNCS,
    POLL_QUERIES = POLL_SYNCS + SYNCS_POLL_COUNT
};

static void take_signals(struct relay *relay)
{
    struct signalfd_siginfo info;
    while (read(relay->signals, &info, sizeof info) == sizeof info)
        if (info.ssi_signo == SIGWINCH)
            streams_pass_size(&relay->mux, &relay->task);
}

static int check_children(struct relay *relay, struct error *err)
{
    if (child_reap(&relay->monitor))
        return child_describe_end(&relay->monitor, err);
    if (child_reap(&relay->syncs.worker))
        return child_describe_end(&relay->syncs.worker, err);
    if (!child_reap(&relay->fuse_server) || relay->fuse_server.status == 0)
        return 0;
    child_describe_end(&relay->fuse_server, err);
    return error_context(err, "sharing files with the guest");
}

static int explain_broken_mux(struct relay *relay, struct error *err)
{
    if (!relay->mux.is_closed)
        return relay->agent_gave_up ? -1 : error_context(err, "the guest broke the protocol");
    uint64_t deadline = clock_now_ms() + LAST_WORDS_MS;
    while (check_children(relay, err) == 0) {
        struct pollfd watched[] = {{relay->signals, POLLIN}, {relay->log.from, POLLIN}};
        if (clock_now_ms() >= deadline)
            return error_set(err, "the guest closed its channel");
        poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline));
        take_signals(relay);
        log_read(&relay->log);
    }
    return -1;
}

static bool is_draining(const struct relay *relay)
{
    return relay->drains_until && !relay->is_collecting && clock_now_ms() < relay->drains_until &&
           mux_has_inbound_to_deliver(&relay->mux);
}

/* A dead task writes no more, so the supervisor can keep the rest for a reader that is stalled. */
static bool has_last_output_to_pass(const struct relay *relay)
{
    return relay->report.length > 0 && streams_are_stalled(&relay->mux);
}

/* One piece for each POLLOUT, so that a supervisor that is stopped holds nothing else up. */
static void pass_last_output(struct relay *relay)
{
    AUTO_BUFFER struct buffer piece = {0};
    int output = streams_take_stalled(&relay->mux, OUTPUT_PIECE_CAP, &piece);
    if (output >= 0)
        relay_tell_event(relay,
                         &(struct guest_event){GUEST_EVENT_OUTPUT, .output = (unsigned)output,
                                               .piece = {piece.data, piece.length}});
}

static int turn(struct relay *relay, struct error *err)
{
    mux_flush(&relay->mux);
    struct pollfd others[POLL_QUERIES + MAX_OPEN_QUERIES] = {
        [POLL_CONTROL] = {relay->has_lost_supervisor ? -1 : relay->control,
                          has_last_output_to_pass(relay) ? POLLIN | POLLOUT : POLLIN},
        [POLL_SIGNALS] = {relay->signals, POLLIN},
        [POLL_LOG] = {relay->log.from, POLLIN},
        [POLL_INBOUND] =
            relay->is_cut_off ? (struct pollfd){-1} : inbound_wants(&relay->inbound, &relay->mux)};
    size_t count = POLL_QUERIES + egress_want_answers(&relay->queries, others + POLL_QUERIES);
    uint64_t sync_due = syncs_want(&relay->syncs, others + POLL_SYNCS);
    uint64_t wake_by = is_draining(relay) ? relay->drains_until : relay->expires_at;
    if (mux_wait(&relay->mux, others, count, MIN(wake_by, sync_due), err) < 0)
        return -1;
    /* Nothing more of the task's may move once the supervisor has died. */
    if (others[POLL_CONTROL].revents & POLLHUP)
        return relay_take_last_requests(relay, err);
    /* Before the streams, so that a new size arrives ahead of what was typed after it. */
    if (others[POLL_SIGNALS].revents)
        take_signals(relay);
    if (others[POLL_LOG].revents)
        log_read(&relay->log);
    if (others[POLL_INBOUND].revents)
        inbound_take_request(&relay->inbound, &relay->mux);
    bool has_answer = false;
    for (size_t i = POLL_QUERIES; i < count; i++)
        has_answer |= others[i].revents != 0;
    if (has_answer)
        egress_pass_answers(&relay->queries, &relay->mux);
    syncs_move(&relay->syncs, others + POLL_SYNCS);
    if (mux_move(&relay->mux, err) < 0)
        return explain_broken_mux(relay, err);
    if (others[POLL_CONTROL].revents & POLLOUT)
        pass_last_output(relay);
    /* After the streams, so that connections are cut before the task is told to end. */
    if ((others[POLL_CONTROL].revents & ~POLLOUT) &&
        relay_take_request(relay, relay->is_cut_off, err) < 0)
        return -1;
    return others[POLL_SIGNALS].revents ? check_children(relay, err) : 0;
}

static void pass_end_on(struct relay *relay)
{
    if (relay->has_passed_end_on || relay->report.length == 0)
        return;
    relay->has_passed_end_on = true;
    mux_reset_undelivered_inbound(&relay->mux);
    relay_tell_supervisor(relay, relay->last_event.data, relay->last_event.length);
    relay_tell_supervisor(relay, relay->report.data, relay->report.length);
}

static int serve(struct relay *relay, struct error *err)
{
    /* A child may have died before we listened for that. */
    if (check_children(relay, err) < 0)
        return -1;
    mux_send(&relay->mux, &(struct mux_frame){FRAME_HELLO, MUX_VERSION});
    while (!relay->is_over && !relay->has_passed_end_on) {
        if (turn(relay, err) < 0)
            return -1;
        if (relay->report.length > 0 && !is_draining(relay) && streams_are_delivered(&relay->mux)) {
            relay_tell_event(relay, &(struct guest_event){GUEST_EVENT_OUTPUT_ENDED});
            pass_end_on(relay);
        }
        if (!relay->has_passed_end_on && clock_now_ms() >= relay->expires_at) {
            const struct sandbox_event expiry = {EVENT_LIMIT, .limit = LIMIT_WALL};
            relay_tell_event(relay, &(struct guest_event){GUEST_EVENT_SANDBOX, expiry});
            break;
        }
    }
    return 0;
}

/* From here on the guest reaches no shared file, no network and none of the task's streams. */
static void cut_off(struct relay *relay)
{
    relay->is_cut_off = true;
    relay->expires_at = NO_DEADLINE;
    if (relay->fuse_server.pid > 0)
        kill(relay->fuse_server.pid, SIGKILL);
    relay->fuse_server.pid = 0;
    mux_deliver_rest(&relay->mux);
    mux_drop_all_but(&relay->mux, STREAM_SYNC);
    if (relay->report.length == 0)
        relay_ask_guest(relay, &(struct guest_request){GUEST_REQUEST_ABANDON});
}

static bool is_last_sync_wanted(struct relay *relay)
{
    if (relay->has_lost_supervisor)
        syncs_keep_only_for_savers(&relay->syncs);
    return relay->has_started && relay->syncs.kept;
}

static int check_last_sync(struct relay *relay, struct error *err)
{
    uint64_t cpu_ms;
    if (syncs_are_overdue(&relay->syncs))
        return error_set(err, "the guest did not hand over the task's files in time");
    if (child_cpu_time(&relay->monitor, &cpu_ms, err) < 0)
        return -1;
    if (!syncs_charge_cpu(&relay->syncs, cpu_ms))
        return error_set(err, "the guest kept computing instead of handing over the task's files");
    return 0;
}

/* Takes the last sync, once the guest has reported that the task is dead. */
static int wind_down(struct relay *relay, struct error *err)
{
    struct syncs *syncs = &relay->syncs;
    uint64_t cpu_ms;
    if (!is_last_sync_wanted(relay))
        return 0;
    cut_off(relay);
    syncs_release(syncs);
    syncs_begin_wait(syncs);
    if (child_cpu_time(&relay->monitor, &cpu_ms, err) < 0)
        return -1;
    syncs_begin_cpu_bound(syncs, cpu_ms);
    while (!syncs->is_finished) {
        if (!is_last_sync_wanted(relay))
            return 0;
        if (check_last_sync(relay, err) < 0)
            return -1;
        if (relay->report.length > 0)
            syncs_fetch_last(syncs);
        if (turn(relay, err) < 0)
            return -1;
    }
    pass_end_on(relay);
    relay_tell_event(relay, &syncs->final);
    return 0;
}

static int read_guest_config(struct relay *relay, struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    if (lseek(relay->guest_config, 0, SEEK_SET) < 0 ||
        fd_read_all(relay->guest_config, GUEST_CONFIG_CAP, &bytes) < 0 ||
        lseek(relay->guest_config, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot read the guest's configuration");
    return guest_config_decode(&relay->arena, bytes.data, bytes.length, &relay->task, err);
}

static int run_fuse_server(const struct relay *relay, int stream, struct error *err)
{
    if (child_keep_descriptors(relay->log.to, &stream, 1, err) < 0)
        return -1;
    return fuse_server_serve(stream, &relay->task, err);
}

static int start_fuse_server(struct relay *relay, struct error *err)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    if (fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0)
        return error_errno(err, "cannot make the stream for the guest's files");
    if (child_fork(&relay->fuse_server, "the file server", err) < 0)
        return -1;
    if (relay->fuse_server.pid == 0)
        child_exit(run_fuse_server(relay, theirs, relay->fuse_server.failure));
    mux_expect(&relay->mux, STREAM_FUSE, STREAM_SOCKET);
    mux_attach(&relay->mux, STREAM_FUSE, fd_take(&ours));
    return 0;
}

/* The terminal's signals are the guest's business. The monitor has started, and inherits nothing.
 */
static int watch_signals(struct relay *relay, struct error *err)
{
    static const int numbers[] = {SIGCHLD, SIGWINCH, SIGPIPE, SIGHUP, SIGTTIN, SIGTTOU};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    if (sigprocmask(SIG_BLOCK, &set, NULL) == 0)
        relay->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return relay->signals < 0 ? error_errno(err, "cannot watch for signals") : 0;
}

static int start(struct relay *relay, const struct monitor *monitor, char *const *arguments,
                 struct error *err)
{
    if (log_open(&relay->log, err) < 0 || read_guest_config(relay, err) < 0)
        return -1;
    syncs_init(&relay->syncs, relay->task.plan, relay->control);
    const struct monitor_start launch = {arguments, &relay->task, relay->log.to};
    struct monitor_process process;
    if (monitor->start(&relay->arena, &launch, &process, err) < 0 ||
        mux_open(&relay->mux, process.mux, err) < 0 ||
        (process.ring >= 0 && ring_open(&relay->mux.ring, RING_HOST, process.ring, err) < 0))
        return -1;
    relay->monitor = (struct relay_child){
        arena_printf(&relay->arena, "the guest's monitor (%s)", process.name), process.pid};
    relay->mux.on_frame = relay_take_frame;
    relay->mux.owner = relay;
    mux_expect(&relay->mux, STREAM_GUEST_CONFIG, STREAM_SENDS);
    if (watch_signals(relay, err) < 0 ||
        (monitor->shares_files && start_fuse_server(relay, err) < 0) ||
        syncs_start(&relay->syncs, &relay->mux, relay->log.to, err) < 0)
        return -1;
    mux_raise_descriptor_limit();
    return streams_connect(&relay->mux, &relay->task, err);
}

static void report_failure(struct relay *relay, struct error *err)
{
    log_explain(&relay->log, err);
    error_classify(err, relay->is_ready ? ERROR_CRASHED : ERROR_BACKEND_UNAVAILABLE);
    const struct sandbox_event event = {relay->is_ready ? EVENT_CRASHED : EVENT_SETUP_FAILED,
                                        .error = *err};
    streams_make_room();
    mux_deliver_rest(&relay->mux);
    mux_reset_undelivered_inbound(&relay->mux);
    relay_tell_event(relay, &(struct guest_event){GUEST_EVENT_SANDBOX, event});
}

/* An unread request would reach the supervisor as a reset, ahead of our last event. */
static void hang_up(int control)
{
    char guest_request;
    shutdown(control, SHUT_RDWR);
    while (recv(control, &guest_request, sizeof guest_request, MSG_DONTWAIT) > 0)
        continue;
}

/* The jail ends with the relay, and takes the monitor with it. */
int relay_task(const struct monitor *monitor, char *const *arguments, int control, int guest_config)
{
    struct relay relay = {.control = control,
                          .guest_config = guest_config,
                          .signals = -1,
                          .mux.fd = -1,
                          .log = {-1, -1},
                          .inbound = INBOUND_NONE,
                          .expires_at = NO_DEADLINE};
    struct error err;
    bool has_failed = start(&relay, monitor, arguments, &err) < 0 || serve(&relay, &err) < 0 ||
                      wind_down(&relay, &err) < 0;
    if (has_failed)
        report_failure(&relay, &err);
    hang_up(control);
    return has_failed ? -1 : 0;
}
