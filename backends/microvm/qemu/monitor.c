/* QEMU, as the relay drives it: boot, save and restore. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "backends/microvm/qemu/launch.h"
#include "backends/microvm/qemu/qmp.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"

static int boot(struct qmp *qmp, struct error *err)
{
    if (qmp_call(qmp, "cont", "{}", -1, err) < 0)
        return -1;
    /* QEMU stops a machine, and waits, where KVM meets an error. */
    AUTO_JSON *opened = qmp_await(qmp, "VSERPORT_CHANGE", "STOP", err);
    return opened ? 0 : -1;
}

/* The memory stays in its own file, so the state is only that of the processor and devices. */
static int migrate(struct qmp *qmp, const char *command, int state, struct error *err)
{
    if (qmp_call(qmp, "migrate-set-capabilities",
                 "{\"capabilities\": [{\"capability\": \"x-ignore-shared\", \"state\": true},"
                 " {\"capability\": \"events\", \"state\": true}]}",
                 -1, err) < 0 ||
        qmp_call(qmp, "getfd", "{\"fdname\": \"state\"}", state, err) < 0 ||
        qmp_call(qmp, command, "{\"uri\": \"fd:state\"}", -1, err) < 0)
        return -1;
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

static int restore(struct qmp *qmp, int state, struct error *err)
{
    return migrate(qmp, "migrate-incoming", state, err) < 0 ? -1
                                                            : qmp_call(qmp, "cont", "{}", -1, err);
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
    bool failed = machine.state >= 0 && (qmp_call(&qmp, "stop", "{}", -1, err) < 0 ||
                                         migrate(&qmp, "migrate", machine.state, err) < 0);
    stop(qemu);
    return failed ? error_context(err, "cannot save the guest") : 0;
}

const struct monitor qemu_monitor = {
    .name = "qemu",
    .shares_files = true,
    .start = start_guest,
    .run_monitor_job = run_monitor_job,
};
