#include "programs/agent/keyboard.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/pseudoterminal.h"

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
    int signal;
    if (keyboard->used == keyboard->length)
        read_keys(keyboard);
    const char *next = keyboard->typed + keyboard->used;
    size_t left = keyboard->length - keyboard->used;
    size_t plain = terminal_count_plain_keys(master, next, left, &signal);
    if (left > 0 && plain == 0) {
        keyboard->used++;
        return signal;
    }
    ssize_t written = plain > 0 ? write(master, next, plain) : 0;
    if (written >= 0 || errno != EAGAIN)
        keyboard->used += written >= 0 ? (size_t)written : plain;
    return 0;
}
