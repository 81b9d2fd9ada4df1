/*
 * sealcell-agent: runs a task inside a guest. It may be pid 1, with the console as stderr.
 *
 * It is root in the guest, and the host does not trust it. Its hostile input is the task.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/agent/agent.h"

static const struct guest_kernel *const kernels[] = {
    &linux_kernel,
    &gvisor_kernel,
    NULL,
};

static const struct guest_kernel *kernel_find(const char *name)
{
    const struct guest_kernel *const *kernel = kernels;
    while (*kernel && !text_equal((*kernel)->name, name))
        kernel++;
    return *kernel;
}

static int make_sockets(struct agent_sockets *io_proc, struct agent_sockets *task_proc)
{
    if (fd_socket_pair(SOCK_SEQPACKET, &io_proc->notes, &task_proc->notes) < 0 ||
        fd_socket_pair(SOCK_STREAM, &io_proc->guest_config, &task_proc->guest_config) < 0 ||
        fd_socket_pair(SOCK_STREAM, &io_proc->fuse, &task_proc->fuse) < 0 ||
        fd_socket_pair(SOCK_STREAM, &io_proc->sync, &task_proc->sync) < 0)
        return -1;
    return fd_socket_pair(SOCK_SEQPACKET, &io_proc->egress_listeners, &task_proc->egress_listeners);
}

static void close_sockets(struct agent_sockets *sockets)
{
    fd_close(&sockets->notes);
    fd_close(&sockets->guest_config);
    fd_close(&sockets->fuse);
    fd_close(&sockets->sync);
    fd_close(&sockets->egress_listeners);
}

static int run(const struct guest_kernel *kernel, char *const *arguments, struct error *err)
{
    struct agent_sockets io_proc, task_proc;
    sigset_t blocked;
    struct guest_channel channel = {-1, -1};
    if (kernel->boot(arguments, &channel, err) < 0)
        return error_context(err, "cannot boot");
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGCHLD);
    if (sigprocmask(SIG_BLOCK, &blocked, NULL) < 0 || make_sockets(&io_proc, &task_proc) < 0)
        return error_errno(err, "cannot prepare the task process");
    pid_t child = fork();
    if (child < 0)
        return error_errno(err, "cannot start the task process");
    if (child == 0) {
        fd_close(&channel.mux);
        fd_close(&channel.ring);
        close_sockets(&io_proc);
        task_proc_run(kernel, &task_proc);
        _exit(EXIT_SUCCESS);
    }
    close_sockets(&task_proc);
    return io_proc_run(kernel, channel, child, &io_proc, err);
}

int main(int argc, char **argv)
{
    const struct guest_kernel *kernel = argc > 1 ? kernel_find(argv[1]) : NULL;
    struct error err;
    int result = kernel
                     ? run(kernel, argv + 2, &err)
                     : error_set(&err, "sealcell runs this in a guest, as: KERNEL [ARGUMENT]...");
    fprintf(stderr, "sealcell-agent: %s\n", result < 0 ? err.message : "the relay has gone");
    return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
