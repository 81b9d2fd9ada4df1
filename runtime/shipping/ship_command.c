#include "runtime/shipping/ship_command.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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
    struct buffer tail; /* the end of its output, to quote in an error */
};

static int keep_tail(void *context, struct error *err)
{
    (void)err;
    struct ship_command *ship_command = context;
    struct buffer *tail = &ship_command->tail;
    ssize_t got = read(ship_command->output, buffer_reserve(tail, PIPE_CAPACITY), PIPE_CAPACITY);
    if (got <= 0) {
        fd_close(&ship_command->output);
        return 0;
    }
    size_t length = tail->length + (size_t)got;
    size_t kept = length < MAX_QUOTE_LENGTH ? length : MAX_QUOTE_LENGTH;
    memmove(tail->data, tail->data + length - kept, kept);
    buffer_set_length(tail, kept);
    return 0;
}

static int finish(struct ship_command *ship_command, uint64_t timeout_ms, struct error *err)
{
    const struct spawn_watch watch = {.pid = ship_command->pid,
                                      .kills_group = true,
                                      .read_output = keep_tail,
                                      .output = &ship_command->output,
                                      .context = ship_command};
    int status;
    if (spawn_wait(&watch, timeout_ms, ship_command->signals, &status, err) == 0 &&
        spawn_check_status(status, err) == 0)
        return 0;
    struct buffer *tail = &ship_command->tail;
    while (tail->length > 0 && isspace((unsigned char)tail->data[tail->length - 1]))
        buffer_set_length(tail, tail->length - 1);
    if (tail->length > 0) {
        struct error ending = *err;
        error_set(err, "%s: %s", ending.message, tail->data);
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
    /* If the command runs a task, that task must not start the command again. */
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

int ship_command_run(const struct shipping *shipping, struct shipment *shipment, struct error *err)
{
    struct ship_command ship_command = {.output = -1, .signals = signals_open(err)};
    int result = ship_command.signals < 0 ||
                         start(&ship_command, shipping->setting, shipment->checkpoint, err) < 0
                     ? -1
                     : finish(&ship_command, shipping->timeout_ms, err);
    signals_close(&ship_command.signals);
    fd_close(&ship_command.output);
    buffer_free(&ship_command.tail);
    return result;
}
