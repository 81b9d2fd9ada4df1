/*
 * Firecracker as a machine's monitor.
 *
 * The mux is a vsock connection that the guest makes, and that Firecracker repeats to a Unix socket
 * in the jail. A snapshot resets that connection, so each clone makes a new one. The relay accepts
 * one and removes the socket, as it removes the API's, so a task's guest has nothing else to reach.
 *
 * Firecracker takes only paths, and the jail lets it write none of the host's. So what it boots
 * from and saves to are memory files, which it opens through /dev/fd.
 *
 * A template is a first diff snapshot, which is whole but sparse; Firecracker calls diff snapshots
 * a developer preview. Room that a task frees on its disk stays in the image until the task ends.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "backends/microvm/channel.h"
#include "backends/microvm/firecracker/api.h"
#include "backends/microvm/firecracker/filters.h"
#include "backends/microvm/firecracker/kernel_elf.h"
#include "backends/microvm/monitors.h"
#include "base/fs/extent.h"
#include "base/fs/fd.h"
#include "base/ipc/spawn.h"
#include "compiler/plan/guest.h"

#define API_PATH JAIL_SCRATCH "/api"
#define VSOCK_PATH JAIL_SCRATCH "/vsock"

/* Firecracker's descriptors. */
enum {
    FD_KERNEL = STDERR_FILENO + 1,
    FD_INITRD,
    FD_MEMORY,
    FD_STATE,
    FD_COUNT
};

enum {
    GUEST_CID = 3
};

struct firecracker {
    struct firecracker_api api;
    struct sockaddr_un address; /* where the guest's connection arrives */
    int listener;
    int memory, state; /* for a snapshot that is to be saved; else -1 */
};

static const char *path_of(const struct machine_run *run, int fd)
{
    return arena_printf(run->arena, "/dev/fd/%d", fd);
}

static int listen_for_guest(struct firecracker *self, struct error *err)
{
    self->address.sun_family = AF_UNIX;
    snprintf(self->address.sun_path, sizeof self->address.sun_path, VSOCK_PATH "_%d",
             CHANNEL_VSOCK_PORT);
    self->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (self->listener < 0 ||
        bind(self->listener, (struct sockaddr *)&self->address, sizeof self->address) < 0 ||
        listen(self->listener, 1) < 0)
        return error_errno(err, "cannot listen for the guest");
    return 0;
}

static int launch(struct machine_run *run, struct error *err)
{
    const struct machine *machine = &run->machine;
    struct firecracker *self = run->control = arena_alloc(run->arena, sizeof *self);
    *self = (struct firecracker){
        .api = {-1, -1, run->deadline_ms}, .listener = -1, .memory = -1, .state = -1};
    AUTO_FD int kernel = -1;
    if (listen_for_guest(self, err) < 0 ||
        (machine->initrd >= 0 && (kernel = kernel_elf_create(MACHINE_KERNEL, err)) < 0))
        return -1;
    if (machine->state >= 0 && ((self->memory = memfd_create("memory", MFD_CLOEXEC)) < 0 ||
                                (self->state = memfd_create("state", MFD_CLOEXEC)) < 0))
        return error_errno(err, "cannot make the files for a snapshot");
    const char *words[] = {machine->program, "--api-sock", (API_PATH), "--level", "Warning"};
    const struct spawn spawn = {
        .argv = {words, COUNT_OF(words)},
        .fds = {-1, run->log, run->log, [FD_KERNEL] = kernel, [FD_INITRD] = machine->initrd,
                [FD_MEMORY] = self->memory, [FD_STATE] = self->state},
        .fd_count = FD_COUNT};
    run->pid = spawn_start(&spawn, false, err);
    if (run->pid < 0)
        return -1;
    self->api.pidfd = pidfd_open(run->pid, 0);
    return self->api.pidfd < 0 ? error_errno(err, "cannot watch Firecracker") : 0;
}

/* Each thread has its filter by the time that Firecracker reports a running machine. */
static int await_guest(struct machine_run *run, struct error *err)
{
    struct firecracker *self = run->control;
    if (firecracker_check_filters(run->pid, err) < 0)
        return -1;
    /* A guest on a busy host may give a connection up before it hears of it, and make another. */
    for (char greeting; run->mux < 0;) {
        if (firecracker_await(&self->api, self->listener, err) < 0)
            return -1;
        run->mux = accept4(self->listener, NULL, NULL, SOCK_CLOEXEC);
        if (run->mux < 0)
            return error_errno(err, "cannot accept the guest's connection");
        if (firecracker_await(&self->api, run->mux, err) < 0)
            return -1;
        if (read(run->mux, &greeting, 1) != 1)
            fd_close(&run->mux);
    }
    if (unlinkat(AT_FDCWD, self->address.sun_path, 0) < 0)
        return error_errno(err, "cannot remove %s", self->address.sun_path);
    return 0;
}

/* Firecracker's default is to keep the guest's flushes from the host's disk. */
static int add_drive(const struct machine_run *run, const char *name, const char *path,
                     bool is_read_only, struct error *err)
{
    const struct firecracker *self = run->control;
    return firecracker_api_call(&self->api, arena_printf(run->arena, "PUT /drives/%s", name),
                                json_pack("{s:s, s:s, s:b, s:b}", "drive_id", name, "path_on_host",
                                          path, "is_read_only", is_read_only, "is_root_device",
                                          false),
                                err);
}

static int configure(const struct machine_run *run, struct error *err)
{
    const struct machine *machine = &run->machine;
    const struct firecracker *self = run->control;
    const struct firecracker_api *api = &self->api;
    if (firecracker_api_call(api, "PUT /machine-config",
                             json_pack("{s:i, s:i, s:b}", "vcpu_count", (int)machine->cpus,
                                       "mem_size_mib", (int)machine->memory_mib,
                                       "track_dirty_pages", machine->state >= 0),
                             err) < 0 ||
        firecracker_api_call(api, "PUT /boot-source",
                             json_pack("{s:s, s:s, s:s}", "kernel_image_path",
                                       path_of(run, FD_KERNEL), "initrd_path",
                                       path_of(run, FD_INITRD), "boot_args", run->kernel_arguments),
                             err) < 0 ||
        add_drive(run, "root", MACHINE_ROOT, true, err) < 0 ||
        (machine->disk && add_drive(run, "disk", machine->disk, false, err) < 0))
        return -1;
    return firecracker_api_call(
        api, "PUT /vsock", json_pack("{s:i, s:s}", "guest_cid", GUEST_CID, "uds_path", VSOCK_PATH),
        err);
}

static int boot(struct machine_run *run, struct error *err)
{
    struct firecracker *self = run->control;
    if (firecracker_api_connect(&self->api, API_PATH, err) < 0 || configure(run, err) < 0 ||
        firecracker_api_call(&self->api, "PUT /actions",
                             json_pack("{s:s}", "action_type", "InstanceStart"), err) < 0)
        return -1;
    return await_guest(run, err);
}

/* Firecracker opens the memory file only for reading, and maps a private copy. */
static int restore(struct machine_run *run, struct error *err)
{
    struct firecracker *self = run->control;
    if (firecracker_api_connect(&self->api, API_PATH, err) < 0 ||
        firecracker_api_call(&self->api, "PUT /snapshot/load",
                             json_pack("{s:s, s:{s:s, s:s}, s:b}", "snapshot_path",
                                       MACHINE_SAVED_STATE, "mem_backend", "backend_type", "File",
                                       "backend_path", MACHINE_SAVED_MEMORY, "resume_vm", true),
                             err) < 0)
        return -1;
    return await_guest(run, err);
}

/* Keeps the holes. copy_file_range cannot do this, since the two are on different file systems. */
static int copy_data(int from, int to)
{
    char bytes[256 * 1024];
    off_t size = lseek(from, 0, SEEK_END);
    for (off_t at = 0; at < size;) {
        const struct file_extent data = extent_find(from, at, size);
        if (lseek(to, at = data.start, SEEK_SET) < 0)
            return -1;
        for (ssize_t got; at < data.end; at += got)
            if ((got = pread(from, bytes, MIN(sizeof bytes, (size_t)(data.end - at)), at)) <= 0 ||
                fd_write_all(to, bytes, (size_t)got) < 0)
                return -1;
    }
    return size < 0 ? -1 : 0;
}

/*
 * The first diff of a booted machine is a whole snapshot, with holes for the pages that it never
 * wrote. A full one would take as much room as the machine has memory.
 */
static int save(struct machine_run *run, struct error *err)
{
    struct firecracker *self = run->control;
    self->api.deadline_ms = run->deadline_ms;
    if (firecracker_api_call(&self->api, "PATCH /vm", json_pack("{s:s}", "state", "Paused"), err) <
            0 ||
        firecracker_api_call(&self->api, "PUT /snapshot/create",
                             json_pack("{s:s, s:s, s:s}", "snapshot_type", "Diff", "snapshot_path",
                                       path_of(run, FD_STATE), "mem_file_path",
                                       path_of(run, FD_MEMORY)),
                             err) < 0)
        return -1;
    if (copy_data(self->memory, run->machine.memory) < 0 ||
        copy_data(self->state, run->machine.state) < 0)
        return error_errno(err, "cannot store the snapshot");
    return 0;
}

static void close_control(struct machine_run *run)
{
    struct firecracker *self = run->control;
    fd_close(&self->api.socket);
    fd_close(&self->api.pidfd);
    fd_close(&self->listener);
    fd_close(&self->memory);
    fd_close(&self->state);
}

const struct machine_monitor firecracker_monitor = {
    .name = "firecracker",
    .title = "Firecracker",
    .variable = "SEALCELL_FIRECRACKER",
    .program = "firecracker",
    .install_remedy = "install a release of it, or set SEALCELL_FIRECRACKER to its path",
    .version_prefix = "Firecracker v",
    .channel = CHANNEL_VSOCK,
    .syscalls = "allow open, stat, tkill, sched_yield, sched_getaffinity, seccomp, msync\n"
                "allow eventfd2, timerfd_create, timerfd_settime, memfd_create\n"
                "allow socket if arg0 == AF_UNIX\n",
    .overhead_mib = 64,
    .max_threads = 64,
    .max_cpus = 32,
    .launch = launch,
    .boot = boot,
    .restore = restore,
    .save = save,
    .close_control = close_control,
};
