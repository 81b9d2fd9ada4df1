/* QEMU as a machine's monitor. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/guest/mux/ring.h"
#include "backends/microvm/channel.h"
#include "backends/microvm/monitors.h"
#include "backends/microvm/qemu/launch.h"
#include "backends/microvm/qemu/qmp.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    /* A machine's state is about 150 KiB. */
    MAX_STATE_SIZE = 64 * 1024 * 1024
};

static int boot(struct machine_run *run, struct error *err)
{
    struct qmp *qmp = run->control;
    if (qmp_call(qmp, "qmp_capabilities", "{}", -1, err) < 0 ||
        qmp_call(qmp, "cont", "{}", -1, err) < 0)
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

static int save(struct machine_run *run, struct error *err)
{
    struct qmp *qmp = run->control;
    qmp->deadline_ms = run->deadline_ms;
    if (qmp_call(qmp, "stop", "{}", -1, err) < 0)
        return -1;
    AUTO_FD int socket = start_migration(qmp, "migrate", err);
    char bytes[64 * 1024];
    for (size_t total = 0; socket >= 0 && await_socket(qmp, socket, POLLIN, err) == 0;) {
        ssize_t got = read(socket, bytes, sizeof bytes);
        if (got == 0)
            return await_migration(qmp, err);
        if (got < 0 || fd_write_all(run->machine.state, bytes, (size_t)got) < 0)
            return error_errno(err, "cannot store the machine's state");
        if ((total += (size_t)got) > MAX_STATE_SIZE)
            return error_set(err, "its state is larger than the cap of %d bytes", MAX_STATE_SIZE);
    }
    return -1;
}

static int restore(struct machine_run *run, struct error *err)
{
    struct qmp *qmp = run->control;
    AUTO_BUFFER struct buffer saved = {0};
    if (fd_read_named(run->machine.state, MACHINE_SAVED_STATE, MAX_STATE_SIZE, &saved, err) < 0 ||
        qmp_call(qmp, "qmp_capabilities", "{}", -1, err) < 0)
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

static int open_snapshot(struct machine *machine, struct error *err)
{
    machine->memory = open(MACHINE_SAVED_MEMORY, O_RDONLY | O_CLOEXEC);
    machine->state = machine->memory < 0 ? -1 : open(MACHINE_SAVED_STATE, O_RDONLY | O_CLOEXEC);
    return machine->state < 0 ? error_errno(err, "cannot open the snapshot") : 0;
}

/* The seals keep QEMU from growing it, and from cutting it short beneath the relay's mapping. */
static int make_ring(struct machine_run *run, struct error *err)
{
    run->ring = memfd_create(CHANNEL_RING_ID, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (run->ring < 0 || ftruncate(run->ring, RING_SIZE) < 0 ||
        fcntl(run->ring, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return error_errno(err, "cannot make the guest channel's ring");
    return 0;
}

static int launch(struct machine_run *run, struct error *err)
{
    AUTO_FD int mux = -1;
    AUTO_FD int control = -1;
    struct qmp *qmp = run->control = arena_alloc(run->arena, sizeof *qmp);
    *qmp = (struct qmp){.socket = -1, .deadline_ms = run->deadline_ms, .events = json_array()};
    if (run->machine.initrd < 0 && open_snapshot(&run->machine, err) < 0)
        return -1;
    if (fd_socket_pair(SOCK_STREAM, &qmp->socket, &control) < 0 ||
        fd_socket_pair(SOCK_STREAM, &run->mux, &mux) < 0)
        return error_errno(err, "cannot make a socket for QEMU");
    if (make_ring(run, err) < 0)
        return -1;
    run->pid = qemu_launch(run, mux, control, err);
    return run->pid < 0 ? -1 : 0;
}

static void close_control(struct machine_run *run)
{
    qmp_close(run->control);
}

const struct machine_monitor qemu_monitor = {
    .name = "qemu",
    .title = "QEMU",
    .variable = "SEALCELL_QEMU",
    .program = "qemu-system-x86_64",
    .install_remedy = "install qemu-system-x86",
    .version_prefix = "QEMU emulator version ",
    .channel = CHANNEL_SERIAL,
    .syscalls = "allow eventfd2, signalfd4, ppoll, preadv, preadv2, membarrier, get_mempolicy\n"
                "allow sched_getaffinity, sched_yield, rt_sigtimedwait, rt_sigpending, tgkill\n"
                "allow seccomp, sysinfo, msync, getsockname, getpeername, getcwd, getrusage\n"
                "allow memfd_create, pwritev\n",
    .overhead_mib = 256,
    .max_threads = 128,
    .max_cpus = 64,
    .can_emulate = true,
    .launch = launch,
    .boot = boot,
    .restore = restore,
    .save = save,
    .close_control = close_control,
};
