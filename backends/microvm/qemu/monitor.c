/* QEMU, as the relay drives it: boot, save and restore. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/microvm/qemu/launch.h"
#include "backends/microvm/qemu/qmp.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    /* A machine's state is about 150 KiB. */
    MAX_STATE_SIZE = 64 * 1024 * 1024
};

static int boot(struct qmp *qmp, struct error *err)
{
    if (qmp_call(qmp, "cont", "{}", -1, err) < 0)
        return -1;
    /* QEMU stops a machine, and waits, where KVM meets an error. */
    AUTO_JSON *opened = qmp_await(qmp, "VSERPORT_CHANGE", "STOP", err);
    return opened ? 0 : -1;
}

/*
 * Returns our end of the socket that the state passes through. QEMU 11 takes no file as `fd:`, and
 * those before 8.2 have no `file:`, but all take a socket. The memory stays in its own file, so the
 * state is only that of the processor and devices.
 */
static int start_migration(struct qmp *qmp, const char *command, struct error *err)
{
    AUTO_FD int ours = -1;
    AUTO_FD int theirs = -1;
    if (fd_socket_pair(SOCK_STREAM, &ours, &theirs) < 0)
        return error_errno(err, "cannot make a socket for the machine's state");
    if (qmp_call(qmp, "migrate-set-capabilities",
                 "{\"capabilities\": [{\"capability\": \"x-ignore-shared\", \"state\": true},"
                 " {\"capability\": \"events\", \"state\": true}]}",
                 -1, err) < 0 ||
        qmp_call(qmp, "getfd", "{\"fdname\": \"state\"}", theirs, err) < 0 ||
        qmp_call(qmp, command, "{\"uri\": \"fd:state\"}", -1, err) < 0)
        return -1;
    return fd_take(&ours);
}

static int await_migration(struct qmp *qmp, struct error *err)
{
    for (;;) {
        AUTO_JSON *progress = qmp_await(qmp, "MIGRATION", NULL, err);
        const char *status = json_get_string(progress, "status");
        if (!progress)
            return -1;
        if (text_equal(status, "completed"))
            return 0;
        if (text_equal(status, "failed"))
            return error_set(err, "QEMU gave up");
    }
}

static int await_socket(const struct qmp *qmp, int socket, short events, struct error *err)
{
    if (fd_wait(socket, events, qmp->deadline_ms) > 0)
        return 0;
    errno = ETIMEDOUT;
    return error_errno(err, "QEMU does not move the machine's state");
}

static int save(struct qmp *qmp, int state, struct error *err)
{
    if (qmp_call(qmp, "stop", "{}", -1, err) < 0)
        return -1;
    AUTO_FD int socket = start_migration(qmp, "migrate", err);
    char bytes[64 * 1024];
    for (size_t total = 0; socket >= 0 && await_socket(qmp, socket, POLLIN, err) == 0;) {
        ssize_t got = read(socket, bytes, sizeof bytes);
        if (got == 0)
            return await_migration(qmp, err);
        if (got < 0 || fd_write_all(state, bytes, (size_t)got) < 0)
            return error_errno(err, "cannot store the machine's state");
        if ((total += (size_t)got) > MAX_STATE_SIZE)
            return error_set(err, "its state is larger than the cap of %d bytes", MAX_STATE_SIZE);
    }
    return -1;
}

static int restore(struct qmp *qmp, int state, struct error *err)
{
    AUTO_BUFFER struct buffer saved = {0};
    if (fd_read_named(state, MACHINE_SAVED_STATE, MAX_STATE_SIZE, &saved, err) < 0)
        return -1;
    AUTO_FD int socket = start_migration(qmp, "migrate-incoming", err);
    if (socket < 0)
        return -1;
    for (size_t done = 0; done < saved.length;) {
        if (await_socket(qmp, socket, POLLOUT, err) < 0)
            return -1;
        ssize_t sent =
            send(socket, saved.data + done, saved.length - done, MSG_DONTWAIT | MSG_NOSIGNAL);
        /* If QEMU has stopped reading, its next event says whether it had enough. */
        if (sent < 0 && errno != EAGAIN)
            break;
        done += sent < 0 ? 0 : (size_t)sent;
    }
    fd_close(&socket);
    return await_migration(qmp, err) < 0 ? -1 : qmp_call(qmp, "cont", "{}", -1, err);
}

static void stop(pid_t qemu)
{
    kill(qemu, SIGKILL);
    waitpid(qemu, NULL, 0);
}

static int explain(const struct machine *machine, struct error *err)
{
    bool boots = machine->initrd >= 0;
    if (err->errnum == ETIMEDOUT)
        return error_set(err, "the guest %s within %u s",
                         boots ? "did not boot" : "was not restored", machine->timeout_s);
    return error_context(err, boots ? "the guest did not boot"
                                    : "cannot restore the snapshot (try 'sealcell guest rm "
                                      "--snapshots')");
}

static int open_snapshot(struct machine *machine, struct error *err)
{
    machine->memory = open(MACHINE_SAVED_MEMORY, O_RDONLY | O_CLOEXEC);
    machine->state = machine->memory < 0 ? -1 : open(MACHINE_SAVED_STATE, O_RDONLY | O_CLOEXEC);
    return machine->state < 0 ? error_errno(err, "cannot open the snapshot") : 0;
}

/* Returns only once the guest is listening: a resume_info that waited would set its clock late. */
static pid_t bring_up(struct arena *arena, const struct monitor_start *start,
                      struct machine *machine, struct qmp *qmp, struct error *err)
{
    AUTO_FD int theirs = -1;
    if (machine_from_words(start->arguments, machine, err) < 0)
        return -1;
    if (machine->initrd < 0 && open_snapshot(machine, err) < 0)
        return -1;
    if (fd_socket_pair(SOCK_STREAM, &qmp->socket, &theirs) < 0)
        return error_errno(err, "cannot make a socket for QEMU");
    qmp->events = json_array();
    qmp->deadline_ms = clock_now_ms() + (uint64_t)machine->timeout_s * 1000;
    pid_t qemu = qemu_launch(arena, machine, start, theirs, err);
    fd_close(&theirs);
    if (qemu < 0)
        return -1;
    if (qmp_call(qmp, "qmp_capabilities", "{}", -1, err) == 0 &&
        (machine->initrd >= 0 ? boot(qmp, err) : restore(qmp, machine->state, err)) == 0)
        return qemu;
    stop(qemu);
    return explain(machine, err);
}

static pid_t start_guest(struct arena *arena, const struct monitor_start *start, struct error *err)
{
    AUTO_QMP struct qmp qmp = {.socket = -1};
    struct machine machine = {.initrd = -1, .memory = -1, .state = -1};
    pid_t qemu = bring_up(arena, start, &machine, &qmp, err);
    fd_close(&machine.initrd);
    fd_close(&machine.memory);
    fd_close(&machine.state);
    return qemu;
}

static int run_monitor_job(struct arena *arena, const struct monitor_start *start,
                           struct error *err)
{
    AUTO_QMP struct qmp qmp = {.socket = -1};
    struct machine machine;
    pid_t qemu = bring_up(arena, start, &machine, &qmp, err);
    if (qemu < 0)
        return -1;
    qmp.deadline_ms = clock_now_ms() + (uint64_t)machine.timeout_s * 1000;
    bool failed = machine.state >= 0 && save(&qmp, machine.state, err) < 0;
    stop(qemu);
    return failed ? error_context(err, "cannot save the guest") : 0;
}

const struct monitor qemu_monitor = {
    .name = "qemu",
    .shares_files = true,
    .start = start_guest,
    .run_monitor_job = run_monitor_job,
};
