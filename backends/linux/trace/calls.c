/*
 * The task can change its memory after it was read, so what is read here is only ever reported.
 * Whether a call may run is decided by its number and registers, and then by the kernel.
 */
#include "backends/linux/trace/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <unistd.h>

#include "backends/linux/trace/paths.h"
#include "base/fs/path.h"
#include "compiler/seccomp/table.h"

enum {
    NONE = -1
};

enum form {
    FORM_PLAIN,      /* `flags` holds AT_ flags */
    FORM_LINK,       /* it never follows a final link */
    FORM_OPEN,       /* `flags` holds O_ flags */
    FORM_OPEN_HOW,   /* `flags` points to them */
    FORM_CREAT,      /* they are implied */
    FORM_ACCESS,     /* `flags` holds R_OK and its kin */
    FORM_MAKE,       /* it fails where the path exists */
    FORM_REPLACE,    /* the path may exist or not */
    FORM_ADDRESS,    /* `path` points to a socket address, whose length follows */
    FORM_DESCRIPTOR, /* `dir` is the file itself */
};

/* Which arguments hold what. A call with two paths has two rows. */
static const struct path_call {
    const char *name;
    enum use use;
    enum form form;
    int dir, path, flags;
} path_calls[] = {
    {"open", USE_READ, FORM_OPEN, NONE, 0, 1},
    {"openat", USE_READ, FORM_OPEN, 0, 1, 2},
    {"openat2", USE_READ, FORM_OPEN_HOW, 0, 1, 2},
    {"creat", USE_WRITE, FORM_CREAT, NONE, 0, NONE},
    {"stat", USE_LOOK, FORM_PLAIN, NONE, 0, NONE},
    {"lstat", USE_LOOK, FORM_LINK, NONE, 0, NONE},
    {"newfstatat", USE_LOOK, FORM_PLAIN, 0, 1, 3},
    {"statx", USE_LOOK, FORM_PLAIN, 0, 1, 2},
    {"statfs", USE_LOOK, FORM_PLAIN, NONE, 0, NONE},
    {"chdir", USE_LOOK, FORM_PLAIN, NONE, 0, NONE},
    {"readlink", USE_LOOK, FORM_LINK, NONE, 0, NONE},
    {"readlinkat", USE_LOOK, FORM_LINK, 0, 1, NONE},
    {"access", USE_LOOK, FORM_ACCESS, NONE, 0, 1},
    {"faccessat", USE_LOOK, FORM_ACCESS, 0, 1, 2},
    {"faccessat2", USE_LOOK, FORM_ACCESS, 0, 1, 2},
    {"execve", USE_EXEC, FORM_PLAIN, NONE, 0, NONE},
    {"execveat", USE_EXEC, FORM_PLAIN, 0, 1, 4},
    {"mmap", USE_EXEC, FORM_DESCRIPTOR, 4, NONE, NONE},
    {"truncate", USE_WRITE, FORM_PLAIN, NONE, 0, NONE},
    {"chmod", USE_WRITE, FORM_PLAIN, NONE, 0, NONE},
    {"fchmodat", USE_WRITE, FORM_PLAIN, 0, 1, NONE},
    {"fchmodat2", USE_WRITE, FORM_PLAIN, 0, 1, 3},
    {"chown", USE_WRITE, FORM_PLAIN, NONE, 0, NONE},
    {"lchown", USE_WRITE, FORM_LINK, NONE, 0, NONE},
    {"fchownat", USE_WRITE, FORM_PLAIN, 0, 1, 4},
    {"utimensat", USE_WRITE, FORM_PLAIN, 0, 1, 3},
    {"connect", USE_WRITE, FORM_ADDRESS, NONE, 1, NONE},
    {"bind", USE_ENTRY, FORM_ADDRESS, NONE, 1, NONE},
    {"mkdir", USE_ENTRY, FORM_MAKE, NONE, 0, NONE},
    {"mkdirat", USE_ENTRY, FORM_MAKE, 0, 1, NONE},
    {"mknod", USE_ENTRY, FORM_MAKE, NONE, 0, NONE},
    {"mknodat", USE_ENTRY, FORM_MAKE, 0, 1, NONE},
    {"symlink", USE_ENTRY, FORM_MAKE, NONE, 1, NONE},
    {"symlinkat", USE_ENTRY, FORM_MAKE, 1, 2, NONE},
    {"link", USE_ENTRY, FORM_MAKE, NONE, 1, NONE},
    {"linkat", USE_ENTRY, FORM_MAKE, 2, 3, NONE},
    {"rmdir", USE_ENTRY, FORM_LINK, NONE, 0, NONE},
    {"unlink", USE_ENTRY, FORM_LINK, NONE, 0, NONE},
    {"unlinkat", USE_ENTRY, FORM_LINK, 0, 1, NONE},
    {"rename", USE_ENTRY, FORM_LINK, NONE, 0, NONE},
    {"rename", USE_ENTRY, FORM_REPLACE, NONE, 1, NONE},
    {"renameat", USE_ENTRY, FORM_LINK, 0, 1, NONE},
    {"renameat", USE_ENTRY, FORM_REPLACE, 2, 3, NONE},
    {"renameat2", USE_ENTRY, FORM_LINK, 0, 1, NONE},
    {"renameat2", USE_ENTRY, FORM_REPLACE, 2, 3, NONE},
};

static bool is_always_allowed(const struct policy *policy, const struct syscall *call)
{
    bool is_allowed = false;
    LIST_EACH (rule, policy->syscalls) {
        if (!syscall_set_has(syscall_set_named(rule->name), call))
            continue;
        if (rule->action != SYSCALL_ALLOW)
            return false;
        is_allowed |= !rule->condition;
    }
    return is_allowed;
}

static bool takes_path(const struct syscall *call)
{
    for (size_t i = 0; i < COUNT_OF(path_calls); i++)
        if (text_equal(path_calls[i].name, call->name))
            return true;
    return false;
}

static bool is_watched(const struct trace *trace, const struct syscall *call)
{
    return takes_path(call) ||
           (trace->is_learning && !is_always_allowed(trace->against->policy, call));
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define SKIP_UNLESS(test, value, count) BPF_JUMP(BPF_JMP | (test) | BPF_K, value, 0, count)
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)

int trace_extend_filter(struct launch *launch, struct error *err)
{
    struct arena *arena = launch->plan->arena;
    const struct syscall_program *plain = &launch->plan->seccomp;
    LIST(struct sock_filter) program = {0};
    /* Only what the plan allows goes on to the new instructions at the end. */
    for (size_t i = 0; i < plain->count; i++) {
        struct sock_filter step = plain->instructions[i];
        if (step.code == (BPF_RET | BPF_K) && step.k == SECCOMP_RET_ALLOW)
            step = (struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, (uint32_t)(plain->count - i - 1));
        LIST_PUSH(arena, program, step);
    }
    const struct sock_filter exceptions[] = {
        LOAD(nr),
        /*
         * The supervisor gets the listener only after the first exec, so let that exec through. It
         * is recognised by the address of its environment.
         */
        SKIP_UNLESS(BPF_JEQ, SYS_execve, 4),
        LOAD(args[2]),
        SKIP_UNLESS(BPF_JEQ, (uint32_t)(uintptr_t)launch->environment, 1),
        RETURN(ALLOW),
        RETURN(USER_NOTIF),
        SKIP_UNLESS(BPF_JEQ, SYS_mmap, 4),
        LOAD(args[2]),
        SKIP_UNLESS(BPF_JSET, PROT_EXEC, 1),
        RETURN(USER_NOTIF),
        RETURN(ALLOW),
    };
    for (size_t i = 0; i < COUNT_OF(exceptions); i++)
        LIST_PUSH(arena, program, exceptions[i]);
    for (int number = 0; number < SYSCALL_NUMBER_LIMIT; number++) {
        const struct syscall *call = syscall_by_number(number);
        if (!call || !takes_path(call))
            continue;
        LIST_PUSH(arena, program, SKIP_UNLESS(BPF_JEQ, (uint32_t)number, 1));
        LIST_PUSH(arena, program, RETURN(USER_NOTIF));
    }
    /* A call that waits can fail with EINTR, which no shell expects of fork: let those through. */
    const struct trace *trace = launch->spec.trace;
    for (size_t i = 0; trace->is_learning && i < trace->against->seccomp.count; i++) {
        struct sock_filter step = trace->against->seccomp.instructions[i];
        if (step.code == (BPF_RET | BPF_K) && step.k != SECCOMP_RET_ALLOW)
            step.k = SECCOMP_RET_USER_NOTIF;
        LIST_PUSH(arena, program, step);
    }
    LIST_PUSH(arena, program, RETURN(ALLOW));
    if (program.count > BPF_MAXINSNS)
        return error_coded(err, ERROR_CANNOT_ENFORCE,
                           "the syscall rules leave no room for tracing");
    launch->seccomp = (struct syscall_program){program.items, program.count};
    return 0;
}

struct tracee {
    struct trace *trace;
    struct arena *arena;
    pid_t pid;
};

/*
 * A bad pointer or descriptor is the task's own failure. A process that we may not inspect is a gap
 * in the trace.
 */
static void note_failure(const struct tracee *tracee)
{
    tracee->trace->is_partial |= errno == EPERM || errno == EACCES || errno == ENOSYS;
}

/* Stops short at the end of a mapping. */
static size_t read_memory(const struct tracee *tracee, uint64_t address, void *out, size_t size)
{
    const struct iovec local = {out, size};
    const struct iovec remote = {(void *)(uintptr_t)address, size}; /* NOLINT(*-no-int-to-ptr) */
    ssize_t length = process_vm_readv(tracee->pid, &local, 1, &remote, 1, 0);
    if (length < 0)
        note_failure(tracee);
    return length < 0 ? 0 : (size_t)length;
}

static const char *read_path(const struct tracee *tracee, uint64_t address)
{
    char path[PATH_MAX];
    size_t length = read_memory(tracee, address, path, sizeof path);
    return memchr(path, '\0', length) && *path ? arena_strdup(tracee->arena, path) : NULL;
}

static const char *read_socket_path(const struct tracee *tracee, uint64_t address, uint32_t size)
{
    struct sockaddr_un named = {0};
    read_memory(tracee, address, &named, size < sizeof named ? size : sizeof named);
    if (named.sun_family != AF_UNIX || !*named.sun_path)
        return NULL;
    return arena_strndup(tracee->arena, named.sun_path,
                         strnlen(named.sun_path, sizeof named.sun_path));
}

static const char *path_of_descriptor(const struct tracee *tracee, int fd)
{
    char path[PATH_MAX];
    const char *link = fd == AT_FDCWD
                           ? arena_printf(tracee->arena, "/proc/%d/cwd", tracee->pid)
                           : arena_printf(tracee->arena, "/proc/%d/fd/%d", tracee->pid, fd);
    ssize_t length = readlink(link, path, sizeof path);
    if (length < 0)
        note_failure(tracee);
    return length > 0 && *path == '/' ? arena_strndup(tracee->arena, path, (size_t)length) : NULL;
}

static const char *whole_path(const struct tracee *tracee, const struct path_call *row,
                              const uint64_t arguments[6])
{
    int fd = row->dir == NONE ? AT_FDCWD : (int)arguments[row->dir];
    if (row->form == FORM_DESCRIPTOR)
        return fd < 0 ? NULL : path_of_descriptor(tracee, fd);
    const char *path =
        row->form == FORM_ADDRESS
            ? read_socket_path(tracee, arguments[row->path], (uint32_t)arguments[row->path + 1])
            : read_path(tracee, arguments[row->path]);
    if (!path || *path == '/')
        return path;
    const char *dir = path_of_descriptor(tracee, fd);
    return dir ? path_join(tracee->arena, dir, path) : NULL;
}

static struct attempt attempt_to_open(uint64_t flags)
{
    if (flags & O_PATH)
        return (struct attempt){USE_LOOK, .follows = !(flags & O_NOFOLLOW)};
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    bool is_exclusive = (flags & O_CREAT) && (flags & O_EXCL);
    return (struct attempt){writes ? USE_WRITE : USE_READ,
                            .follows = !is_exclusive && !(flags & O_NOFOLLOW),
                            .creates = flags & O_CREAT, .only_creates = is_exclusive};
}

static struct attempt describe(const struct tracee *tracee, const struct path_call *row,
                               const uint64_t arguments[6])
{
    uint64_t flags = row->flags == NONE ? 0 : arguments[row->flags];
    switch (row->form) {
    case FORM_OPEN_HOW:
        read_memory(tracee, flags, &flags, sizeof flags);
        return attempt_to_open(flags);
    case FORM_OPEN:
        return attempt_to_open(flags);
    case FORM_CREAT:
        return attempt_to_open(O_WRONLY | O_CREAT);
    case FORM_ACCESS:
        return (struct attempt){flags & X_OK ? USE_EXEC : USE_LOOK, .follows = true};
    case FORM_MAKE:
    case FORM_REPLACE:
        return (struct attempt){row->use, .creates = true, .only_creates = row->form == FORM_MAKE};
    case FORM_ADDRESS:
        return (struct attempt){row->use, .follows = true, .creates = row->use == USE_ENTRY};
    case FORM_DESCRIPTOR:
        return (struct attempt){row->use, .needs_mounts = true};
    default:
        return (struct attempt){
            row->use, .follows = row->form == FORM_PLAIN && !(flags & AT_SYMLINK_NOFOLLOW),
            .runs = row->use == USE_EXEC};
    }
}

bool trace_call(const struct launch *launch, const struct seccomp_notif *call,
                const uint64_t arguments[6])
{
    struct trace *trace = launch->spec.trace;
    const struct syscall *known = syscall_by_number(call->data.nr);
    if (!known || !is_watched(trace, known) ||
        syscall_judge(&launch->plan->syscalls, known->number, arguments).action != SYSCALL_ALLOW)
        return false;
    if (trace->is_learning &&
        syscall_judge(&trace->against->syscalls, known->number, arguments).action != SYSCALL_ALLOW)
        trace_add_syscall(trace, known->name);

    AUTO_ARENA struct arena arena = {0};
    const struct tracee tracee = {trace, &arena, (pid_t)call->pid};
    for (const struct path_call *row = path_calls; row < path_calls + COUNT_OF(path_calls); row++) {
        const char *path =
            text_equal(row->name, known->name) ? whole_path(&tracee, row, arguments) : NULL;
        if (path)
            trace_path(launch, tracee.pid, path, describe(&tracee, row, arguments));
    }
    return true;
}
