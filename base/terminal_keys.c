#include "base/terminal_keys.h"

#include <signal.h>
#include <termios.h>
#include <unistd.h>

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
    tcgetattr(terminal, &modes);
    *signal = 0;
    while (plain < length && !(*signal = signal_for(&modes, keys[plain])))
        plain++;
    return plain;
}
