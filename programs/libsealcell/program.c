#include "programs/libsealcell/program.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "programs/libsealcell/failure.h"

/* The build and the installer put this link beside the library, since only they know BINDIR. */
#define PROGRAM_LINK "/sealcell/sealcell"
#define STATE_VARIABLE "SEALCELL_STATE="

static char default_program[PATH_MAX + sizeof PROGRAM_LINK];

/* At load time, because the library's own path may be relative, and the host may chdir. */
__attribute__((constructor)) static void find_default_program(void)
{
    Dl_info self;
    int saved = errno;
    if (dladdr(default_program, &self) && realpath(self.dli_fname, default_program))
        memcpy(strrchr(default_program, '/'), PROGRAM_LINK, sizeof PROGRAM_LINK);
    else
        default_program[0] = '\0';
    errno = saved;
}

const char *sealcell_version(void)
{
    return SEALCELL_VERSION;
}

/* The host's, with another state folder. One block holds the list and the new variable. */
static char **environment_with_state(const char *state)
{
    size_t count = 0;
    while (environ && environ[count])
        count++;
    size_t variable_size = sizeof STATE_VARIABLE + strlen(state);
    char **list = malloc((count + 2) * sizeof *list + variable_size);
    if (!list)
        return NULL;
    char **next = list;
    *next = (char *)(list + count + 2);
    snprintf(*next++, variable_size, STATE_VARIABLE "%s", state);
    for (size_t i = 0; i < count; i++)
        if (strncmp(environ[i], STATE_VARIABLE, strlen(STATE_VARIABLE)) != 0)
            *next++ = environ[i];
    *next = NULL;
    return list;
}

/* In a session of its own, it gets none of the signals that a terminal sends to the host. */
static void start_afresh(posix_spawnattr_t *attributes)
{
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(attributes, &signals);
    posix_spawnattr_setflags(attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
}

static int place_descriptors(posix_spawn_file_actions_t *actions, const int *fds, int count)
{
    int cause = 0;
    for (int fd = 0; fd < count && cause == 0; fd++)
        cause = posix_spawn_file_actions_adddup2(actions, fds[fd], fd);
    return cause ? cause : posix_spawn_file_actions_addclosefrom_np(actions, count);
}

pid_t program_spawn(const struct program_call *call, const int *fds, int count,
                    sealcell_error *error)
{
    const char *program = call->program ? call->program : default_program;
    char **environment = call->state ? environment_with_state(call->state) : NULL;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    pid_t pid = -1;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    start_afresh(&attributes);
    int cause = call->state && !environment ? ENOMEM : place_descriptors(&actions, fds, count);
    if (cause == 0)
        cause = posix_spawn(&pid, program, &actions, &attributes, call->words,
                            environment ? environment : environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free(environment);
    if (cause == 0)
        return pid;
    errno = cause;
    if (cause == ENOENT || cause == ENOTDIR || cause == EACCES || cause == ENOEXEC)
        failure_errno(error, "program_unavailable",
                      "cannot run '%s' (the option program=PATH names another)", program);
    else
        failure_errno(error, "system_error", "cannot run '%s'", program);
    return -1;
}
