#include "runtime/shipping/ship_command.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/pidfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/spawn.h"
#include "runtime/streams/signals.h"

enum {
    MAX_QUOTE_LENGTH = 400,
    PIPE_CAPACITY = 64 * 1024
};

struct ship_command {
    pid_t pid;
    int output, signals;
    struct buffer last_words;
};

static void listen_to(struct ship_command *ship_command)
{
    struct buffer *words = &ship_command->last_words;
    ssize_t got = read(ship_command->output, buffer_reserve(words, PIPE_CAPACITY), PIPE_CAPACITY);
    if (got <= 0) {
        fd_close(&ship_command->output);
        return;
    }
    size_t length = words->length + (size_t)got;
    size_t kept = length < MAX_QUOTE_LENGTH ? length : MAX_QUOTE_LENGTH;
    memmove(words->data, words->data + length - kept, kept);
    buffer_set_length(words, kept);
}

static int await_end(struct ship_command *ship_command, uint64_t timeout_ms, struct error *err)
{
    uint64_t deadline = clock_now_ms() + timeout_ms;
    AUTO_FD int pidfd = pidfd_open(ship_command->pid, 0);
    while (clock_now_ms() < deadline) {
        struct pollfd watched[] = {
            {pidfd, POLLIN}, {ship_command->output, POLLIN}, {ship_command->signals, POLLIN}};
        if (pidfd < 0 ||
            (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline)) < 0 && errno != EINTR))
            return error_errno(err, "cannot be waited for");
        if (watched[1].revents)
            listen_to(ship_command);
        if (watched[0].revents)
            return 0;
        if (watched[2].revents)
            return error_set(err, "was interrupted");
    }
    return error_set(err, "did not finish within %" PRIu64 " s", timeout_ms / 1000);
}

static int see_through(struct ship_command *ship_command, uint64_t timeout_ms, struct error *err)
{
    int result = await_end(ship_command, timeout_ms, err);
    int status = -1;
    /* Before the wait, while the group's number cannot be another's. */
    kill(-ship_command->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(ship_command->pid, &status, 0));
    if (result == 0 && status == 0)
        return 0;
    if (result == 0 && WIFEXITED(status))
        error_set(err, "exited with status %d", WEXITSTATUS(status));
    else if (result == 0)
        error_set(err, "was killed by signal %d", WTERMSIG(status));
    struct buffer *words = &ship_command->last_words;
    while (words->length > 0 && isspace((unsigned char)words->data[words->length - 1]))
        buffer_set_length(words, words->length - 1);
    if (words->length > 0) {
        struct error ending = *err;
        error_set(err, "%s: %s", ending.message, words->data);
    }
    return error_context(err, "$" SHIP_COMMAND_VARIABLE);
}

static int start(struct ship_command *ship_command, const char *command, const char *checkpoint,
                 struct error *err)
{
    int ends[2];
    AUTO_FD int input = memfd_create("checkpoint", MFD_CLOEXEC);
    if (input < 0 || fd_write_all(input, checkpoint, strlen(checkpoint)) < 0 ||
        lseek(input, 0, SEEK_SET) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot run $" SHIP_COMMAND_VARIABLE);
    AUTO_FD int their_end = ends[1];
    ship_command->output = ends[0];
    const char *words[] = {"/bin/sh", "-c", command};
    /* A command that runs a task must not set itself off again. */
    const char *variables[] = {SHIP_COMMAND_VARIABLE "="};
    const struct spawn spawn = {.argv = {words, COUNT_OF(words)},
                                .variables = {variables, COUNT_OF(variables)},
                                .inherits_environment = true,
                                .dir = "/",
                                .fds = {input, their_end, their_end},
                                .fd_count = 3};
    ship_command->pid = spawn_start(&spawn, true, err);
    return ship_command->pid < 0 ? -1 : 0;
}

int ship_command_run(const struct shipping *shipping, const char *checkpoint, struct error *err)
{
    struct ship_command ship_command = {.output = -1, .signals = signals_open(err)};
    int result =
        ship_command.signals < 0 || start(&ship_command, shipping->command, checkpoint, err) < 0
            ? -1
            : see_through(&ship_command, shipping->timeout_ms, err);
    signals_close(&ship_command.signals);
    fd_close(&ship_command.output);
    buffer_free(&ship_command.last_words);
    return result;
}
