#include "backends/gvisor/agent/piped_terminal.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "base/fs/fd.h"

/* The kernel's termios, which is the start of the C library's: see base/pseudoterminal.c. */
enum {
    KERNEL_MODES_SIZE = 36
};

int piped_terminal_open(struct piped_terminal *terminal, const struct sandbox_spec *spec,
                        int *listener)
{
    struct stat status;
    if (spec->stdio[0] < 0 || !(spec->terminal_modes.c_lflag & EXTPROC))
        return 0;
    if (fstat(spec->stdio[0], &status) < 0)
        return -1;
    *terminal = (struct piped_terminal){true, status.st_dev, status.st_ino, spec->terminal_modes,
                                        spec->terminal_size};
    return fd_socket_pair(SOCK_SEQPACKET, &terminal->changes, listener);
}

/* ptrace moves whole words, so the last one may overlap the one before. Returns an errno, or 0. */
static int copy(pid_t thread, uint64_t address, void *bytes, size_t length, bool is_to_thread)
{
    for (size_t next = 0; next < length; next += sizeof(long)) {
        size_t at = MIN(next, length - sizeof(long));
        long word;
        memcpy(&word, (char *)bytes + at, sizeof word);
        errno = 0;
        if (is_to_thread)
            ptrace(PTRACE_POKEDATA, thread, address + at, word);
        else
            word = ptrace(PTRACE_PEEKDATA, thread, address + at, NULL);
        if (errno != 0)
            return EFAULT;
        memcpy((char *)bytes + at, &word, sizeof word);
    }
    return 0;
}

int piped_terminal_answer(struct piped_terminal *terminal, pid_t thread,
                          const struct traced_call *call)
{
    const uint32_t request = (uint32_t)call->arguments[1];
    const uint64_t address = call->arguments[2];
    char link[48];
    struct stat status;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", thread, (int)call->arguments[0]);
    if (!terminal->exists || stat(link, &status) < 0 || status.st_dev != terminal->device ||
        status.st_ino != terminal->inode)
        return -1;
    if (request == TIOCGWINSZ)
        return copy(thread, address, &terminal->size, sizeof terminal->size, true);
    struct termios modes = terminal->modes;
    int errnum = copy(thread, address, &modes, KERNEL_MODES_SIZE, request == TCGETS);
    if (errnum != 0 || request == TCGETS)
        return errnum;
    terminal->modes = modes;
    return send(terminal->changes, &modes, sizeof modes, MSG_NOSIGNAL) < 0 ? EIO : 0;
}
