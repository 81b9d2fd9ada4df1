/* Syscalls that gVisor lacks or gets wrong. Filters send them to the tracer, which repairs them. */
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/gvisor/agent/init.h"
#include "backends/linux/denials.h"
#include "base/fs/fd.h"
#include "base/pseudoterminal.h"

/* Which argument holds them. */
enum {
    IOCTL_REQUEST = 1,
    IOCTL_DATA = 2,
    WRITE_COUNT = 2,
    STATX_FLAGS = 2,
    FSTATAT_FLAGS = 3
};

/* The kernel's termios2, whose header clashes with the C library's. */
struct modes_with_speeds {
    uint32_t modes[9]; /* what TCGETS and TCSETS pass */
    uint32_t speeds[2];
};

/* TCGETS2 and its kin, which glibc uses from 2.42 on, with no fallback. */
#define GET_WITH_SPEEDS _IOR('T', 0x2A, struct modes_with_speeds)
#define SET_WITH_SPEEDS _IOW('T', 0x2B, struct modes_with_speeds)
#define DRAIN_AND_SET_WITH_SPEEDS _IOW('T', 0x2C, struct modes_with_speeds)
#define FLUSH_AND_SET_WITH_SPEEDS _IOW('T', 0x2D, struct modes_with_speeds)

enum {
    TERMINAL_SPEED = 38400 /* that of a new pseudoterminal */
};

static const struct {
    uint32_t request, replacement;
} terminal_repairs[] = {
    /* These work, and are traced only for a piped terminal. */
    {TCGETS, TCGETS},
    {TCSETS, TCSETS},
    {TCSETSW, TCSETSW},
    {TIOCGWINSZ, TIOCGWINSZ},

    {TCSETSF, TCSETSW},
    {GET_WITH_SPEEDS, TCGETS},
    {SET_WITH_SPEEDS, TCSETS},
    {DRAIN_AND_SET_WITH_SPEEDS, TCSETSW},
    {FLUSH_AND_SET_WITH_SPEEDS, TCSETSW},
};

#ifdef __x86_64__
#define LINK_CALL SYS_link
#else
#define LINK_CALL SYS_linkat
#endif

static int load_filter(struct sock_filter *instructions, unsigned short count)
{
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count, instructions});
}

static int ask_for_execs_and_links(void)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, LINK_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return load_filter(instructions, COUNT_OF(instructions));
}

static int ask_for_stats(void)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_statx, 0, 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[STATX_FLAGS])),
        BPF_STMT(BPF_JMP | BPF_JA, 2),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_newfstatat, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[FSTATAT_FLAGS])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, AT_NO_AUTOMOUNT, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    return load_filter(instructions, COUNT_OF(instructions));
}

static int ask_for_terminal_requests(const struct piped_terminal *piped)
{
    struct sock_filter instructions[4 + 2 * COUNT_OF(terminal_repairs) + 1] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[IOCTL_REQUEST])),
    };
    const unsigned short start = 4;
    unsigned short count = start;
    struct modes_with_speeds modes = {.speeds = {TERMINAL_SPEED, TERMINAL_SPEED}};
    AUTO_FD int master = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    bool can_try = master >= 0 && ioctl(master, TCGETS, &modes) == 0;
    for (size_t i = 0; i < COUNT_OF(terminal_repairs); i++) {
        uint32_t request = terminal_repairs[i].request;
        bool works = request == terminal_repairs[i].replacement ||
                     (can_try && ioctl(master, request, &modes) == 0);
        if (works && !piped->exists)
            continue;
        instructions[count++] =
            (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, request, 0, 1);
        instructions[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE);
    }
    if (count == start)
        return 0;
    instructions[count++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    return load_filter(instructions, count);
}

/* Older releases take "nothing was written" for "there is no room", and wait for ever. */
static int ask_for_empty_writes(void)
{
    struct sock_filter instructions[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[WRITE_COUNT])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRACE),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const int flags = O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC;
    AUTO_FD int master = open("/dev/ptmx", flags);
    AUTO_FD int terminal = terminal_open_peer(master, flags);
    return write(terminal, "", 0) == 0 ? 0 : load_filter(instructions, COUNT_OF(instructions));
}

int tracer_ask_for_repairs(const struct tracer *tracer)
{
    struct stat root;
    if (ask_for_execs_and_links() < 0 || ask_for_terminal_requests(&tracer->piped_terminal) < 0 ||
        ask_for_empty_writes() < 0)
        return -1;
    return fstatat(AT_FDCWD, "/", &root, AT_NO_AUTOMOUNT) == 0 ? 0 : ask_for_stats();
}

static bool is_allowed(const struct tracer *tracer, const struct traced_call *call)
{
    return syscall_judge(&tracer->plan->syscalls, call->number, call->arguments).action ==
           SYSCALL_ALLOW;
}

static bool read_path(pid_t thread, uint64_t address, char path[PATH_MAX])
{
    for (size_t at = 0; at < PATH_MAX; at += sizeof(long)) {
        errno = 0;
        long word = ptrace(PTRACE_PEEKDATA, thread, address + at, NULL);
        if (errno != 0)
            return false;
        memcpy(path + at, &word, sizeof word);
        if (memchr(&word, '\0', sizeof word))
            return true;
    }
    return false;
}

/* gVisor refuses a 32-bit program with ENOEXEC, before it makes any call that could be counted. */
static bool is_32_bit_program(pid_t thread, uint64_t path_address)
{
    char given[PATH_MAX], link[32], cwd[PATH_MAX] = "", path[2 * PATH_MAX];
    snprintf(link, sizeof link, "/proc/%d/cwd", thread);
    if (!read_path(thread, path_address, given) ||
        (*given != '/' && readlink(link, cwd, sizeof cwd - 1) < 0))
        return false;
    snprintf(path, sizeof path, "%s/%s", cwd, given);
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return false;
    unsigned char start[EI_CLASS + 1];
    AUTO_FD int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return file >= 0 && pread(file, start, sizeof start, 0) == sizeof start &&
           memcmp(start, ELFMAG, SELFMAG) == 0 && start[EI_CLASS] == ELFCLASS32;
}

/* If the link would have named a semaphore, the call is skipped and succeeds. */
static bool repair_link(pid_t thread, struct traced_call *call)
{
    char from[PATH_MAX], to[PATH_MAX];
    bool is_done = read_path(thread, call->arguments[0], from) &&
                   read_path(thread, call->arguments[1], to) &&
                   semaphore_rename_into_place(from, to);
    return !is_done || traced_call_fail(thread, call, 0) == 0;
}

/* On a device, the call is skipped and succeeds. On a socket it would send an empty message. */
static bool repair_empty_write(pid_t thread, struct traced_call *call)
{
    char link[48];
    struct stat status;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", thread, (int)call->arguments[0]);
    bool is_done =
        call->arguments[WRITE_COUNT] == 0 && stat(link, &status) == 0 && S_ISCHR(status.st_mode);
    return !is_done || traced_call_fail(thread, call, 0) == 0;
}

static bool replace_terminal_request(uint64_t *request)
{
    for (size_t i = 0; i < COUNT_OF(terminal_repairs); i++) {
        if (terminal_repairs[i].request == (uint32_t)*request) {
            *request = terminal_repairs[i].replacement;
            return true;
        }
    }
    return false;
}

/* TCGETS leaves them as they are. A bad address is for the call itself to report. */
static void fill_in_speeds(pid_t thread, uint64_t modes_address)
{
    ptrace(PTRACE_POKEDATA, thread, modes_address + offsetof(struct modes_with_speeds, speeds),
           (uint64_t)TERMINAL_SPEED << 32 | TERMINAL_SPEED);
}

static bool repair_terminal_request(struct tracer *tracer, pid_t thread, struct traced_call *call)
{
    bool wants_speeds = (uint32_t)call->arguments[IOCTL_REQUEST] == GET_WITH_SPEEDS;
    if (!replace_terminal_request(&call->arguments[IOCTL_REQUEST]) || !is_allowed(tracer, call))
        return false;
    if (wants_speeds)
        fill_in_speeds(thread, call->arguments[IOCTL_DATA]);
    int answer = piped_terminal_answer(&tracer->piped_terminal, thread, call);
    return (answer < 0 ? traced_call_change_argument(thread, call, IOCTL_REQUEST)
                       : traced_call_fail(thread, call, answer)) == 0;
}

/* No filter sees the call again, so the policy must allow it both as it was and as it is. */
bool tracer_repair(struct tracer *tracer, pid_t thread, struct traced_call call)
{
    unsigned changed = call.number == SYS_statx ? STATX_FLAGS : FSTATAT_FLAGS;
    if (!is_allowed(tracer, &call))
        return false;
    if (call.number == SYS_execve) {
        if (is_32_bit_program(thread, call.arguments[0]))
            denials_count(tracer->denial_counts, SYSCALL_FOREIGN_NAME);
        return true;
    }
    if (call.number == LINK_CALL)
        return repair_link(thread, &call);
    if (call.number == SYS_write)
        return repair_empty_write(thread, &call);
    if (call.number == SYS_ioctl)
        return repair_terminal_request(tracer, thread, &call);
    if (call.number != SYS_statx && call.number != SYS_newfstatat)
        return false;
    call.arguments[changed] &= ~(uint64_t)AT_NO_AUTOMOUNT;
    if (!is_allowed(tracer, &call))
        return false;
    return traced_call_change_argument(thread, &call, changed) == 0;
}
