/*
 * The I/O process: moves the mux, and passes requests and events between it and the task process.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/guest/protocol/control.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "programs/agent/agent.h"
#include "programs/agent/egress_listeners.h"
#include "programs/agent/fuse_bridge.h"
#include "programs/agent/inbound.h"
#include "programs/agent/keyboard.h"
#include "programs/agent/pipe_pump.h"
#include "programs/agent/shared_terminal.h"

enum {
    MAX_INPUT_CHECK_MS = 32
};

struct io_proc {
    const struct guest_kernel *kernel;
    struct mux mux;
    struct agent_sockets sockets;
    struct guest_listeners egress_listeners;
    struct inbound_dials dials;
    pid_t task_proc;
    int child_signals;
    int terminal;
    int slave; /* held open, or a task that closed its own would look like one that has gone */
    struct keyboard keyboard;
    struct shared_terminal shared;
    struct winsize size;
    bool has_size;
    bool pumps_pipes;
    struct pipe_pump pumps[STREAM_ERRORS + 1];
    int task_input; /* a copy of the task's end of its stdin */
    uint64_t input_reported;
    uint64_t input_check_ms; /* how long to wait before the next look at it */
    char note[1 + CONTROL_MESSAGE_CAP];
    struct fuse_bridge fuse;
};

static int welcome_task_proc(struct io_proc *io_proc, const struct mux_frame *resume_info,
                             struct error *err)
{
    struct welcome welcome = {.merges_output = resume_info->number != 0};
    memcpy(&welcome.resume_info, resume_info->payload, sizeof welcome.resume_info);
    if (fd_write_all(io_proc->sockets.guest_config, &welcome, sizeof welcome) < 0)
        return error_errno(err, "cannot reach the task process");
    mux_attach(&io_proc->mux, STREAM_GUEST_CONFIG, fd_take(&io_proc->sockets.guest_config));
    mux_attach(&io_proc->mux, STREAM_FUSE, fd_take(&io_proc->sockets.fuse));
    mux_attach(&io_proc->mux, STREAM_SYNC, fd_take(&io_proc->sockets.sync));
    return 0;
}

/* Only a flood of signals fills the queue, and those may be dropped. */
static void pass_guest_request(const struct io_proc *io_proc, const void *bytes, size_t length)
{
    send(io_proc->sockets.notes, bytes, length, MSG_DONTWAIT);
}

static void signal_foreground(const struct io_proc *io_proc, int signal)
{
    AUTO_BUFFER struct buffer bytes = {0};
    if (signal == 0)
        return;
    guest_request_encode(&(struct guest_request){GUEST_REQUEST_SIGNAL, SIGNAL_FOREGROUND, signal},
                         &bytes);
    pass_guest_request(io_proc, bytes.data, bytes.length);
}

static void apply_size(const struct io_proc *io_proc)
{
    struct winsize old;
    int terminal = io_proc->shared.slave >= 0 ? io_proc->shared.master : io_proc->terminal;
    if (!io_proc->has_size || ioctl(terminal, TIOCGWINSZ, &old) < 0 ||
        memcmp(&old, &io_proc->size, sizeof old) == 0)
        return;
    if (ioctl(terminal, TIOCSWINSZ, &io_proc->size) == 0 && io_proc->kernel->mute_terminals)
        signal_foreground(io_proc, SIGWINCH);
}

/* The task process may be waiting for the share, which a relay that abandons the task has cut off.
 */
static int take_guest_request(const struct io_proc *io_proc, const struct mux_frame *frame,
                              struct error *err)
{
    struct guest_request guest_request;
    if (guest_request_decode(frame->payload, frame->length, &guest_request, err) < 0)
        return -1;
    pass_guest_request(io_proc, frame->payload, frame->length);
    if (guest_request.kind == GUEST_REQUEST_ABANDON && io_proc->kernel->abandon)
        io_proc->kernel->abandon();
    return 0;
}

static int on_frame(void *owner, const struct mux_frame *frame, struct error *err)
{
    struct io_proc *io_proc = owner;
    switch (frame->type) {
    case FRAME_HELLO:
        mux_send(&io_proc->mux, &(struct mux_frame){FRAME_HELLO, MUX_VERSION});
        return 0;
    case FRAME_RESUME_INFO:
        return welcome_task_proc(io_proc, frame, err);
    case FRAME_MESSAGE:
        return take_guest_request(io_proc, frame, err);
    case FRAME_RESIZE:
        memcpy(&io_proc->size, frame->payload, sizeof io_proc->size);
        io_proc->has_size = true;
        apply_size(io_proc);
        return 0;
    case FRAME_CONNECT:
        inbound_dial(&io_proc->dials, io_proc->egress_listeners.loopback, &io_proc->mux, frame);
        return 0;
    case FRAME_DATAGRAM:
        egress_listeners_answer(&io_proc->egress_listeners, frame);
        return 0;
    default:
        return error_set(err, "an unexpected '%s' frame", frame_name(frame->type));
    }
}

static void attach_terminal(struct io_proc *io_proc, int master)
{
    io_proc->terminal = master;
    io_proc->slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    apply_size(io_proc);
    mux_attach(&io_proc->mux, STREAM_INPUT,
               io_proc->kernel->mute_terminals ? keyboard_open(&io_proc->keyboard)
                                               : fcntl(master, F_DUPFD_CLOEXEC, 0));
    mux_attach(&io_proc->mux, STREAM_OUTPUT, fcntl(master, F_DUPFD_CLOEXEC, 0));
}

/* Closes the terminal, which hangs the task up, once neither direction is in use. */
static void let_go_of_terminal(struct io_proc *io_proc)
{
    if (io_proc->terminal >= 0 && mux_stream_state(&io_proc->mux, STREAM_INPUT) == STREAM_CLOSED &&
        mux_stream_state(&io_proc->mux, STREAM_OUTPUT) == STREAM_CLOSED)
        fd_close(&io_proc->terminal);
}

static int attach_pipe(struct io_proc *io_proc, enum stream_number number, int fd,
                       struct error *err)
{
    if (io_proc->pumps_pipes &&
        (fd = pipe_pump_start(&io_proc->pumps[number], fd, number == STREAM_INPUT)) < 0)
        return error_errno(err, "cannot connect the task's streams");
    mux_attach(&io_proc->mux, number, fd);
    return 0;
}

static void end_when_dry(struct io_proc *io_proc, enum stream_number number)
{
    if (io_proc->pumps[number].is_started)
        pipe_pump_end_when_dry(&io_proc->pumps[number]);
    else
        mux_end_when_dry(&io_proc->mux, number);
}

/* With a pump, only once the task is dead. Returns -1 if it has a terminal. */
static int64_t count_input_read(struct io_proc *io_proc)
{
    int unread;
    if (io_proc->pumps[STREAM_INPUT].is_started)
        return MAX(pipe_pump_count_read(&io_proc->pumps[STREAM_INPUT], io_proc->task_input), 0);
    if (ioctl(io_proc->task_input, FIONREAD, &unread) < 0)
        return -1;
    return MAX((int64_t)io_proc->mux.delivered[STREAM_INPUT] - unread, 0);
}

/* Only we know how much of its input the task took, so that is added to the report here. */
static void send_last_guest_event(struct io_proc *io_proc, const struct mux_frame *given)
{
    struct guest_event guest_event;
    struct error err;
    AUTO_BUFFER struct buffer bytes = {0};
    end_when_dry(io_proc, STREAM_OUTPUT);
    end_when_dry(io_proc, STREAM_ERRORS);
    shared_terminal_end(&io_proc->shared, &io_proc->mux);
    int64_t input_read = count_input_read(io_proc);
    struct mux_frame last = {FRAME_LAST_MESSAGE, 0, given->payload, given->length};
    if (input_read >= 0 &&
        guest_event_decode(given->payload, given->length, &guest_event, &err) == 0 &&
        guest_event.kind == GUEST_EVENT_REPORT) {
        guest_event.report.counts_input = true;
        guest_event.report.input_read = input_read;
        guest_event_encode(&guest_event, &bytes);
        json_decref(guest_event.report.denials);
        last = (struct mux_frame){FRAME_LAST_MESSAGE, 0, bytes.data, bytes.length};
    }
    mux_send(&io_proc->mux, &last);
}

static int take_note(struct io_proc *io_proc, struct error *err)
{
    int fds[MAX_PASSED_FDS];
    ssize_t got =
        receive_with_fds(io_proc->sockets.notes, io_proc->note, sizeof io_proc->note, fds);
    if (got == 0)
        fd_close(&io_proc->sockets.notes);
    if (got <= 0)
        return 0;
    enum note_kind kind = (enum note_kind)io_proc->note[0];
    struct mux_frame guest_event = {FRAME_MESSAGE, 0, io_proc->note + 1, (size_t)got - 1};
    switch (kind) {
    case NOTE_INPUT:
        io_proc->task_input = fds[1];
        __attribute__((fallthrough));
    case NOTE_OUTPUT:
    case NOTE_ERRORS:
        return attach_pipe(io_proc, (enum stream_number)kind, fds[0], err);
    case NOTE_PUMP_PIPES:
        io_proc->pumps_pipes = true;
        break;
    case NOTE_TERMINAL:
        attach_terminal(io_proc, fds[0]);
        break;
    case NOTE_SHARED_TERMINAL:
        if (shared_terminal_open(&io_proc->shared, fds[0], &io_proc->mux) < 0)
            return error_errno(err, "cannot connect the task's terminal");
        apply_size(io_proc);
        break;
    case NOTE_FUSE:
        fuse_bridge_open(&io_proc->fuse, fds[0], fds[1]);
        break;
    case NOTE_LAST_GUEST_EVENT:
        send_last_guest_event(io_proc, &guest_event);
        break;
    case NOTE_FAILURE:
        guest_event.type = FRAME_FAILURE;
        mux_send(&io_proc->mux, &guest_event);
        break;
    case NOTE_GUEST_EVENT:
        mux_send(&io_proc->mux, &guest_event);
        /* The supervisor drops other events while it waits for an answer. */
        io_proc->input_reported = 0;
    }
    return 0;
}

/* As pid 1, we inherit every orphan. */
static int reap(const struct io_proc *io_proc, struct error *err)
{
    struct signalfd_siginfo pending;
    while (read(io_proc->child_signals, &pending, sizeof pending) > 0)
        continue;
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
        if (child == io_proc->task_proc && WIFSIGNALED(status))
            return error_set(err, "its task process was killed by signal %d", WTERMSIG(status));
        if (child == io_proc->task_proc)
            return error_set(err, "its task process exited with status %d", WEXITSTATUS(status));
    }
    return 0;
}

/* A pump can tell only whether the task has read everything. */
static uint64_t count_input_read_so_far(struct io_proc *io_proc)
{
    const struct pipe_pump *pump = &io_proc->pumps[STREAM_INPUT];
    uint64_t delivered = io_proc->mux.delivered[STREAM_INPUT];
    if (pump->is_started)
        return pipe_pump_was_read_up_to(pump, io_proc->task_input, delivered) ? delivered : 0;
    int64_t count = count_input_read(io_proc);
    return count < 0 ? 0 : (uint64_t)count;
}

/*
 * The supervisor offers more of a pipe only once the task has read the last part, and if the guest
 * is lost, it leaves the next reader all that was not reported. Nothing signals a read from a pipe
 * in every guest kernel, so this returns when to look again.
 */
static uint64_t report_input_read(struct io_proc *io_proc)
{
    uint64_t delivered = io_proc->mux.delivered[STREAM_INPUT];
    if (delivered > GUEST_REPORTS_READS_UP_TO || delivered == io_proc->input_reported ||
        io_proc->task_input < 0)
        return NO_DEADLINE;
    uint64_t count = count_input_read_so_far(io_proc);
    if (count > io_proc->input_reported) {
        AUTO_BUFFER struct buffer bytes = {0};
        const struct sandbox_event event = {EVENT_INPUT_READ, .input_read = (int64_t)count};
        guest_event_encode(&(struct guest_event){GUEST_EVENT_SANDBOX, event}, &bytes);
        mux_send(&io_proc->mux, &(struct mux_frame){FRAME_MESSAGE, 0, bytes.data, bytes.length});
        io_proc->input_reported = count;
    }
    if (count == delivered) {
        io_proc->input_check_ms = 0;
        return NO_DEADLINE;
    }
    io_proc->input_check_ms = MIN(io_proc->input_check_ms + 1, MAX_INPUT_CHECK_MS);
    return clock_now_ms() + io_proc->input_check_ms;
}

/* A request goes out, and a reply comes in, in one turn: another poll would be a dear step. */
static int move_mux(struct io_proc *io_proc, const struct pollfd fuse[FUSE_BRIDGE_POLLS],
                    struct error *err)
{
    struct mux *mux = &io_proc->mux;
    uint64_t replied = mux->delivered[STREAM_FUSE];
    if (fuse[0].revents) {
        fuse_bridge_carry_requests(&io_proc->fuse);
        mux_note_readable(mux, STREAM_FUSE);
    }
    if (mux_move(mux, err) < 0)
        return -1;
    if (fuse[1].revents || mux->delivered[STREAM_FUSE] != replied)
        fuse_bridge_carry_replies(&io_proc->fuse);
    return 0;
}

static int turn(struct io_proc *io_proc, struct error *err)
{
    uint64_t wake_by = report_input_read(io_proc);
    bool has_room = mux_flush(&io_proc->mux);
    struct pollfd others[4 + SHARED_TERMINAL_POLLS + FUSE_BRIDGE_POLLS + MAX_PENDING_CONNECTS] = {
        {has_room ? io_proc->egress_listeners.events : -1, POLLIN},
        {has_room ? io_proc->sockets.notes : -1, POLLIN},
        {io_proc->child_signals, POLLIN},
        keyboard_wants(&io_proc->keyboard, io_proc->terminal)};
    struct pollfd *shared = others + 4, *fuse = shared + SHARED_TERMINAL_POLLS;
    struct pollfd *dials = fuse + FUSE_BRIDGE_POLLS;
    uint64_t terminal_due = shared_terminal_want(&io_proc->shared, &io_proc->mux, shared);
    fuse_bridge_want(&io_proc->fuse, fuse);
    size_t count = (size_t)(dials - others) + inbound_want(&io_proc->dials, dials);
    if (mux_wait(&io_proc->mux, others, count, MIN(wake_by, terminal_due), err) < 0)
        return -1;
    /* Before the streams, so that echo is off by the time that a prompt on stderr shows. */
    shared_terminal_move(&io_proc->shared, shared, &io_proc->mux);
    inbound_advance(&io_proc->dials, dials, &io_proc->mux);
    if ((others[0].revents &&
         egress_listeners_move(&io_proc->egress_listeners, &io_proc->mux, err) < 0) ||
        move_mux(io_proc, fuse, err) < 0)
        return -1;
    if (others[1].revents && take_note(io_proc, err) < 0)
        return -1;
    if (others[3].revents)
        signal_foreground(io_proc, keyboard_move(&io_proc->keyboard, io_proc->terminal));
    let_go_of_terminal(io_proc);
    return others[2].revents ? reap(io_proc, err) : 0;
}

static int serve(struct io_proc *io_proc, struct error *err)
{
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    io_proc->child_signals = signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK);
    if (io_proc->child_signals < 0)
        return error_errno(err, "cannot watch its children");
    if (egress_listeners_open(&io_proc->egress_listeners, io_proc->sockets.egress_listeners, err) <
        0)
        return -1;
    mux_raise_descriptor_limit();
    mux_expect(&io_proc->mux, STREAM_INPUT, STREAM_RECEIVES);
    mux_expect(&io_proc->mux, STREAM_OUTPUT, STREAM_SENDS);
    mux_expect(&io_proc->mux, STREAM_ERRORS, STREAM_SENDS);
    mux_expect(&io_proc->mux, STREAM_TERMINAL, STREAM_SENDS);
    mux_expect(&io_proc->mux, STREAM_GUEST_CONFIG, STREAM_RECEIVES);
    mux_expect(&io_proc->mux, STREAM_FUSE, STREAM_SOCKET);
    mux_expect(&io_proc->mux, STREAM_SYNC, STREAM_SOCKET);
    while (turn(io_proc, err) == 0)
        continue;
    return io_proc->mux.is_closed ? 0 : -1;
}

/*
 * If pid 1 exits the kernel panics, which would hide the reason. So wait for the relay to end us.
 */
static void give_up(struct mux *mux, const struct error *reason)
{
    struct error ignored;
    mux_send(mux, &(struct mux_frame){FRAME_FAILURE, 0, reason->message, strlen(reason->message)});
    while (!mux->is_closed) {
        mux_flush(mux);
        if (mux_wait(mux, NULL, 0, NO_DEADLINE, &ignored) < 0)
            return;
        mux_move(mux, &ignored);
    }
}

int io_proc_run(const struct guest_kernel *kernel, struct guest_channel channel, pid_t task_proc,
                const struct agent_sockets *sockets, struct error *err)
{
    /* The pumps' threads use it until the process exits. */
    static struct io_proc state;
    struct io_proc *io_proc = &state;
    io_proc->sockets = *sockets;
    io_proc->kernel = kernel;
    io_proc->task_proc = task_proc;
    io_proc->keyboard.keys = io_proc->terminal = io_proc->task_input = -1;
    io_proc->shared = SHARED_TERMINAL_NONE;
    io_proc->fuse.device = io_proc->fuse.replies.stream = -1;
    if (mux_open(&io_proc->mux, channel.mux, err) < 0 ||
        (channel.ring >= 0 && ring_open(&io_proc->mux.ring, RING_GUEST, channel.ring, err) < 0))
        return -1;
    io_proc->mux.on_frame = on_frame;
    io_proc->mux.owner = io_proc;
    int result = serve(io_proc, err);
    if (result < 0)
        give_up(&io_proc->mux, err);
    fuse_bridge_close(&io_proc->fuse);
    mux_close(&io_proc->mux);
    return result;
}
