/* What a machine's jail must give it. */
#include <fcntl.h>
#include <unistd.h>

#include "backends/microvm/channel.h"
#include "backends/microvm/initrd.h"
#include "backends/microvm/microvm.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"

#define LONE_PROGRAM "/monitor/program"

/* The relay's deadline must pass first, because only it can report what the console showed. */
enum {
    JAIL_SLACK_MS = 10000,
    RELAY_MEMORY_MIB = 64
};

/*
 * For the relay, its FUSE server, mke2fs and the dynamic loader. Sockets reach only the jail's
 * egress listeners.
 */
static const char relay_syscalls[] =
    "allow execve, exit, exit_group, wait4, waitid, kill, pidfd_open, pidfd_send_signal, prctl\n"
    "allow clone if arg0 & (CLONE_NEWNS | CLONE_NEWCGROUP | CLONE_NEWUTS | CLONE_NEWIPC |\n"
    "                       CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNET) == 0\n"
    "deny clone3 errno ENOSYS\n"
    "allow arch_prctl, set_tid_address, set_robust_list, rseq, futex, restart_syscall, prlimit64\n"
    "allow brk, mmap, munmap, mremap, mprotect, madvise, getrandom, uname, umask\n"
    "allow setsid, getpid, getppid, gettid, getuid, geteuid, getgid, getegid\n"
    "allow rt_sigaction, rt_sigprocmask, rt_sigreturn, sigaltstack, signalfd4\n"
    "allow clock_gettime, clock_getres, gettimeofday, clock_nanosleep, poll, ppoll\n"
    "allow epoll_create1, epoll_ctl, epoll_wait, epoll_pwait\n"
    "allow read, readv, pread64, write, writev, pwrite64, pwritev2, lseek, fcntl, pipe2\n"
    "allow close, close_range, dup, dup2, dup3, copy_file_range\n"
    "allow ioctl unless arg1 == TIOCSTI or arg1 == TIOCLINUX\n"
    "allow socketpair if arg0 == AF_UNIX\n"
    "allow socket if arg0 == AF_INET\n"
    "allow connect, sendto, sendmsg, recvfrom, recvmsg, shutdown, getsockopt, setsockopt\n"
    "allow bind, listen, accept4, getsockname\n"
    "allow openat, openat2, access, faccessat, faccessat2, readlink, readlinkat, getdents64\n"
    "allow fstat, newfstatat, statx, statfs, fstatfs, fsync, fdatasync, fallocate, ftruncate\n"
    "allow mkdirat, mknodat, symlinkat, linkat, unlinkat, renameat, renameat2\n"
    "allow chmod, fchmod, fchmodat, fchownat, utimensat, truncate\n";

static void add_path(struct arena *arena, struct monitor_launch *launch, struct monitor_path path)
{
    LIST_PUSH(arena, launch->needs.paths, path);
}

static void add_part(struct arena *arena, struct monitor_launch *launch, const char *dir,
                     const char *target)
{
    const char *source = path_join(arena, dir, path_basename(target));
    add_path(arena, launch, (struct monitor_path){source, target, RIGHT_READ});
}

void microvm_describe(const struct microvm *vm, const struct machine *machine, const char *root,
                      struct monitor_launch *out)
{
    struct arena *arena = vm->arena;
    const struct machine_monitor *monitor = vm->monitor;
    uint64_t memory_mib = (uint64_t)machine->memory_mib + monitor->overhead_mib + RELAY_MEMORY_MIB;
    *out = (struct monitor_launch){
        .needs = {.syscalls = arena_printf(arena, "%s%s", relay_syscalls, monitor->syscalls),
                  /* The host's page tables for the guest count too. */
                  .memory = (memory_mib + memory_mib / 128) << 20,
                  .pids = monitor->max_threads},
        .timeout_ms = (uint64_t)machine->timeout_s * 1000 + JAIL_SLACK_MS,
    };
    add_part(arena, out, vm->guest.path, MACHINE_KERNEL);
    add_part(arena, out, root, MACHINE_ROOT);
    if (machine->initrd < 0) {
        add_part(arena, out, vm->template.path, MACHINE_SAVED_MEMORY);
        add_part(arena, out, vm->template.path, MACHINE_SAVED_STATE);
    }
    if (machine->uses_kvm)
        add_path(
            arena, out,
            (struct monitor_path){KVM_DEVICE, KVM_DEVICE, RIGHT_READ | RIGHT_WRITE | RIGHT_DEVICE});
    struct machine enclosed = *machine;
    enclosed.program = path_is_within(vm->program, "/usr") ? vm->program : LONE_PROGRAM;
    if (enclosed.program != vm->program)
        add_path(arena, out,
                 (struct monitor_path){vm->program, LONE_PROGRAM, RIGHT_READ | RIGHT_EXEC});
    LIST_PUSH(arena, out->words, MACHINE_DRIVER);
    LIST_PUSH(arena, out->words, monitor->name);
    machine_to_words(arena, &enclosed, &out->words);
    const int fds[] = {machine->initrd, machine->memory, machine->state};
    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (fds[i] >= 0)
            out->fds[out->fd_count++] = fds[i];
}

int microvm_find_modules(struct microvm *vm, struct error *err)
{
    LIST_PUSH(vm->arena, vm->module_dirs, path_join(vm->arena, vm->guest.path, PART_MODULES));
    if (!text_equal(vm->monitor->channel, CHANNEL_VSOCK))
        return 0;
    const char *vsock = path_join(vm->arena, vm->guest.path, PART_VSOCK_MODULES);
    LIST_PUSH(vm->arena, vm->module_dirs, vsock);
    if (access(vsock, F_OK) == 0)
        return 0;
    return error_set(
        err,
        "the guest has no vsock driver, which %s needs; run 'sealcell guest build' again, "
        "with a kernel that has CONFIG_VIRTIO_VSOCKETS",
        vm->monitor->title);
}

int microvm_add_initrd(const struct microvm *vm, struct machine *machine, struct error *err)
{
    machine->initrd = initrd_create(vm->arena, vm->agent, vm->module_dirs, err);
    return machine->initrd < 0 ? -1 : 0;
}

int microvm_run_monitor_job(const struct microvm *vm, struct machine *machine, const char *root,
                            int interrupt, struct error *err)
{
    struct cache_dir monitor_jobs;
    AUTO_FD int ledgers = -1;
    if (cache_dir_open(vm->arena, CACHE_DIR_JOBS, 0, &monitor_jobs, err) == 0 &&
        (ledgers = open(monitor_jobs.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        error_errno(err, "cannot open %s", monitor_jobs.path);
    if (ledgers < 0 || microvm_add_initrd(vm, machine, err) < 0) {
        fd_close(&machine->memory);
        fd_close(&machine->state);
        return -1;
    }
    struct monitor_launch launch;
    microvm_describe(vm, machine, root, &launch);
    return guest_run_monitor_job(vm->host, &launch, ledgers, interrupt, err);
}

const char *microvm_key(const struct microvm *vm, const char *inputs)
{
    return cache_key(vm->host, vm->program,
                     arena_printf(vm->arena, "%s\n%s", vm->monitor->name, inputs));
}
