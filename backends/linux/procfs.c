#include "backends/linux/procfs.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    MAX_TABLE_SIZE = 256 * 1024 * 1024
};

/* Fields of /proc/PID/stat, numbered as proc(5) does. */
enum {
    STAT_PARENT = 4,
    STAT_UTIME = 14,
    STAT_CSTIME = 17,
    STAT_THREADS = 20,
    STAT_START = 22,
    STAT_RSS = 24
};

static int read_process_file(pid_t pid, const char *file, char *text, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, file);
    int result = file_read_small(AT_FDCWD, path, text, size);
    if (result < 0 && errno == ENOENT)
        errno = ESRCH;
    return result;
}

int procfs_read_process(pid_t pid, struct process_info *out)
{
    char text[1024];
    if (read_process_file(pid, "stat", text, sizeof text) < 0)
        return -1;
    /* The name is the task's to choose, and may hold spaces and parentheses. */
    const char *name = strchr(text, '(');
    char *at = strrchr(text, ')');
    if (!name || !at || strlen(at) < 4) {
        errno = ESRCH;
        return -1;
    }
    *out = (struct process_info){.pid = pid, .state = at[2]};
    snprintf(out->name, sizeof out->name, "%.*s", (int)(at - name - 1), name + 1);
    at += 3;
    uint64_t fields[STAT_RSS + 1] = {0};
    for (int field = STAT_PARENT; field <= STAT_RSS; field++)
        fields[field] = strtoull(at, &at, 10);
    for (int field = STAT_UTIME; field <= STAT_CSTIME; field++)
        out->cpu_time_ms += fields[field] * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
    out->parent = (pid_t)fields[STAT_PARENT];
    out->threads = fields[STAT_THREADS];
    out->start_time = fields[STAT_START];
    out->resident_bytes = fields[STAT_RSS] * (uint64_t)sysconf(_SC_PAGESIZE);
    return 0;
}

int procfs_open_process(pid_t pid, uint64_t start_time)
{
    AUTO_FD int pidfd = pidfd_open(pid, 0);
    struct process_info process;
    if (pidfd < 0 && (errno == EINVAL || errno == ENOENT))
        errno = ESRCH; /* the number now belongs to a thread */
    if (pidfd < 0)
        return -1;
    if (procfs_read_process(pid, &process) < 0) {
        /* Mounted with hidepid, /proc hides even our own processes once they are not dumpable. */
        if (errno == ESRCH)
            errno = pidfd_send_signal(pidfd, 0, NULL, 0) == 0 && fd_wait(pidfd, POLLIN, 0) == 0
                        ? EACCES
                        : ESRCH;
        return -1;
    }
    if (process.start_time == start_time)
        return fd_take(&pidfd);
    errno = ESRCH;
    return -1;
}

int procfs_open_living_process(pid_t pid, uint64_t start_time)
{
    AUTO_FD int pidfd = procfs_open_process(pid, start_time);
    if (pidfd < 0 || fd_wait(pidfd, POLLIN, 0) <= 0)
        return fd_take(&pidfd);
    errno = ESRCH;
    return -1;
}

static void add_children(struct arena *arena, pid_t parent, process_list *processes)
{
    char path[NAME_MAX + 16];
    snprintf(path, sizeof path, "/proc/%d/task", parent);
    AUTO_DIR struct dir_reader threads = {0};
    if (dir_open(&threads, AT_FDCWD, path) < 0)
        return;
    while (dir_next(&threads) > 0) {
        AUTO_BUFFER struct buffer children = {0};
        struct error gone;
        snprintf(path, sizeof path, "%s/children", threads.name);
        if (file_read(threads.fd, path, MAX_TABLE_SIZE, &children, &gone) < 0)
            continue;
        char *at = children.data;
        struct process_info child;
        for (pid_t pid; (pid = (pid_t)strtol(at, &at, 10)) > 0;)
            if (procfs_read_process(pid, &child) == 0 && child.parent == parent)
                LIST_PUSH(arena, *processes, child);
    }
}

/* For a parent that hidepid hides. There, /proc lists only this user's processes. */
static void search_for_children(struct arena *arena, pid_t parent, process_list *processes)
{
    AUTO_DIR struct dir_reader proc = {0};
    if (dir_open(&proc, AT_FDCWD, "/proc") < 0)
        return;
    while (dir_next(&proc) > 0) {
        pid_t pid = (pid_t)strtol(proc.name, NULL, 10);
        struct process_info child;
        if (pid > 0 && procfs_read_process(pid, &child) == 0 && child.parent == parent)
            LIST_PUSH(arena, *processes, child);
    }
}

process_list procfs_descendants(struct arena *arena, pid_t ancestor)
{
    process_list processes = {0};
    if (procfs_read_process(ancestor, &(struct process_info){0}) == 0)
        add_children(arena, ancestor, &processes);
    else
        search_for_children(arena, ancestor, &processes);
    for (size_t i = 0; i < processes.count; i++)
        add_children(arena, processes.items[i].pid, &processes);
    return processes;
}

static const char *state_word(char state)
{
    switch (state) {
    case 'R':
        return "running";
    case 'D':
        return "uninterruptible";
    case 'T':
    case 't':
        return "stopped";
    case 'Z':
    case 'X':
        return "exited";
    default:
        return "sleeping";
    }
}

/* By a part of the name of the kernel function in which a process sleeps. */
static const struct {
    const char *function, *meaning;
} waits[] = {
    {"nanosleep", "a timer (sleep)"},
    {"pipe_read", "input from a pipe"},
    {"pipe_write", "room in a full pipe"},
    {"wait_for_partner", "the other end of a named pipe"},
    {"do_wait", "a child process"},
    {"futex", "a lock or another thread"},
    {"lock", "a file lock"},
    {"poll", "one of several descriptors, or a timeout"},
    {"select", "one of several descriptors, or a timeout"},
    {"accept", "a connection"},
    {"wait_woken", "input from a terminal or socket"},
    {"unix_stream", "input from a socket"},
    {"packets", "input from a socket"},
    {"pause", "a signal"},
    {"sigsuspend", "a signal"},
    {"sigtimedwait", "a signal"},
    {"signal_stop", "SIGCONT"},
};

static json_t *waiting_on(const struct process_info *process)
{
    char function[128];
    if (process->state == 'R')
        return json_string("nothing: it is using the CPU");
    if (process->state == 'Z')
        return json_string("its parent, to collect its status");
    if (read_process_file(process->pid, "wchan", function, sizeof function) < 0 ||
        text_equal(function, "0"))
        return json_null();
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        if (strstr(function, waits[i].function))
            return json_sprintf("%s [%s]", waits[i].meaning, function);
    return json_sprintf("the kernel [%s]", function);
}

/* The last number on the NSpid line is the one that the task itself sees. */
static long innermost_pid(pid_t pid)
{
    char status[2048];
    read_process_file(pid, "status", status, sizeof status);
    char *line = strstr(status, "\nNSpid:");
    char *end = line ? strchr(line + 1, '\n') : NULL;
    if (!end)
        return pid;
    *end = '\0';
    const char *last = strrchr(line, '\t');
    return last ? strtol(last, NULL, 10) : pid;
}

json_t *procfs_describe(const struct process_info *process)
{
    return json_pack("{s:I, s:o, s:s, s:o}", "pid", (json_int_t)innermost_pid(process->pid), "name",
                     json_message(process->name), "state", state_word(process->state), "waiting_on",
                     waiting_on(process));
}

/* mountinfo writes spaces, tabs, newlines and backslashes in octal. */
static const char *take_field(char **line)
{
    char *field = strsep(line, " ");
    if (!field)
        return "";
    char *to = field;
    for (const char *from = field; *from; from++) {
        if (from[0] == '\\' && from[1] && from[2] && from[3]) {
            *to++ = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 | (from[3] - '0'));
            from += 3;
        } else {
            *to++ = *from;
        }
    }
    *to = '\0';
    return field;
}

int procfs_mounts(struct arena *arena, mount_list *out, struct error *err)
{
    AUTO_BUFFER struct buffer table = {0};
    if (file_read(AT_FDCWD, "/proc/self/mountinfo", MAX_TABLE_SIZE, &table, err) < 0)
        return -1;
    char *rest = arena_strdup(arena, buffer_text(&table));
    for (char *line; (line = strsep(&rest, "\n")) && *line;) {
        struct mount_entry entry;
        for (int skipped = 0; skipped < 3; skipped++)
            take_field(&line);
        entry.root = take_field(&line);
        entry.point = take_field(&line);
        while (line && !text_equal(take_field(&line), "-"))
            continue;
        entry.type = take_field(&line);
        take_field(&line);
        entry.options = take_field(&line);
        LIST_PUSH(arena, *out, entry);
    }
    return 0;
}
