#include "programs/agent/shared_terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/memory.h"

/* Nothing signals that the task has read its line. */
enum {
    LINE_CHECK_MS = 20,
    END_CHECK_MS = 200
};

static void send_modes(struct mux *mux, const struct termios *modes)
{
    mux_send(mux, &(struct mux_frame){FRAME_TERMINAL_MODES, 0, modes, sizeof *modes});
}

static void report_modes(const struct shared_terminal *terminal, struct mux *mux)
{
    struct termios modes = {0};
    if (tcgetattr(terminal->master, &modes) < 0)
        return;
    /* `stty sane` clears it. */
    if (!(modes.c_lflag & EXTPROC)) {
        modes.c_lflag |= EXTPROC;
        tcsetattr(terminal->master, TCSANOW, &modes);
    }
    send_modes(mux, &modes);
}

static int open_pipe(struct mux *mux, enum stream_number number, int *ours)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return -1;
    bool is_input = number == STREAM_INPUT;
    *ours = ends[!is_input];
    mux_attach(mux, number, ends[is_input]);
    return 0;
}

int shared_terminal_open(struct shared_terminal *terminal, int master, struct mux *mux)
{
    terminal->master = master;
    if (fd_set_nonblocking(master) < 0)
        return -1;
    if (!isatty(master))
        return 0;
    terminal->slave = ioctl(master, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (terminal->slave < 0 || ioctl(master, TIOCPKT, &(int){1}) < 0 ||
        open_pipe(mux, STREAM_INPUT, &terminal->keys) < 0 ||
        open_pipe(mux, STREAM_TERMINAL, &terminal->screen) < 0)
        return -1;
    report_modes(terminal, mux);
    return 0;
}

uint64_t shared_terminal_want(const struct shared_terminal *terminal, const struct mux *mux,
                              struct pollfd entries[SHARED_TERMINAL_POLLS])
{
    bool may_read = mux_has_room(mux) && !terminal->screen_is_full;
    entries[0] = terminal->screen_is_full
                     ? (struct pollfd){terminal->screen, POLLOUT}
                     : (struct pollfd){may_read ? terminal->master : -1, POLLIN};
    entries[1] = (struct pollfd){terminal->typed_length == 0 ? terminal->keys : -1, POLLIN};
    if (terminal->slave < 0)
        return NO_DEADLINE;
    if (terminal->is_ending)
        return may_read ? 0 : NO_DEADLINE;
    if (terminal->typed_length > 0)
        return clock_now_ms() + LINE_CHECK_MS;
    return terminal->keys < 0 ? clock_now_ms() + END_CHECK_MS : NO_DEADLINE;
}

static void close_all(struct shared_terminal *terminal)
{
    int *owned[] = {&terminal->master, &terminal->slave, &terminal->keys, &terminal->screen};
    for (size_t i = 0; i < COUNT_OF(owned); i++)
        fd_close(owned[i]);
}

static void take_modes(struct shared_terminal *terminal, struct mux *mux)
{
    struct termios modes;
    ssize_t got = read(terminal->master, &modes, sizeof modes);
    if (got == sizeof modes)
        send_modes(mux, &modes);
    else if (got >= 0 || errno != EAGAIN)
        close_all(terminal);
}

/* A pipe that polls as writable takes PIPE_BUF bytes whole. */
static void take_packet(struct shared_terminal *terminal, struct mux *mux)
{
    char packet[1 + PIPE_BUF];
    terminal->screen_is_full = fd_wait(terminal->screen, POLLOUT, 0) == 0;
    if (terminal->screen_is_full)
        return;
    ssize_t got = read(terminal->master, packet, sizeof packet);
    if (got > 0 && packet[0] == TIOCPKT_DATA)
        (void)!write(terminal->screen, packet + 1, (size_t)got - 1);
    else if (got > 0)
        report_modes(terminal, mux);
    else if (got == 0 || errno != EAGAIN || terminal->is_ending)
        close_all(terminal);
}

static void take_keys(struct shared_terminal *terminal)
{
    ssize_t got = read(terminal->keys, terminal->typed, sizeof terminal->typed);
    if (got == 0)
        fd_close(&terminal->keys);
    terminal->typed_length = got > 0 ? (size_t)got : 0;
}

/* EXTPROC keeps no line ends, so the task gets a line only once it has read the last. */
static void give_keys(struct shared_terminal *terminal)
{
    struct termios modes;
    if (fd_wait(terminal->slave, POLLIN, 0) != 0 || tcgetattr(terminal->master, &modes) < 0)
        return;
    bool has_lines = modes.c_lflag & ICANON;
    if (terminal->typed_length == 0) {
        if (has_lines)
            (void)!write(terminal->master, &modes.c_cc[VEOF], 1);
        return;
    }
    const char *line_end = has_lines ? memchr(terminal->typed, '\n', terminal->typed_length) : NULL;
    size_t length = line_end ? (size_t)(line_end + 1 - terminal->typed) : terminal->typed_length;
    ssize_t written = write(terminal->master, terminal->typed, length);
    if (written <= 0)
        return;
    terminal->typed_length -= (size_t)written;
    memmove(terminal->typed, terminal->typed + written, terminal->typed_length);
}

void shared_terminal_move(struct shared_terminal *terminal,
                          const struct pollfd entries[SHARED_TERMINAL_POLLS], struct mux *mux)
{
    if (terminal->slave < 0) {
        if (entries[0].revents)
            take_modes(terminal, mux);
        return;
    }
    if (entries[1].revents)
        take_keys(terminal);
    if (!terminal->is_ending && (terminal->typed_length > 0 || terminal->keys < 0))
        give_keys(terminal);
    if (entries[0].revents || terminal->is_ending)
        take_packet(terminal, mux);
}

void shared_terminal_end(struct shared_terminal *terminal, struct mux *mux)
{
    terminal->is_ending = true;
    if (terminal->screen < 0)
        mux_end_when_dry(mux, STREAM_TERMINAL);
}
