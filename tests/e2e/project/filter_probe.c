/*
 * Preloaded into a helper program. At the moment when the helper would start on its hostile input,
 * this tries some syscalls instead, prints each one's errno on stderr, and exits. No call has an
 * effect where it is allowed: most have an invalid descriptor.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static void report(const char *name, long result)
{
    char line[64];
    int length =
        snprintf(line, sizeof line, "%s %s\n", name, result < 0 ? strerrorname_np(errno) : "ok");
    syscall(SYS_write, STDERR_FILENO, line, length);
}

static _Noreturn void probe(void)
{
    report("getppid", syscall(SYS_getppid));
    report("open", syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDONLY));
    report("mkdirat", syscall(SYS_mkdirat, -1, "name", 0));
    report("pread64", syscall(SYS_pread64, -1, NULL, 0, 0));
    report("sendmsg", syscall(SYS_sendmsg, -1, NULL, 0));
    report("connect", syscall(SYS_connect, -1, NULL, 0));
    report("tcp_socket", syscall(SYS_socket, AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    report("unix_socket", syscall(SYS_socket, AF_UNIX, SOCK_STREAM, 0));
    report("mmap_exec", syscall(SYS_mmap, NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    report("execve", syscall(SYS_execve, "", NULL, NULL));
    _exit(0);
}

#ifdef PROBE_AT_PREAD
ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    (void)fd, (void)buf, (void)nbytes, (void)offset;
    probe();
}
#else
struct event_base;
int event_base_dispatch(struct event_base *base);

int event_base_dispatch(struct event_base *base)
{
    (void)base;
    probe();
}
#endif
