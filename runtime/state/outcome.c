#include "runtime/state/outcome.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

static const struct {
    const char *name;
    enum task_state state;
    int exit_status; /* 0: the task's own */
} reasons[] = {
    [REASON_EXITED] = {"exited", STATE_COLLECTING},
    [REASON_SIGNALED] = {"signaled", STATE_COLLECTING},
    [REASON_WALL_TIME] = {"wall_time", STATE_TIMEOUT, EXIT_TIME_LIMIT},
    [REASON_CPU_TIME] = {"cpu_time", STATE_TIMEOUT, EXIT_TIME_LIMIT},
    [REASON_MEMORY] = {"memory", STATE_COLLECTING, EXIT_SIGNALED + SIGKILL},
    [REASON_OUTPUT] = {"output", STATE_COLLECTING, EXIT_SIGNALED + SIGKILL},
    [REASON_DISK] = {"disk", STATE_COLLECTING, EXIT_SIGNALED + SIGKILL},
    [REASON_SYSCALL] = {"syscall", STATE_COLLECTING, EXIT_SIGNALED + SIGSYS},
    [REASON_PAUSED] = {"paused", STATE_COLLECTING},
    [REASON_CANCELLED] = {"cancelled", STATE_CANCELLED},
    [REASON_CRASHED] = {"crashed", STATE_CRASHED, EXIT_REFUSED},
    [REASON_FAILED] = {"failed", STATE_FAILED},
};

void outcome_set_exec_failure(struct outcome *outcome, const char *program, int exec_errno)
{
    bool is_missing = exec_errno == ENOENT || exec_errno == ENOTDIR;
    outcome->exec_errno = exec_errno;
    outcome->has_exit_code = true;
    outcome->exit_code = is_missing ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
    error_coded(&outcome->error, is_missing ? ERROR_COMMAND_NOT_FOUND : ERROR_CANNOT_EXECUTE,
                "%.800s: %s", program, is_missing ? "command not found" : strerror(exec_errno));
}

const char *reason_name(enum reason reason)
{
    return reasons[reason].name;
}

enum task_state outcome_state(const struct outcome *outcome)
{
    return reasons[outcome->reason].state;
}

bool outcome_is_repeatable(const struct outcome *outcome)
{
    return outcome_state(outcome) == STATE_COLLECTING || outcome_state(outcome) == STATE_TIMEOUT;
}

int outcome_exit_status(const struct outcome *outcome)
{
    if (reasons[outcome->reason].exit_status != 0)
        return reasons[outcome->reason].exit_status;
    if (outcome->has_exit_code)
        return outcome->exit_code;
    int signal = outcome->signal ? outcome->signal : outcome->cancel_signal;
    return signal ? EXIT_SIGNALED + signal : EXIT_REFUSED;
}

json_t *outcome_to_json(const struct outcome *outcome)
{
    return json_pack("{s:s, s:o?, s:o?}", "reason", reason_name(outcome->reason), "exit_code",
                     outcome->has_exit_code ? json_integer(outcome->exit_code) : NULL, "signal",
                     outcome->signal ? json_integer(outcome->signal) : NULL);
}
