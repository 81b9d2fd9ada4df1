/*
 * The task's terminal is the guest's own. The jail's terminal is raw, and carries only bytes and
 * the window's size. The agent reports when the task has emptied its stdin, and only then does the
 * supervisor remove those bytes from the caller's pipe. The task's last event is held back until
 * its output has reached the host.
 */
#include "programs/relay/streams.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* More than a pipe at each end and a window hold, until a stream has moved megabytes. */
enum {
    LAST_PIPE_SIZE = 4 * LARGE_WINDOW
};

static bool has_terminal(const struct sandbox_spec *task)
{
    return task->stdio[STDIN_FILENO] < 0;
}

bool streams_are_merged(const struct sandbox_spec *task)
{
    struct stat output, errors;
    return task->stdio[STDERR_FILENO] >= 0 && fstat(STDOUT_FILENO, &output) == 0 &&
           fstat(STDERR_FILENO, &errors) == 0 && output.st_dev == errors.st_dev &&
           output.st_ino == errors.st_ino;
}

/* Only the guest's line discipline should apply. */
static int make_raw(void)
{
    struct termios modes;
    if (tcgetattr(STDIN_FILENO, &modes) < 0)
        return -1;
    cfmakeraw(&modes);
    modes.c_iflag &= ~(tcflag_t)(IXOFF | IUCLC);
    return tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

int streams_follow_modes(const struct termios *tasks)
{
    struct termios modes;
    if (tcgetattr(STDIN_FILENO, &modes) < 0)
        return -1;
    modes.c_iflag = tasks->c_iflag;
    modes.c_lflag = tasks->c_lflag | EXTPROC;
    modes.c_oflag &= ~(tcflag_t)OPOST; /* the guest's has done that */
    memcpy(modes.c_cc, tasks->c_cc, sizeof modes.c_cc);
    return tcsetattr(STDIN_FILENO, TCSANOW, &modes);
}

static int attach(struct mux *mux, enum stream_number number, int fd, struct error *err)
{
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy < 0)
        return error_errno(err, "cannot use the task's streams");
    mux_attach(mux, number, copy);
    return 0;
}

int streams_connect(struct mux *mux, const struct sandbox_spec *task, struct error *err)
{
    if (spec_shares_terminal(task)) {
        mux_expect(mux, STREAM_TERMINAL, STREAM_RECEIVES);
        if (attach(mux, STREAM_TERMINAL, STDIN_FILENO, err) < 0)
            return -1;
    } else if (has_terminal(task) && make_raw() < 0) {
        return error_errno(err, "cannot use the task's terminal");
    }
    mux_expect(mux, STREAM_INPUT, STREAM_SENDS);
    mux_expect(mux, STREAM_OUTPUT, STREAM_RECEIVES);
    mux_expect(mux, STREAM_ERRORS, STREAM_RECEIVES);
    if (attach(mux, STREAM_OUTPUT, STDOUT_FILENO, err) < 0)
        return -1;
    return attach(mux, STREAM_ERRORS, STDERR_FILENO, err);
}

int streams_start_input(struct mux *mux, struct error *err)
{
    return attach(mux, STREAM_INPUT, STDIN_FILENO, err);
}

void streams_pass_size(struct mux *mux, const struct sandbox_spec *task)
{
    struct winsize size;
    if (has_terminal(task) && ioctl(STDIN_FILENO, TIOCGWINSZ, &size) == 0)
        mux_send(mux, &(struct mux_frame){FRAME_RESIZE, 0, &size, sizeof size});
}

void streams_make_room(void)
{
    fcntl(STDOUT_FILENO, F_SETPIPE_SZ, LAST_PIPE_SIZE);
    fcntl(STDERR_FILENO, F_SETPIPE_SZ, LAST_PIPE_SIZE);
}

static unsigned count_outputs(const struct mux *mux, enum stream_state state)
{
    unsigned count = 0;
    for (enum stream_number number = STREAM_OUTPUT; number <= STREAM_TERMINAL; number++)
        count += mux_stream_state(mux, number) == state;
    return count;
}

bool streams_are_delivered(const struct mux *mux)
{
    return count_outputs(mux, STREAM_MOVING) == 0 && !streams_are_stalled(mux);
}

bool streams_are_stalled(const struct mux *mux)
{
    return count_outputs(mux, STREAM_STALLED) > 0;
}

int streams_take_stalled(struct mux *mux, size_t max, struct buffer *out)
{
    for (enum stream_number number = STREAM_OUTPUT; number <= STREAM_TERMINAL; number++) {
        if (mux_stream_state(mux, number) != STREAM_STALLED)
            continue;
        mux_divert(mux, number, max, out);
        return (int)(number - STREAM_OUTPUT);
    }
    return -1;
}
