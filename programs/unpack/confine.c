#include "programs/unpack/confine.h"

#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/linux/child/landlock.h"
#include "backends/linux/child/privileges.h"
#include "compiler/policy/remedy.h"
#include "compiler/resolve/load.h"
#include "runtime/files/unpack_protocol.h"

/*
 * Landlock does not govern modes and times, so those change only through descriptors that the
 * helper opened itself. 0x200 is O_TRUNC, which early Landlock ignores; 0xe00 is the set-id bits.
 */
static const char allowed_calls[] =
    "syscalls {\n"
    "allow read, pread64, write, pwrite64, lseek, close, ftruncate, getdents64, sendfile\n"
    "allow fstat, newfstatat, readlinkat, mkdirat, symlinkat, linkat, unlinkat\n"
    "allow openat if arg2 & 0x200 == 0\n"
    "allow fchmod if arg0 > 4 and arg1 & 0xe00 == 0\n"
    "allow utimensat if arg0 > 4 and arg1 == 0\n"
    "allow fcntl if arg1 == F_GETFL or arg1 == F_SETFD\n"
    "allow mmap if arg2 & PROT_EXEC == 0\n"
    "allow brk, munmap, mremap, madvise, futex, getrandom, clock_gettime, exit_group\n"
    "}\n";

static int set_limits(void)
{
    /* A core limit of exactly 1 also keeps a dump from the host's handler. */
    static const struct {
        __rlimit_resource_t resource;
        rlim_t max;
    } limits[] = {
        {RLIMIT_CORE, 1},
        {RLIMIT_CPU, UNPACK_DEADLINE_S},
        {RLIMIT_DATA, UINT64_C(2) << 30},
        {RLIMIT_FSIZE, UNPACK_MAX_BYTES},
        {RLIMIT_NOFILE, 2 * UNPACK_MAX_DEPTH},
        {RLIMIT_NPROC, 0},
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        struct rlimit limit;
        if (getrlimit(limits[i].resource, &limit) < 0)
            return -1;
        if (limits[i].max < limit.rlim_max)
            limit.rlim_max = limits[i].max;
        limit.rlim_cur = limit.rlim_max;
        if (setrlimit(limits[i].resource, &limit) < 0)
            return -1;
    }
    return 0;
}

static int become_owner(void)
{
    struct stat status;
    if (fstat(UNPACK_DESTINATION_FD, &status) < 0 ||
        (status.st_uid != geteuid() &&
         identity_assume((struct identity){status.st_uid, status.st_gid}) < 0))
        return -1;
    return identity_drop_capabilities() < 0 ? -1 : prctl(PR_SET_DUMPABLE, 0);
}

static int load_filter(struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    syscall_rule_list rules = {0};
    struct syscall_program filter;
    if (policy_load_syscalls(&arena, "<unpack>", allowed_calls, &rules, &diags) < 0 ||
        syscall_filter_build(&arena, &rules, &(struct syscall_filter_options){.cache_dir = -1},
                             &filter, &diags) < 0)
        return error_set(err, "cannot build the unpacker's filter: %s", diags.list.items->message);
    const struct sock_fprog program = {(unsigned short)filter.count,
                                       (struct sock_filter *)filter.instructions};
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0)
        return 0;
    error_errno(err, "cannot load the unpacker's filter");
    return error_remedy(err, REMEDY_SECCOMP);
}

int confine_self(pid_t parent, bool source_is_dir, struct error *err)
{
    if (become_owner() < 0 || set_limits() < 0 || signal(SIGXFSZ, SIG_IGN) == SIG_ERR ||
        prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return error_errno(err, "cannot drop the unpacker's privileges");
    if (getppid() != parent)
        return error_set(err, "the unpacker's parent is gone");
    if (landlock_keep_to(UNPACK_DESTINATION_FD, source_is_dir ? UNPACK_SOURCE_FD : -1) < 0) {
        error_errno(err, "cannot confine the unpacker with Landlock");
        return error_remedy(err, REMEDY_LANDLOCK);
    }
    return load_filter(err);
}
