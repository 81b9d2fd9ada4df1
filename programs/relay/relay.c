#include "programs/relay/relay.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/param.h>
#include <sys/random.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "backends/guest/protocol/control.h"
#include "backends/guest/protocol/guest_config.h"
#include "backends/guest/protocol/resume_info.h"
#include "backends/microvm/fuse/server.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "base/text.h"
#include "programs/relay/child.h"
#include "programs/relay/egress.h"
#include "programs/relay/inbound.h"
#include "programs/relay/log.h"
#include "programs/relay/streams.h"
#include "programs/relay/syncs.h"

/* A dying monitor closes the mux shortly before its exit status and final output are available. */
enum {
    LAST_WORDS_MS = 500
};

/* Past wall time and grace. The supervisor, and the init in the guest, should have acted by then.
 */
enum {
    EXPIRY_MS = 10000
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

struct relay {
    struct arena arena;
    struct sandbox_spec task;
    int control, guest_config, signals;
    struct relay_child monitor, fuse_server;
    struct log log;
    struct mux mux;
    struct queries queries;
    struct inbound inbound;
    struct syncs syncs;
    uint64_t expires_at;
    uint64_t drains_until; /* set once the task is dead, while its last replies are delivered */
    struct buffer last_event, report; /* held until the output has been delivered */
    bool has_hello, is_ready, has_started, is_collecting, is_over;
    bool has_passed_end_on, has_lost_supervisor, is_cut_off;
    bool agent_gave_up;
};

/* This may block: the supervisor always comes back to read, and a guest that floods must wait. */
static void tell_supervisor(const struct relay *relay, const void *bytes, size_t length)
{
    while (length > 0 && send(relay->control, bytes, length, MSG_NOSIGNAL) < 0 && errno == EAGAIN)
        fd_wait(relay->control, POLLOUT, NO_DEADLINE);
}

static void tell_event(const struct relay *relay, const struct guest_event *guest_event)
{
    AUTO_BUFFER struct buffer bytes = {0};
    guest_event_encode(guest_event, &bytes);
    tell_supervisor(relay, bytes.data, bytes.length);
}

/* Only now that the agent has answered, so that the time is fresh however long the boot took. */
static int answer_hello(struct relay *relay, uint32_t version, struct error *err)
{
    if (version != MUX_VERSION)
        return error_set(err, "version %u of the protocol, where this sealcell speaks %d", version,
                         MUX_VERSION);
    struct resume_info resume_info;
    struct timespec now;
    if (getentropy(resume_info.entropy, sizeof resume_info.entropy) < 0 ||
        clock_gettime(CLOCK_REALTIME, &now) < 0)
        return error_errno(err, "cannot greet it");
    resume_info.seconds = now.tv_sec;
    resume_info.nanoseconds = now.tv_nsec;
    mux_send(&relay->mux, &(struct mux_frame){FRAME_RESUME_INFO, streams_are_merged(&relay->task),
                                              &resume_info, sizeof resume_info});
    mux_attach(&relay->mux, STREAM_GUEST_CONFIG, fd_take(&relay->guest_config));
    syncs_copy_in(&relay->syncs);
    relay->has_hello = true;
    return 0;
}

static int take_guest_event(struct relay *relay, const struct mux_frame *frame, struct error *err)
{
    struct guest_event guest_event = {0};
    if (guest_event_decode(frame->payload, frame->length, &guest_event, err) < 0)
        return -1;
    json_decref(guest_event.processes);
    json_decref(guest_event.report.denials);
    if (guest_event.kind == GUEST_EVENT_SYNCED ||
        (guest_event.kind == GUEST_EVENT_SYNCING && relay->has_started))
        return error_set(err, "news of a sync, which only the host can give");
    /* The supervisor takes a report to mean that the guest has been cut off. */
    if (frame->type == FRAME_MESSAGE && guest_event.kind == GUEST_EVENT_REPORT)
        return error_set(err, "a report that does not end the task");
    if (frame->type == FRAME_MESSAGE) {
        relay->is_ready |= guest_event.kind == GUEST_EVENT_READY;
        bool waits_for_sync = guest_event.kind == GUEST_EVENT_WRITTEN_BACK &&
                              !guest_event.has_failed &&
                              syncs_write_back(&relay->syncs, guest_event.serial);
        if (!waits_for_sync && !relay->is_cut_off)
            tell_supervisor(relay, frame->payload, frame->length);
        return 0;
    }
    struct buffer *held =
        guest_event.kind == GUEST_EVENT_REPORT ? &relay->report : &relay->last_event;
    if (held->length > 0)
        return error_set(err, "the task was ended twice");
    buffer_append(held, frame->payload, frame->length);
    streams_make_room();
    relay->drains_until = clock_now_ms() + LOOPBACK_DRAIN_MS;
    return 0;
}

static int take_failure(struct relay *relay, const struct mux_frame *frame, struct error *err)
{
    AUTO_BUFFER struct buffer reason = {0};
    text_append_printable(&reason, frame->payload, frame->length);
    relay->agent_gave_up = true;
    return error_set(err, "the guest's agent failed: %s", buffer_text(&reason));
}

static int on_frame(void *owner, const struct mux_frame *frame, struct error *err)
{
    struct relay *relay = owner;
    const struct plan_network *network = &relay->task.plan->network;
    bool has_network = relay->has_hello && network->is_on;
    if (frame->type == FRAME_FAILURE)
        return take_failure(relay, frame, err);
    if (frame->type == FRAME_HELLO && !relay->has_hello)
        return answer_hello(relay, frame->number, err);
    if ((frame->type == FRAME_MESSAGE || frame->type == FRAME_LAST_MESSAGE) && relay->has_hello)
        return take_guest_event(relay, frame, err);
    if (relay->is_cut_off) {
        /* The connection is never made, but its number is used up. */
        if ((frame->type == FRAME_OPEN || frame->type == FRAME_CONNECTED) &&
            frame->number == relay->mux.next_connection)
            relay->mux.next_connection++;
        return 0;
    }
    if (frame->type == FRAME_CONNECTED)
        return inbound_take_answer(&relay->inbound, &relay->mux, frame, err);
    if (frame->type == FRAME_OPEN && has_network)
        return egress_connect(&relay->mux, network, frame, err);
    if (frame->type != FRAME_DATAGRAM || !has_network)
        return error_set(err, "an unexpected '%s' frame", frame_name(frame->type));
    egress_ask(&relay->queries, &relay->mux, frame);
    return 0;
}

static void send_guest_request(struct relay *relay, const struct guest_request *guest_request)
{
    AUTO_BUFFER struct buffer bytes = {0};
    guest_request_encode(guest_request, &bytes);
    mux_send(&relay->mux, &(struct mux_frame){FRAME_MESSAGE, 0, bytes.data, bytes.length});
}

static int start_task(struct relay *relay, int loopback, struct error *err)
{
    const struct limit *limits = relay->task.plan->limits;
    relay->has_started = true;
    relay->inbound.channel = loopback;
    syncs_note_start(&relay->syncs);
    if (limits[LIMIT_WALL].set && relay->task.plan->guest_disk.exists)
        relay->expires_at =
            clock_now_ms() + limits[LIMIT_WALL].value + limits[LIMIT_GRACE].value + EXPIRY_MS;
    streams_pass_size(&relay->mux, &relay->task);
    return streams_start_input(&relay->mux, err);
}

/* Does the relay's part of a request. `fd` came with it, or is -1. */
static int follow_request(struct relay *relay, const struct guest_request *guest_request, int fd,
                          struct error *err)
{
    switch (guest_request->kind) {
    case GUEST_REQUEST_START:
        return start_task(relay, fd, err);
    case GUEST_REQUEST_COPY_IN:
        syncs_copy_in(&relay->syncs);
        break;
    case GUEST_REQUEST_KEEP:
        if (guest_request->folder == OWN_WORKSPACE)
            syncs_select(&relay->syncs, &guest_request->selection);
        syncs_keep(&relay->syncs, guest_request->folder, fd);
        break;
    case GUEST_REQUEST_WRITE_BACK:
        syncs_hold(&relay->syncs, guest_request->serial);
        break;
    case GUEST_REQUEST_THAW:
        syncs_release(&relay->syncs);
        break;
    case GUEST_REQUEST_ABANDON:
        relay->is_over = true;
        break;
    case GUEST_REQUEST_COLLECT:
        relay->is_collecting = true;
        /* A guest that is still booting has nothing to report. */
        relay->is_over |= !relay->has_hello;
        break;
    default:
        break;
    }
    return 0;
}

/* Returns 1 if more may be waiting. Once the task is to end, only a KEEP still matters. */
static int take_guest_request(struct relay *relay, bool is_ending, struct error *err)
{
    char bytes[CONTROL_MESSAGE_CAP];
    struct guest_request guest_request;
    int fds[MAX_PASSED_FDS];
    ssize_t got = receive_with_fds(relay->control, bytes, sizeof bytes, fds);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got < 0 && errno == ECONNRESET)
        return 1;
    if (got <= 0) {
        relay->is_over = relay->has_lost_supervisor = true;
        return 0;
    }
    if (guest_request_decode(bytes, (size_t)got, &guest_request, err) < 0)
        return -1;
    if (is_ending && guest_request.kind != GUEST_REQUEST_KEEP)
        return 1;
    if (guest_request.kind != GUEST_REQUEST_KEEP && guest_request.kind != GUEST_REQUEST_ABANDON)
        send_guest_request(relay, &guest_request);
    return follow_request(relay, &guest_request, fds[0], err) < 0 ? -1 : 1;
}

static int take_last_requests(struct relay *relay, struct error *err)
{
    int more;
    while ((more = take_guest_request(relay, true, err)) > 0)
        continue;
    return more;
}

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

static int turn(struct relay *relay, struct error *err)
{
    mux_flush(&relay->mux);
    struct pollfd others[POLL_QUERIES + MAX_OPEN_QUERIES] = {
        [POLL_CONTROL] = {relay->has_lost_supervisor ? -1 : relay->control, POLLIN},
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
        return take_last_requests(relay, err);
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
    /* After the streams, so that connections are cut before the task is told to end. */
    if (others[POLL_CONTROL].revents && take_guest_request(relay, relay->is_cut_off, err) < 0)
        return -1;
    return others[POLL_SIGNALS].revents ? check_children(relay, err) : 0;
}

static void pass_end_on(struct relay *relay)
{
    if (relay->has_passed_end_on || relay->report.length == 0)
        return;
    relay->has_passed_end_on = true;
    mux_reset_undelivered_inbound(&relay->mux);
    tell_supervisor(relay, relay->last_event.data, relay->last_event.length);
    tell_supervisor(relay, relay->report.data, relay->report.length);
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
        if (relay->report.length > 0 && !is_draining(relay) &&
            streams_are_delivered(&relay->mux, relay->is_collecting))
            pass_end_on(relay);
        if (!relay->has_passed_end_on && clock_now_ms() >= relay->expires_at) {
            const struct sandbox_event expiry = {EVENT_LIMIT, .limit = LIMIT_WALL};
            tell_event(relay, &(struct guest_event){GUEST_EVENT_SANDBOX, expiry});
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
        send_guest_request(relay, &(struct guest_request){GUEST_REQUEST_ABANDON});
}

static bool is_last_sync_wanted(struct relay *relay)
{
    if (relay->has_lost_supervisor)
        syncs_keep_only_for_savers(&relay->syncs);
    return relay->has_started && relay->syncs.kept;
}

/* Takes the last sync, once the guest has reported that the task is dead. */
static int wind_down(struct relay *relay, struct error *err)
{
    struct syncs *syncs = &relay->syncs;
    if (!is_last_sync_wanted(relay))
        return 0;
    cut_off(relay);
    syncs_release(syncs);
    syncs_begin_wait(syncs);
    while (!syncs->is_finished) {
        if (!is_last_sync_wanted(relay))
            return 0;
        if (syncs_are_overdue(syncs))
            return error_set(err, "the guest did not hand over the task's files in time");
        if (relay->report.length > 0)
            syncs_fetch_last(syncs);
        if (turn(relay, err) < 0)
            return -1;
    }
    pass_end_on(relay);
    tell_event(relay, &syncs->final);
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
    relay->mux.on_frame = on_frame;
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
    tell_event(relay, &(struct guest_event){GUEST_EVENT_SANDBOX, event});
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
