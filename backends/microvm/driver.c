/* A machine, as the relay drives it through any monitor's steps: boot, save and restore. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/guest/protocol/monitor.h"
#include "backends/microvm/monitors.h"
#include "base/clock.h"
#include "base/disk/ext4.h"
#include "base/fs/fd.h"
#include "compiler/plan/guest.h"

/* A snapshot may hold its disk's path, so that must be the same in every jail. */
#define DISK_LINK JAIL_SCRATCH "/disk"
#define PLACEHOLDER_BYTES ((off_t)16 << 40)

/* On x86, BogoMIPS is twice the rate of the time-stamp counter, whatever the present speed. */
static long host_clock_khz(void)
{
    char first_cpu[8192] = "";
    file_read_small(AT_FDCWD, "/proc/cpuinfo", first_cpu, sizeof first_cpu);
    const char *line = strstr(first_cpu, "\nbogomips");
    const char *value = line ? strchr(line, ':') : NULL;
    return value ? (long)(strtod(value + 1, NULL) * 500) : 1000000;
}

static const char *kernel_arguments(const struct machine_monitor *monitor,
                                    const struct machine_run *run)
{
    /*
     * An emulated kernel often hangs while it measures its clock, and takes pauses for faults.
     * It clears a page faster with a loop than with the string instruction that rep_good selects.
     */
    const char *timing =
        run->machine.uses_kvm
            ? ""
            : arena_printf(run->arena,
                           "tsc_early_khz=%ld tsc=reliable no_timer_check clearcpuid=rep_good",
                           host_clock_khz());
    return arena_printf(run->arena,
                        "console=ttyS0 loglevel=1 oops=panic panic=-1 reboot=t nowatchdog "
                        "cryptomgr.notests swiotlb=noforce %s rdinit=/sealcell-agent -- linux %s",
                        timing, monitor->channel);
}

/* Without a `disk` limit, the image gets half of the free room, and the host's copy the rest. */
static int make_image(const char *path, const struct plan *plan, struct error *err)
{
    struct ext4_capacity capacity = {plan_guest_disk_capacity(plan, LIMIT_DISK),
                                     plan_guest_disk_capacity(plan, LIMIT_FILES)};
    struct statfs room;
    AUTO_FD int image = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (image < 0 || fstatfs(image, &room) < 0)
        return error_errno(err, "cannot create the guest's disk");
    if (capacity.bytes == 0)
        capacity.bytes =
            MIN(room.f_bavail * (uint64_t)room.f_bsize / 2 + plan->guest_disk.exempt_bytes,
                MAX_GUEST_DISK_BYTES);
    return ext4_format(image, capacity, err) < 0 ? error_context(err, "formatting the guest's disk")
                                                 : 0;
}

/*
 * A template has no task, so its disk is a sparse placeholder. A guest reads a disk's size only
 * once, and the placeholder's is larger than that of any image which a clone gets in its place.
 */
static int place_disk(struct machine *machine, const struct sandbox_spec *task, struct error *err)
{
    if (task) {
        if (make_image(machine->disk, task->plan, err) < 0)
            return -1;
        if (symlinkat(machine->disk, AT_FDCWD, DISK_LINK) < 0)
            return error_errno(err, "cannot link to the guest's disk");
    } else {
        AUTO_FD int placeholder = open(DISK_LINK, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (placeholder < 0 || ftruncate(placeholder, PLACEHOLDER_BYTES) < 0)
            return error_errno(err, "cannot make a placeholder for the guest's disk");
    }
    machine->disk = DISK_LINK;
    return 0;
}

static int explain(const struct machine *machine, struct error *err)
{
    bool boots = machine->initrd >= 0;
    if (err->errnum == ETIMEDOUT)
        return error_set(err, "the guest %s within %u s (set " TIMEOUT_VARIABLE " to wait longer)",
                         boots ? "did not boot" : "was not restored", machine->timeout_s);
    return error_context(err, boots ? "the guest did not boot"
                                    : "cannot restore the snapshot (try 'sealcell guest rm "
                                      "--snapshots')");
}

static void start_deadline(struct machine_run *run)
{
    run->deadline_ms = clock_now_ms() + (uint64_t)run->machine.timeout_s * 1000;
}

/* Returns only once the guest is listening: a resume_info that waited would set its clock late. */
static int bring_up(const struct machine_monitor *monitor, const struct monitor_start *start,
                    struct machine_run *run, struct error *err)
{
    struct machine *machine = &run->machine;
    if (machine_from_words(start->arguments + 1, machine, err) < 0 ||
        (machine->disk && place_disk(machine, start->task, err) < 0))
        return -1;
    bool boots = machine->initrd >= 0;
    if (boots)
        run->kernel_arguments = kernel_arguments(monitor, run);
    start_deadline(run);
    if (monitor->launch(run, err) < 0)
        return -1;
    return (boots ? monitor->boot : monitor->restore)(run, err) < 0 ? explain(machine, err) : 0;
}

static struct machine_run new_run(struct arena *arena, const struct monitor_start *start)
{
    return (struct machine_run){
        arena, {.initrd = -1, .memory = -1, .state = -1}, .log = start->log, .mux = -1, .ring = -1};
}

/* The machine runs on only if `keeps_running`. */
static void finish(const struct machine_monitor *monitor, struct machine_run *run,
                   bool keeps_running)
{
    if (!keeps_running && run->pid > 0) {
        kill(run->pid, SIGKILL);
        waitpid(run->pid, NULL, 0);
    }
    if (!keeps_running) {
        fd_close(&run->mux);
        fd_close(&run->ring);
    }
    if (run->control)
        monitor->close_control(run);
    fd_close(&run->machine.initrd);
    fd_close(&run->machine.memory);
    fd_close(&run->machine.state);
}

static int start_guest(struct arena *arena, const struct monitor_start *start,
                       struct monitor_process *out, struct error *err)
{
    const struct machine_monitor *monitor = machine_monitor_find(start->arguments[0], err);
    if (!monitor)
        return -1;
    struct machine_run run = new_run(arena, start);
    int result = bring_up(monitor, start, &run, err);
    finish(monitor, &run, result == 0);
    /* So that the image goes with the monitor, even while a saver holds the jail's disk. */
    if (run.machine.disk)
        unlink(MACHINE_DISK);
    *out = (struct monitor_process){monitor->name, run.pid, run.mux, run.ring};
    return result;
}

static int run_monitor_job(struct arena *arena, const struct monitor_start *start,
                           struct error *err)
{
    const struct machine_monitor *monitor = machine_monitor_find(start->arguments[0], err);
    if (!monitor)
        return -1;
    struct machine_run run = new_run(arena, start);
    int result = bring_up(monitor, start, &run, err);
    start_deadline(&run);
    if (result == 0 && run.machine.state >= 0 && monitor->save(&run, err) < 0)
        result = error_context(err, "cannot save the guest");
    finish(monitor, &run, false);
    return result;
}

const struct monitor machine_driver = {
    .name = MACHINE_DRIVER,
    .shares_files = true,
    .start = start_guest,
    .run_monitor_job = run_monitor_job,
};
