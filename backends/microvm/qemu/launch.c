#include "backends/microvm/qemu/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/microvm/channel.h"

/* QEMU's descriptors. */
enum {
    FD_MEMORY,
    FD_CONSOLE,
    FD_ERRORS,
    FD_MUX,
    FD_CONTROL,
    FD_INITRD,
    FD_RING,
    FD_COUNT
};

/* x86-64-v2, which some distributions need, and what the guest's kernel hardens itself with. */
#define EMULATED_CPU "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,+smep,+smap,+umip"

static void add_option(struct arena *arena, string_list *words, const char *name, const char *value)
{
    LIST_PUSH(arena, *words, name);
    if (value)
        LIST_PUSH(arena, *words, value);
}

static void add_devices(struct arena *arena, string_list *words)
{
    const char *const options[][2] = {
        {"-nodefaults"},
        {"-no-user-config"},
        {"-no-reboot"},
        {"-display", "none"},
        {"-nic", "none"},
        {"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"},
        {"-machine", "microvm,acpi=on,rtc=on,pcie=off,usb=off,memory-backend=ram"},
        {"-global", "virtio-mmio.force-legacy=false"},
        {"-chardev", arena_printf(arena, "socket,id=control,fd=%d", FD_CONTROL)},
        {"-qmp", "chardev:control"},
        {"-chardev", arena_printf(arena, "file,id=console,append=on,path=/dev/fd/%d", FD_CONSOLE)},
        {"-serial", "chardev:console"},
        {"-drive", "id=root,if=none,format=raw,readonly=on,file.locking=off,"
                   "file.drop-cache=off,file=" MACHINE_ROOT},
        {"-device", "virtio-blk-device,drive=root"},
        {"-chardev", arena_printf(arena, "socket,id=link,fd=%d", FD_MUX)},
        {"-device", "virtio-serial-device,max_ports=2"},
        {"-device", "virtserialport,id=link,chardev=link,nr=1"},
        /* A restore needs it too, for the machine to have the same firmware. */
        {"-kernel", MACHINE_KERNEL},
    };
    for (size_t i = 0; i < COUNT_OF(options); i++)
        add_option(arena, words, options[i][0], options[i][1]);
}

static const char *memory_object(struct arena *arena, const struct machine *machine)
{
    if (machine->memory < 0)
        return arena_printf(arena, "memory-backend-ram,id=ram,size=%uM", machine->memory_mib);
    /* Nothing is at this path: see substitute_memory_file. */
    return arena_printf(arena, "memory-backend-file,id=ram,size=%uM,mem-path=/none/memory,share=%s",
                        machine->memory_mib, machine->initrd >= 0 ? "on" : "off");
}

/* The image does not outlive the task, so the guest's flushes need not reach the host's disk. */
static void add_disk(struct arena *arena, string_list *words, const char *path)
{
    add_option(arena, words, "-drive",
               arena_printf(arena,
                            "id=disk,if=none,format=raw,cache=unsafe,discard=unmap,werror=report,"
                            "file.locking=off,file.drop-cache=off,file=%s",
                            path));
    add_option(arena, words, "-device", "virtio-blk-device,drive=disk");
}

/* After the other disks, whose names in the guest follow from their order. */
static void add_ring(struct arena *arena, string_list *words)
{
    add_option(arena, words, "-drive",
               arena_printf(arena,
                            "id=ring,if=none,format=raw,cache=unsafe,werror=report,"
                            "file.locking=off,file.drop-cache=off,file=/dev/fd/%d",
                            FD_RING));
    add_option(arena, words, "-device", "virtio-blk-device,drive=ring,serial=" CHANNEL_RING_ID);
}

static char **command_line(const struct machine_run *run)
{
    struct arena *arena = run->arena;
    const struct machine *machine = &run->machine;
    string_list words = {0};
    LIST_PUSH(arena, words, machine->program);
    add_devices(arena, &words);
    if (machine->disk)
        add_disk(arena, &words, machine->disk);
    add_ring(arena, &words);
    add_option(arena, &words, "-accel", machine->uses_kvm ? "kvm" : "tcg,tb-size=128");
    add_option(arena, &words, "-cpu", machine->uses_kvm ? "host" : EMULATED_CPU);
    add_option(arena, &words, "-smp", arena_printf(arena, "%u", machine->cpus));
    add_option(arena, &words, "-m", arena_printf(arena, "%uM", machine->memory_mib));
    add_option(arena, &words, "-object", memory_object(arena, machine));
    if (machine->initrd >= 0) {
        add_option(arena, &words, "-initrd", arena_printf(arena, "/dev/fd/%d", FD_INITRD));
        add_option(arena, &words, "-append", run->kernel_arguments);
        /* It waits, so that no event goes unheard. */
        add_option(arena, &words, "-S", NULL);
    } else {
        add_option(arena, &words, "-incoming", "defer");
    }
    char **argv = arena_alloc(arena, (words.count + 1) * sizeof *argv);
    memcpy(argv, words.items, words.count * sizeof *argv);
    return argv;
}

/*
 * QEMU opens a guest's memory file for writing even where it only maps a private copy, which would
 * let one clone alter the template. That open is its only one with a bare O_RDWR. This filter
 * answers it with 0, the descriptor that already holds the file with the rights that we chose.
 */
static int substitute_memory_file(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_openat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, O_RDWR, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | FD_MEMORY),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog program = {COUNT_OF(steps), steps};
    return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program);
}

static int place_descriptors(int fds[static FD_COUNT])
{
    for (int i = 0; i < FD_COUNT; i++)
        fds[i] = fcntl(fds[i] >= 0 ? fds[i] : open("/dev/null", O_RDONLY), F_DUPFD, FD_COUNT);
    for (int i = 0; i < FD_COUNT; i++)
        if (dup2(fds[i], i) < 0)
            return -1;
    return close_range(FD_COUNT, ~0U, 0);
}

pid_t qemu_launch(const struct machine_run *run, int mux, int control, struct error *err)
{
    const struct machine *machine = &run->machine;
    char **argv = command_line(run);
    int fds[FD_COUNT] = {[FD_MEMORY] = machine->memory, [FD_CONSOLE] = run->log,
                         [FD_ERRORS] = run->log,        [FD_MUX] = mux,
                         [FD_CONTROL] = control,        [FD_INITRD] = machine->initrd,
                         [FD_RING] = run->ring};
    pid_t child = fork();
    if (child != 0)
        return child < 0 ? error_errno(err, "cannot start QEMU") : child;
    sigset_t none;
    sigemptyset(&none);
    if (sigprocmask(SIG_SETMASK, &none, NULL) == 0 && place_descriptors(fds) == 0 &&
        (machine->memory < 0 || substitute_memory_file() == 0))
        execve(argv[0], argv, (char *[]){NULL});
    dprintf(STDERR_FILENO, "cannot run %s: %s\n", argv[0], strerror(errno));
    _exit(EXIT_FAILURE);
}
