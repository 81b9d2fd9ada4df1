#include "runtime/streams/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"

/* Job control does not apply to a terminal that is not our controlling one. */
static bool in_foreground(void)
{
    pid_t foreground = tcgetpgrp(STDIN_FILENO);
    return foreground < 0 || foreground == getpgrp();
}

void terminal_detect(struct terminal *terminal, struct termios *task_modes)
{
    if (line_settings_original(&terminal->modes) < 0 || !in_foreground())
        return;
    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &terminal->size) == 0) {
        terminal->use = TERMINAL_RAW;
    } else if ((fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_RDWR &&
               ioctl(STDIN_FILENO, TIOCGWINSZ, &terminal->size) == 0) {
        terminal->use = TERMINAL_SHARED;
        /* A pager may have started first, and its settings are not the task's. */
        terminal->modes.c_lflag |= EXTPROC | ICANON | ECHO | ISIG;
        terminal->modes.c_iflag |= ICRNL;
    }
    *task_modes = terminal->modes;
}

int terminal_attach(struct terminal *terminal, int master)
{
    if ((terminal->master = fcntl(master, F_DUPFD_CLOEXEC, 0)) < 0)
        return -1;
    if (terminal->use == TERMINAL_SHARED &&
        ((terminal->slave = ioctl(master, TIOCGPTPEER, O_RDONLY | O_NOCTTY | O_CLOEXEC)) < 0 ||
         ioctl(master, TIOCPKT, &(int){1}) < 0))
        return -1;
    terminal_update(terminal);
    return 0;
}

static void follow_task(struct terminal *terminal)
{
    struct termios wanted;
    if (tcgetattr(terminal->master, &wanted) < 0)
        return;
    /* `stty sane` clears it. */
    if (!(wanted.c_lflag & EXTPROC)) {
        wanted.c_lflag |= EXTPROC;
        tcsetattr(terminal->master, TCSANOW, &wanted);
    }
    /* The rest of the pipeline writes to our terminal too. */
    wanted.c_oflag = terminal->modes.c_oflag;
    if (line_settings_differ(&wanted, &terminal->modes))
        line_settings_change(&terminal->settings, &wanted);
    else
        line_settings_restore(&terminal->settings);
}

static void make_raw(struct terminal *terminal)
{
    struct termios raw = terminal->modes;
    cfmakeraw(&raw);
    line_settings_change(&terminal->settings, &raw);
}

void terminal_update(struct terminal *terminal)
{
    if (terminal->use == TERMINAL_RAW && in_foreground()) {
        make_raw(terminal);
    } else if (terminal->use == TERMINAL_SHARED && in_foreground()) {
        follow_task(terminal);
    }
    int sized = terminal->use == TERMINAL_RAW ? STDOUT_FILENO : STDIN_FILENO;
    if (terminal->master >= 0 && ioctl(sized, TIOCGWINSZ, &terminal->size) == 0)
        ioctl(terminal->master, TIOCSWINSZ, &terminal->size);
}

/* A pager turns line editing off, and another program's password prompt turns echo off. */
static bool is_anothers(const struct terminal *terminal)
{
    struct termios now;
    return !terminal->settings.are_changed && !isatty(STDOUT_FILENO) &&
           tcgetattr(STDIN_FILENO, &now) == 0 && (now.c_lflag & (ICANON | ECHO)) != (ICANON | ECHO);
}

bool terminal_may_read(const struct terminal *terminal)
{
    /* EXTPROC keeps no line ends, so the task gets a line only once it has read the last. */
    struct pollfd unread = {terminal->slave, POLLIN};
    return in_foreground() && !is_anothers(terminal) && poll(&unread, 1, 0) <= 0;
}

void terminal_note_keys(struct terminal *terminal, const char *keys, size_t length)
{
    for (size_t i = 0; terminal->use != TERMINAL_UNUSED && i < length; i++) {
        cc_t key = (cc_t)keys[i];
        type_ahead_note(&terminal->type_ahead, &terminal->modes, keys[i]);
        if (key == _POSIX_VDISABLE || !terminal->settings.are_changed)
            continue;
        if (key == terminal->modes.c_cc[VSUSP])
            terminal->suspend_typed_at = clock_now_ms();
        else if (key == terminal->modes.c_cc[VINTR] || key == '\r' || key == '\n')
            terminal->interrupt_typed = key == terminal->modes.c_cc[VINTR];
    }
}

bool terminal_pass_end_of_input(const struct terminal *terminal)
{
    struct termios modes;
    if (tcgetattr(terminal->master, &modes) < 0)
        return false;
    bool is_passed =
        !(modes.c_lflag & ICANON) || write(terminal->master, &modes.c_cc[VEOF], 1) == 1;
    return is_passed && isatty(STDIN_FILENO);
}

void terminal_restore(struct terminal *terminal)
{
    line_settings_restore(&terminal->settings);
    terminal->suspend_typed_at = 0;
}

void terminal_close(struct terminal *terminal)
{
    if (type_ahead_is_unread(&terminal->type_ahead, terminal->master) && in_foreground() &&
        !is_anothers(terminal)) {
        make_raw(terminal);
        type_ahead_give_back(&terminal->type_ahead);
    }
    buffer_free(&terminal->type_ahead.text);
    terminal_restore(terminal);
    fd_close(&terminal->master);
    fd_close(&terminal->slave);
}
