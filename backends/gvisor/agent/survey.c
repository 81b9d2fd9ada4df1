/* What each process of the task waits on, by the call that it was in. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/stat.h>

#include "backends/gvisor/agent/init.h"
#include "base/fs/dir.h"
#include "compiler/seccomp/table.h"

enum {
    MAX_SURVEYED = 200
};

/* By a part of the call's name. */
static const struct {
    const char *call, *meaning;
} waits[] = {
    {"nanosleep", "a timer (sleep)"},
    {"restart_syscall", "a timer, or something with a timeout"},
    {"sigtimedwait", "a signal"},
    {"sigsuspend", "a signal"},
    {"pause", "a signal"},
    {"poll", "one of several descriptors, or a timeout"},
    {"select", "one of several descriptors, or a timeout"},
    {"wait", "a child process"},
    {"futex", "a lock or another thread"},
    {"flock", "a file lock"},
    {"fcntl", "a file lock"},
    {"accept", "a connection"},
    {"recv", "input from a socket"},
    {"open", "the other end of a named pipe"},
};

void tracer_begin_survey(struct tracer *tracer, struct arena *arena)
{
    AUTO_DIR struct dir_reader proc = {0};
    if (dir_open(&proc, AT_FDCWD, "/proc") < 0)
        return;
    while (tracer->sightings.count < MAX_SURVEYED && dir_next(&proc) > 0) {
        struct sighting sighting = {.syscall = -1};
        pid_t pid = (pid_t)strtol(proc.name, NULL, 10);
        if (pid <= 1 || procfs_read_process(pid, &sighting.process) < 0)
            continue;
        sighting.is_awaited =
            sighting.process.state == 'S' && ptrace(PTRACE_INTERRUPT, pid, NULL, NULL) == 0;
        LIST_PUSH(arena, tracer->sightings, sighting);
    }
}

bool tracer_survey_is_complete(const struct tracer *tracer)
{
    LIST_EACH (sighting, tracer->sightings)
        if (sighting->is_awaited)
            return false;
    return true;
}

static bool uses_a_pipe(const struct sighting *sighting)
{
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", sighting->process.pid,
             (int)sighting->first_argument);
    return stat(path, &file) == 0 && S_ISFIFO(file.st_mode);
}

static const char *meaning_of(const struct sighting *sighting, const char *call)
{
    if (text_starts_with(call, "read"))
        return uses_a_pipe(sighting) ? "input from a pipe" : "input from a terminal or socket";
    if (text_starts_with(call, "write") && uses_a_pipe(sighting))
        return "room in a full pipe";
    for (size_t i = 0; i < COUNT_OF(waits); i++)
        if (strstr(call, waits[i].call))
            return waits[i].meaning;
    return "the kernel";
}

json_t *tracer_end_survey(struct tracer *tracer)
{
    json_t *list = json_array();
    LIST_EACH (sighting, tracer->sightings) {
        json_t *process = procfs_describe(&sighting->process);
        const char *call = sighting->syscall < 0 ? NULL : syscall_name_of(sighting->syscall);
        json_object_set_new(process, "pid", json_integer(sighting->process.pid));
        if (call)
            json_object_set_new(process, "waiting_on",
                                json_sprintf("%s [%s]", meaning_of(sighting, call), call));
        else if (strchr("tT", sighting->process.state))
            json_object_set_new(process, "waiting_on", json_string("SIGCONT"));
        json_array_append_new(list, process);
    }
    tracer->sightings.items = NULL;
    tracer->sightings.count = 0;
    return list;
}
