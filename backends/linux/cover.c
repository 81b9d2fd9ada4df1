/* Covering a denied or read-only path again, after the host has replaced it. */
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/linux/child/mask.h"
#include "backends/linux/sandbox.h"
#include "base/ipc/spawn.h"
#include "compiler/plan/readonly.h"
#include "compiler/seccomp/table.h"

enum {
    COVER_TIMEOUT_MS = 5000,
    EXIT_NOT_NEEDED = 255 /* 0 is for a new mask, and any other is an errno */
};

/* A task has no capabilities, so a mount namespace of its own takes a user namespace first. */
static bool may_copy_its_mounts(const struct plan *plan)
{
    static const char *const calls[] = {"unshare", "clone", "clone3"};
    static const uint64_t others[] = {0, SIGCHLD, CLONE_NEWNS, CLONE_NEWNS | SIGCHLD};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        for (size_t j = 0; j < COUNT_OF(others); j++) {
            const uint64_t arguments[6] = {CLONE_NEWUSER | others[j]};
            int number = syscall_by_name(calls[i])->number;
            if (syscall_judge(&plan->syscalls, number, arguments).action == SYSCALL_ALLOW)
                return true;
        }
    }
    return false;
}

static int check_task_cannot_evade(const struct plan *plan, struct error *err)
{
    if (may_copy_its_mounts(plan))
        return error_set(err, "the policy lets the task make mount namespaces of its own");
    return 1;
}

int linux_cover(struct sandbox *sandbox, const char *path, struct error *err)
{
    const struct launch *launch = &sandbox->launch;
    pid_t child = fork();
    if (child < 0)
        return error_errno(err, "cannot fork");
    if (child == 0) {
        enum mask_result result =
            plan_is_readonly_path(launch->plan, path)
                ? mask_read_only_in_namespace(launch, sandbox->mount_namespace, path)
                : mask_in_namespace(launch, sandbox->mount_namespace, path);
        _exit(result == MASK_FAILED ? errno : result == MASK_PLACED ? 0 : EXIT_NOT_NEEDED);
    }
    int status;
    if (spawn_wait(&(struct spawn_watch){child}, COVER_TIMEOUT_MS, -1, &status, err) < 0)
        return -1;
    if (!WIFEXITED(status))
        return spawn_check_status(status, err);
    if (WEXITSTATUS(status) == EXIT_NOT_NEEDED)
        return 0;
    if (WEXITSTATUS(status) != 0)
        return error_set(err, "%s", strerror(WEXITSTATUS(status)));
    return check_task_cannot_evade(launch->plan, err);
}

int linux_cover_again(struct sandbox *sandbox, size_t index, struct error *err)
{
    const struct launch *launch = &sandbox->launch;
    int placed =
        project_mounts_cover(&sandbox->project, launch, sandbox->mount_namespace, index, err);
    /* A guest's task makes its namespaces in the guest, which gets its files from the jail. */
    return placed <= 0 || sandbox->guest ? placed : check_task_cannot_evade(launch->plan, err);
}
