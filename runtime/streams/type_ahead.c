/* Giving keys back takes TIOCSTI, which needs root or dev.tty.legacy_tiocsti=1. */
#include "runtime/streams/type_ahead.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "runtime/streams/timed_io.h"

enum {
    TERMINAL_QUEUE_SIZE = 4095
};

void type_ahead_note(struct type_ahead *typed, const struct termios *modes, char key)
{
    struct buffer *text = &typed->text;
    bool is_plain = (unsigned char)key >= ' ' || key == '\t' || key == '\r' || key == '\n';
    typed->is_lost |= text->length == TERMINAL_QUEUE_SIZE;
    if (typed->is_lost)
        return;
    if ((cc_t)key == modes->c_cc[VERASE]) {
        if (text->length > 0 && text->data[text->length - 1] != '\n')
            buffer_set_length(text, text->length - 1);
    } else if (is_plain) {
        buffer_putc(text, (char)(key == '\r' ? '\n' : key));
    } else {
        typed->is_lost = true;
    }
}

bool type_ahead_is_unread(const struct type_ahead *typed, int master)
{
    if (typed->is_lost || typed->text.length == 0)
        return false;
    AUTO_FD int slave = ioctl(master, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    int unread;
    if (tcgetattr(slave, &modes) < 0)
        return false;
    /* poll waits for keys in transit, and without ICANON an unfinished line counts too. */
    poll(&(struct pollfd){slave, POLLIN}, 1, 0);
    modes.c_lflag &= ~(tcflag_t)ICANON;
    return tcsetattr(slave, TCSANOW, &modes) == 0 && ioctl(slave, FIONREAD, &unread) == 0 &&
           (size_t)unread == typed->text.length;
}

void type_ahead_give_back(struct type_ahead *typed)
{
    struct buffer *text = &typed->text;
    if (poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0) > 0) {
        ssize_t got = timed_read(STDIN_FILENO, buffer_reserve(text, TERMINAL_QUEUE_SIZE),
                                 TERMINAL_QUEUE_SIZE);
        buffer_set_length(text, text->length + (got > 0 ? (size_t)got : 0));
    }
    /* The queue would cut a longer text in the middle of a command. */
    for (size_t i = 0; text->length <= TERMINAL_QUEUE_SIZE && i < text->length; i++)
        if (ioctl(STDIN_FILENO, TIOCSTI, &text->data[i]) < 0)
            break;
}
