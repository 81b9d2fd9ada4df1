#include "base/pseudoterminal.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

int terminal_open_peer(int master, int flags)
{
    char path[32];
    unsigned number;
    if (ioctl(master, TIOCSPTLCK, &(int){0}) < 0 || ioctl(master, TIOCGPTN, &number) < 0)
        return -1;
    snprintf(path, sizeof path, "/dev/pts/%u", number);
    return open(path, flags);
}

/*
 * From 2.42 on, glibc's tcgetattr and tcsetattr need TCGETS2 and TCSETS2, which older gVisors lack.
 * So the older requests are made here. Their structure is the start of the C library's.
 */
_Static_assert(offsetof(struct termios, c_cc) == 17, "termios must start as the kernel's does");

int terminal_set_modes(int terminal, const struct termios *modes)
{
    return ioctl(terminal, TCSETS, modes);
}

static int signal_for(const struct termios *modes, char typed)
{
    cc_t key = (cc_t)typed;
    if (!(modes->c_lflag & ISIG) || key == _POSIX_VDISABLE)
        return 0;
    if (key == modes->c_cc[VINTR])
        return SIGINT;
    if (key == modes->c_cc[VQUIT])
        return SIGQUIT;
    return key == modes->c_cc[VSUSP] ? SIGTSTP : 0;
}

size_t terminal_count_plain_keys(int terminal, const char *keys, size_t length, int *signal)
{
    struct termios modes = {0};
    size_t plain = 0;
    ioctl(terminal, TCGETS, &modes);
    *signal = 0;
    while (plain < length && !(*signal = signal_for(&modes, keys[plain])))
        plain++;
    return plain;
}
