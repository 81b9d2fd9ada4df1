#include "programs/agent/pipe_pump.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/memory.h"

/* The mux enlarges a busy stream's pipe. The other two follow, but add little to what waits. */
enum {
    SIZE_DIVISOR = 4
};

/* Returns how many bytes are now in the middle pipe, or 0 at the end of the stream. */
static size_t fill(const struct pipe_pump *pump)
{
    for (bool waits = true;;) {
        ssize_t got = splice(pump->from, NULL, pump->middle[1], NULL, INT_MAX, SPLICE_F_NONBLOCK);
        if (got >= 0 || errno != EAGAIN || !waits)
            return got > 0 ? (size_t)got : 0;
        struct pollfd watched[] = {{pump->from, POLLIN}, {pump->to}, {pump->stop_waiting, POLLIN}};
        poll(watched, COUNT_OF(watched), -1);
        if (watched[1].revents)
            return 0;
        waits = !watched[2].revents;
    }
}

/* Fails if the reader has gone. */
static int drain(struct pipe_pump *pump, size_t length)
{
    while (length > 0) {
        pthread_mutex_lock(&pump->moving);
        ssize_t moved = splice(pump->middle[0], NULL, pump->to, NULL, length, SPLICE_F_NONBLOCK);
        bool is_full = moved < 0 && errno == EAGAIN;
        if (moved > 0)
            __atomic_add_fetch(&pump->moved, (uint64_t)moved, __ATOMIC_RELEASE);
        pthread_mutex_unlock(&pump->moving);
        if (is_full)
            poll(&(struct pollfd){pump->to, POLLOUT}, 1, -1);
        else if (moved <= 0)
            return -1;
        else
            length -= (size_t)moved;
    }
    return 0;
}

static void follow_size(const struct pipe_pump *pump, int *size)
{
    int task_side = pump->mux_side == pump->from ? pump->to : pump->from;
    int wanted = fcntl(pump->mux_side, F_GETPIPE_SZ) / SIZE_DIVISOR;
    if (wanted <= *size)
        return;
    *size = wanted;
    fcntl(pump->middle[0], F_SETPIPE_SZ, wanted);
    if (fcntl(task_side, F_GETPIPE_SZ) < wanted)
        fcntl(task_side, F_SETPIPE_SZ, wanted);
}

static void close_pipes(struct pipe_pump *pump)
{
    fd_close(&pump->from);
    fd_close(&pump->to);
    fd_close(&pump->middle[0]);
    fd_close(&pump->middle[1]);
}

static void run(void *context)
{
    struct pipe_pump *pump = context;
    int size = fcntl(pump->middle[0], F_GETPIPE_SZ);
    for (size_t length; (length = fill(pump)) > 0 && drain(pump, length) == 0;)
        follow_size(pump, &size);
    close_pipes(pump);
}

int pipe_pump_start(struct pipe_pump *pump, int task_pipe, bool is_input)
{
    int ends[2] = {-1, -1};
    bool has_pipe = pipe2(ends, O_CLOEXEC) == 0;
    AUTO_FD int given = ends[is_input];
    int kept = ends[!is_input];
    *pump = (struct pipe_pump){.from = is_input ? kept : task_pipe,
                               .to = is_input ? task_pipe : kept,
                               .middle = {-1, -1},
                               .mux_side = kept,
                               .stop_waiting = has_pipe ? eventfd(0, EFD_CLOEXEC) : -1,
                               .moving = PTHREAD_MUTEX_INITIALIZER};
    if (pump->stop_waiting < 0 || pipe2(pump->middle, O_CLOEXEC) < 0 ||
        background_start(&pump->thread, run, pump) < 0) {
        close_pipes(pump);
        fd_close(&pump->stop_waiting);
        return -1;
    }
    pump->is_started = true;
    return fd_take(&given);
}

void pipe_pump_end_when_dry(const struct pipe_pump *pump)
{
    eventfd_write(pump->stop_waiting, 1);
}

/* Unlike FIONREAD, poll does not take a pipe's lock. */
bool pipe_pump_was_read_up_to(const struct pipe_pump *pump, int task_end, uint64_t total)
{
    struct pollfd unread = {task_end, POLLIN};
    return __atomic_load_n(&pump->moved, __ATOMIC_ACQUIRE) == total && poll(&unread, 1, 0) >= 0 &&
           !(unread.revents & POLLIN);
}

int64_t pipe_pump_count_read(struct pipe_pump *pump, int task_end)
{
    int unread;
    pthread_mutex_lock(&pump->moving);
    int64_t count = ioctl(task_end, FIONREAD, &unread) < 0 ? -1 : (int64_t)pump->moved - unread;
    pthread_mutex_unlock(&pump->moving);
    return count;
}
