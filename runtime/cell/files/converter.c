#include "runtime/cell/files/converter.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/ipc/spawn.h"
#include "runtime/files/unpack_protocol.h"

#define UNPACKER "sealcell-unpack"

enum {
    MAX_VERDICT_SIZE = 8192
};

static int open_pipe(int *ours, int *theirs, bool we_write)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    *ours = ends[we_write];
    *theirs = ends[!we_write];
    return fd_set_nonblocking(*ours);
}

static void close_pipes(struct converter *converter)
{
    fd_close(&converter->input);
    fd_close(&converter->output);
    fd_close(&converter->verdict);
}

static pid_t spawn_helper(struct converter *converter, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int source = -1, destination = -1, verdict = -1;
    const char *helper = spawn_find_helper(&arena, UNPACKER, err);
    if (!helper)
        return -1;
    if (open_pipe(&converter->input, &source, true) < 0 ||
        open_pipe(&converter->output, &destination, false) < 0 ||
        open_pipe(&converter->verdict, &verdict, false) < 0)
        return error_errno(err, "cannot start the unpacker");
    struct spawn spawn = {
        .fds = {-1, verdict,
                -1, [UNPACK_SOURCE_FD] = source, [UNPACK_DESTINATION_FD] = destination},
        .fd_count = UNPACK_DESTINATION_FD + 1};
    LIST_PUSH(&arena, spawn.argv, helper);
    LIST_PUSH(&arena, spawn.argv,
              arena_printf(&arena, "{\"parent\":%d,\"for_cell\":true}", getpid()));
    return spawn_start(&spawn, true, err);
}

int converter_start(struct converter *converter, struct error *err)
{
    *converter = (struct converter){.input = -1, .output = -1, .verdict = -1};
    pid_t pid = spawn_helper(converter, err);
    if (pid < 0) {
        close_pipes(converter);
        return -1;
    }
    converter->pid = pid;
    return 0;
}

/* It prints its verdict before it exits, and its output ends only then. */
int converter_conclude(struct converter *converter, json_t *fields, struct error *err)
{
    static const char *const counts[] = {"files", "bytes", "skipped"};
    char text[MAX_VERDICT_SIZE];
    ssize_t length = read(converter->verdict, text, sizeof text);
    AUTO_JSON *verdict = length > 0 ? json_loadb(text, (size_t)length, 0, NULL) : NULL;
    const char *problem = json_get_string(verdict, "error");
    if (problem)
        return error_coded(err, ERROR_INVALID_REQUEST, "the archive is refused: %.900s", problem);
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        const json_t *count = json_object_get(verdict, counts[i]);
        if (!json_is_integer(count) || (uint64_t)json_integer_value(count) > JSON_MAX_INTEGER)
            return error_coded(err, ERROR_FILE_ERROR,
                               UNPACKER " died: it lacks a library, or the archive took more than "
                                        "%d MiB of memory or %d s of CPU time",
                               UNPACK_CELL_MEMORY >> 20, UNPACK_CELL_CPU_S);
        json_object_set_new(fields, counts[i], json_integer(json_integer_value(count)));
    }
    return 0;
}

void converter_stop(struct converter *converter)
{
    if (converter->pid == 0)
        return;
    kill(converter->pid, SIGKILL);
    while (waitpid(converter->pid, NULL, 0) < 0 && errno == EINTR)
        continue;
    close_pipes(converter);
    converter->pid = 0;
}
