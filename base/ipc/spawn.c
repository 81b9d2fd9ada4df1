#include "base/ipc/spawn.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

enum {
    LOADER_TIMEOUT_MS = 10000
};

static int place_descriptors(const struct spawn *spawn)
{
    int count = spawn->fd_count > STDERR_FILENO ? spawn->fd_count : STDERR_FILENO + 1;
    int copies[MAX_SPAWNED_FDS];
    for (int fd = 0; fd < count; fd++) {
        bool is_given = fd < spawn->fd_count && spawn->fds[fd] >= 0;
        int source = is_given ? spawn->fds[fd] : open("/dev/null", O_RDWR | O_CLOEXEC);
        copies[fd] = source < 0 ? -1 : fcntl(source, F_DUPFD_CLOEXEC, MAX_SPAWNED_FDS);
    }
    for (int fd = 0; fd < count; fd++)
        if (dup2(copies[fd], fd) < 0)
            return -1;
    return close_range((unsigned)count, ~0U, CLOSE_RANGE_CLOEXEC);
}

static void execute(const struct spawn *spawn, char **argv, bool detached, pid_t parent)
{
    if (spawn->dies_with_parent && (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent))
        return;
    sigset_t none;
    sigemptyset(&none);
    if ((detached && setsid() < 0) || place_descriptors(spawn) < 0 ||
        sigprocmask(SIG_SETMASK, &none, NULL) < 0 ||
        (!spawn->inherits_environment && clearenv() != 0))
        return;
    if (spawn->dir && chdir(spawn->dir) < 0 && chdir("/") < 0)
        return;
    LIST_EACH (variable, spawn->variables)
        if (putenv(must_strdup(*variable)) != 0)
            return;
    execvp(argv[0], argv);
}

pid_t spawn_start(const struct spawn *spawn, bool detached, struct error *err)
{
    AUTO_FREE char **argv = must_alloc((spawn->argv.count + 1) * sizeof *argv);
    memcpy(argv, spawn->argv.items, spawn->argv.count * sizeof *argv);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(err, "cannot run %s", argv[0]);
    AUTO_FD int report = ends[0];
    pid_t parent = getpid();
    pid_t child = fork();
    if (child == 0) {
        int failures = fcntl(ends[1], F_DUPFD_CLOEXEC, MAX_SPAWNED_FDS);
        execute(spawn, argv, detached, parent);
        int cause = errno;
        fd_write_all(failures, &cause, sizeof cause);
        _exit(EXIT_FAILURE);
    }
    fd_close(&ends[1]);
    int cause = errno;
    if (child > 0 && TEMP_FAILURE_RETRY(read(report, &cause, sizeof cause)) <= 0)
        return child;
    if (child > 0)
        waitpid(child, NULL, 0);
    errno = cause;
    return error_errno(err, "cannot run %s", argv[0]);
}

static int await_exit(const struct spawn_watch *watch, uint64_t timeout_ms, int interrupt,
                      struct error *err)
{
    uint64_t deadline = timeout_ms == NO_DEADLINE ? NO_DEADLINE : clock_now_ms() + timeout_ms;
    AUTO_FD int pidfd = pidfd_open(watch->pid, 0);
    for (;;) {
        /* The output is polled after the exit, so that the child's last write is seen with it. */
        struct pollfd watched[] = {{pidfd, POLLIN},
                                   {watch->read_output ? *watch->output : -1, POLLIN},
                                   {interrupt, POLLIN}};
        if (pidfd < 0 ||
            (poll(watched, COUNT_OF(watched), clock_timeout_ms(deadline)) < 0 && errno != EINTR))
            return error_errno(err, "cannot be waited for");
        if (watch->read_output && watched[1].revents && watch->read_output(watch->context, err) < 0)
            return -1;
        if (watched[0].revents)
            return 0;
        if (watched[2].revents)
            return error_set(err, "was interrupted");
        if (clock_now_ms() >= deadline)
            return error_set(err, "did not finish within %" PRIu64 " s", timeout_ms / 1000);
    }
}

int spawn_wait(const struct spawn_watch *watch, uint64_t timeout_ms, int interrupt, int *status,
               struct error *err)
{
    int result = await_exit(watch, timeout_ms, interrupt, err);
    /* Before the child is reaped, while its number cannot belong to another process or group. */
    if (result < 0 || watch->kills_group)
        kill(watch->kills_group ? -watch->pid : watch->pid, SIGKILL);
    *status = -1;
    TEMP_FAILURE_RETRY(waitpid(watch->pid, status, 0));
    return result;
}

int spawn_check_status(int status, struct error *err)
{
    if (status == 0)
        return 0;
    return WIFEXITED(status) ? error_set(err, "exited with status %d", WEXITSTATUS(status))
                             : error_set(err, "was killed by signal %d", WTERMSIG(status));
}

struct output_pipe {
    int fd;
    struct spawn_output *output;
};

static int take_output(void *context, struct error *err)
{
    struct output_pipe *from = context;
    struct spawn_output *output = from->output;
    for (;;) {
        char extra;
        size_t room = output->capacity - output->length;
        ssize_t got =
            room ? read(from->fd, output->bytes + output->length, room) : read(from->fd, &extra, 1);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
            fd_close(&from->fd);
        if (got <= 0)
            return 0;
        if (room == 0)
            return error_set(err, "printed more than %zu bytes", output->capacity);
        output->length += (size_t)got;
    }
}

int spawn_run(struct spawn spawn, uint64_t timeout_ms, int interrupt, struct spawn_output *output,
              struct error *err)
{
    int ends[2] = {-1, -1};
    if (output && (pipe2(ends, O_CLOEXEC) < 0 || fd_set_nonblocking(ends[0]) < 0))
        return error_errno(err, "cannot run %s", spawn.argv.items[0]);
    struct output_pipe from = {ends[0], output};
    for (; output && spawn.fd_count <= STDOUT_FILENO; spawn.fd_count++)
        spawn.fds[spawn.fd_count] = -1;
    if (output)
        spawn.fds[STDOUT_FILENO] = ends[1];
    const struct spawn_watch watch = {.pid = spawn_start(&spawn, false, err),
                                      .read_output = output ? take_output : NULL,
                                      .output = &from.fd,
                                      .context = &from};
    fd_close(&ends[1]);
    if (watch.pid < 0) {
        fd_close(&from.fd);
        return -1;
    }
    int status;
    int result = spawn_wait(&watch, timeout_ms, interrupt, &status, err);
    fd_close(&from.fd);
    if (output)
        output->was_killed = !WIFEXITED(status);
    if (result < 0 || spawn_check_status(status, err) < 0)
        return error_context(err, "%s", spawn.argv.items[0]);
    return 0;
}

const char *spawn_find_helper(struct arena *arena, const char *name, struct error *err)
{
    static const char *const places[] = {"libexec", "../libexec/sealcell"};
    char self[PATH_MAX] = "";
    if (readlink("/proc/self/exe", self, sizeof self - 1) < 0) {
        error_errno(err, "cannot find this program's own folder");
        return NULL;
    }
    const char *dir = path_parent(arena, self);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const char *path = arena_printf(arena, "%s/%s/%s", dir, places[i], name);
        if (access(path, X_OK) == 0)
            return path;
    }
    error_coded(err, ERROR_BACKEND_UNAVAILABLE, "%s is missing from %s/%s; install sealcell again",
                name, dir, places[1]);
    return NULL;
}

/* The loader's own complaint went to the helper's stderr, so it is asked again, as ldd asks it. */
int spawn_check_libraries(const char *helper, struct error *err)
{
    const char *variable = "LD_TRACE_LOADED_OBJECTS=1";
    char listing[8192] = "";
    struct spawn_output output = {listing, sizeof listing - 1};
    struct error ignored;
    spawn_run((struct spawn){.argv = {&helper, 1}, .variables = {&variable, 1}}, LOADER_TIMEOUT_MS,
              -1, &output, &ignored);
    char *end = strstr(listing, " => not found");
    if (!end)
        return 0;
    *end = '\0';
    const char *tab = strrchr(listing, '\t');
    return error_coded(err, ERROR_BACKEND_UNAVAILABLE,
                       "%s cannot load the library %s; install the package that has it",
                       path_basename(helper), tab ? tab + 1 : listing);
}
