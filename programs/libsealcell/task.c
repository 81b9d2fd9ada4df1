/* A task is one `sealcell run`, which is its supervisor. */
#include <stdlib.h>

#include "programs/libsealcell/child.h"
#include "programs/libsealcell/failure.h"
#include "programs/libsealcell/policy.h"
#include "programs/libsealcell/result.h"

struct sealcell_task {
    struct program_child supervisor;
};

/* These would undo what the library sets. The program checks the rest. */
static bool is_run_option(const char *option)
{
    static const char *const ours[] = {"policy",   "policy-sha256", "with", "request",
                                       "lifeline", "json",          "help", NULL};
    return !option_is_among(option, ours);
}

static int begin_call(struct program_call *call, const sealcell_policy *policy,
                      const char *const *options, sealcell_error *error)
{
    call_add_all(call, (const char *const[]){"sealcell", "run", "--json", NULL});
    call_add(call, "--lifeline=%d", CHILD_LIFELINE);
    if (policy)
        call_inherit(call, &policy->flags);
    return call_take_options(call, options, is_run_option, error);
}

static sealcell_task *start(const struct program_call *call, sealcell_error *error)
{
    sealcell_task *task = malloc(sizeof *task);
    if (!task)
        failure_no_memory(error);
    else if (child_start(&task->supervisor, call, error) == 0)
        return task;
    free(task);
    return NULL;
}

sealcell_task *sealcell_start(const sealcell_policy *policy, const char *const *argv,
                              const char *const *options, sealcell_error *error)
{
    AUTO_CALL struct program_call call = {0};
    if (!argv || !argv[0]) {
        failure_set(error, "invalid_usage", "there is no command to run");
        return NULL;
    }
    if (begin_call(&call, policy, options, error) < 0)
        return NULL;
    call_add(&call, "--");
    call_add_all(&call, argv);
    return start(&call, error);
}

sealcell_task *sealcell_start_json(const sealcell_policy *policy, const char *request,
                                   size_t length, const char *const *options, sealcell_error *error)
{
    AUTO_CALL struct program_call call = {0};
    if (begin_call(&call, policy, options, error) < 0)
        return NULL;
    if (!request || call.input) {
        failure_set(error, "invalid_usage", "%s",
                    request ? "put stdin in the request, not in an option" : "there is no request");
        return NULL;
    }
    call_add(&call, "--request=-");
    call.input = request;
    call.input_length = length;
    return start(&call, error);
}

int sealcell_task_fd(const sealcell_task *task)
{
    return task ? child_exit_fd(&task->supervisor) : -1;
}

void sealcell_task_cancel(sealcell_task *task)
{
    if (task)
        child_cut_lifeline(&task->supervisor);
}

sealcell_result *sealcell_task_wait(sealcell_task *task, sealcell_error *error)
{
    if (task)
        return result_require(child_answer(&task->supervisor, error), "state", error);
    failure_set(error, "invalid_usage", "there is no task to wait for");
    return NULL;
}

void sealcell_task_free(sealcell_task *task)
{
    if (task)
        child_close(&task->supervisor);
    free(task);
}

sealcell_result *sealcell_run(const sealcell_policy *policy, const char *const *argv,
                              const char *const *options, sealcell_error *error)
{
    sealcell_task *task = sealcell_start(policy, argv, options, error);
    sealcell_result *result = task ? sealcell_task_wait(task, error) : NULL;
    sealcell_task_free(task);
    return result;
}
