#include "programs/agent/keyboard.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

#include "base/fs/fd.h"

int keyboard_open(struct keyboard *keyboard)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    *keyboard = (struct keyboard){ends[0]};
    return ends[1];
}

struct pollfd keyboard_wants(const struct keyboard *keyboard, int master)
{
    return keyboard->used < keyboard->length ? (struct pollfd){master, POLLOUT}
                                             : (struct pollfd){keyboard->keys, POLLIN};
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

static void read_keys(struct keyboard *keyboard)
{
    ssize_t got = read(keyboard->keys, keyboard->typed, sizeof keyboard->typed);
    if (got == 0)
        fd_close(&keyboard->keys);
    keyboard->length = got > 0 ? (size_t)got : 0;
    keyboard->used = 0;
}

int keyboard_move(struct keyboard *keyboard, int master)
{
    struct termios modes = {0};
    if (keyboard->used == keyboard->length)
        read_keys(keyboard);
    tcgetattr(master, &modes);
    const char *next = keyboard->typed + keyboard->used;
    size_t left = keyboard->length - keyboard->used, plain = 0;
    while (plain < left && !signal_for(&modes, next[plain]))
        plain++;
    if (left > 0 && plain == 0) {
        keyboard->used++;
        return signal_for(&modes, *next);
    }
    ssize_t written = plain > 0 ? write(master, next, plain) : 0;
    if (written >= 0 || errno != EAGAIN)
        keyboard->used += written >= 0 ? (size_t)written : plain;
    return 0;
}
