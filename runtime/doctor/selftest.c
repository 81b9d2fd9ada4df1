#include "runtime/doctor/selftest.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/fs/tree.h"
#include "compiler/compile.h"
#include "policy-lang/profiles.h"
#include "runtime/task/task.h"

struct bench {
    struct arena *arena;
    const char *state_dir;
    bool has_quarantined_task;
};

static volatile sig_atomic_t interruption;

static void note_interruption(int number)
{
    interruption = number;
}

static void on_interruption(sighandler_t handler)
{
    static const int ending[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(ending); i++)
        if (signal(ending[i], handler) == SIG_IGN)
            signal(ending[i], SIG_IGN);
}

static int judge(struct bench *bench, const struct task *task, struct error *err)
{
    if (task->outcome.reason == REASON_CANCELLED)
        interruption = task->outcome.cancel_signal;
    if (!proof_is_complete(&task->proof)) {
        bench->has_quarantined_task = true;
        task_failure(task, err);
        return error_remedy(err, "its SEALCELL_STATE is %s", bench->state_dir);
    }
    if (task_failure(task, err))
        return -1;
    if (task_exit_status(task) != 0)
        return error_coded(err, ERROR_SETUP_FAILED, "'true' ended with status %d (%s)",
                           task_exit_status(task), reason_name(task->outcome.reason));
    return 0;
}

static int run_compiled(struct bench *bench, const struct compiled *compiled, struct error *err)
{
    char *argv[] = {arena_strdup(bench->arena, "true"), NULL};
    const struct request request = {.captures = true, .argv = argv, .cwd = "", .stdin_bytes = ""};
    struct task task;
    int result = task_run(&task, bench->arena, compiled, &request, err);
    if (result == 0)
        result = judge(bench, &task, err);
    task_free(&task);
    return result;
}

static int attempt(struct bench *bench, struct selftest *selftest, string_list with,
                   struct error *err)
{
    struct diagnostics diags = {.arena = bench->arena};
    const struct policy *policy = policy_load(bench->arena, selftest->profile, &with, &diags);
    if (!policy)
        return error_from_diagnostics(err, ERROR_INVALID_POLICY, &diags);
    struct policy *chosen = arena_alloc(bench->arena, sizeof *chosen);
    *chosen = *policy;
    chosen->monitor = selftest->monitor;
    struct compiled compiled;
    int result = compile_for_host(bench->arena, chosen, policy->limits, selftest->backend, NULL,
                                  &compiled, &diags, err);
    if (result == 0)
        result = run_compiled(bench, &compiled, err);
    for (size_t i = 0; result == 0 && i < compiled.plan->weakened.count; i++)
        LIST_PUSH(bench->arena, selftest->weakened, compiled.plan->weakened.items[i]);
    compiled_leave(&compiled);
    return result;
}

/* A failure that shows only once the gaps are accepted is the one to fix first. */
static void try_accepting(struct bench *bench, struct selftest *selftest)
{
    static const char *lines[] = {"accept weaker limits", "accept weaker isolation"};
    const string_list choices[] = {{lines, 1}, {lines + 1, 1}, {lines, 2}};
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        struct error err;
        if (attempt(bench, selftest, choices[i], &err) == 0) {
            selftest->works_with = choices[i];
            return;
        }
        if (err.code != ERROR_CANNOT_ENFORCE) {
            selftest->error = err;
            return;
        }
    }
}

/* Those backends need programs that a host may well do without. */
static bool lacks_its_guest(const struct selftest *selftest)
{
    return backend_find(selftest->backend, &(struct error){0})->isolation > ISOLATION_NAMESPACE &&
           (selftest->error.code == ERROR_BACKEND_UNAVAILABLE ||
            selftest->error.code == ERROR_NO_GUEST);
}

static void run_selftest(struct bench *bench, struct selftest *selftest)
{
    if (!backend_find(selftest->backend, &selftest->error)) {
        selftest->status = SELFTEST_UNAVAILABLE;
    } else if (attempt(bench, selftest, (string_list){0}, &selftest->error) == 0) {
        selftest->status = selftest->weakened.count > 0 ? SELFTEST_WEAKENED : SELFTEST_WORKS;
    } else {
        selftest->status = lacks_its_guest(selftest) ? SELFTEST_UNAVAILABLE : SELFTEST_REFUSED;
        if (selftest->error.code == ERROR_CANNOT_ENFORCE)
            try_accepting(bench, selftest);
    }
}

static enum isolation isolation_of(struct arena *arena, const char *profile)
{
    struct diagnostics diags = {.arena = arena};
    const struct policy *policy = policy_load(arena, profile, &(string_list){0}, &diags);
    return policy ? policy->isolation : ISOLATION_PROCESS;
}

static void run_other_monitors(struct bench *bench, const char *profile, const char *backend_name,
                               selftest_list *selftests)
{
    const struct backend *backend = backend_find(backend_name, &(struct error){0});
    if (!backend || !backend->other_monitors)
        return;
    string_list monitors = backend->other_monitors(bench->arena);
    for (size_t i = 0; i < monitors.count && !interruption; i++) {
        struct selftest selftest = {profile, backend_name, .monitor = monitors.items[i]};
        run_selftest(bench, &selftest);
        LIST_PUSH(bench->arena, *selftests, selftest);
    }
}

static void run_profile(struct bench *bench, const char *profile, selftest_list *selftests)
{
    enum isolation weakest = isolation_of(bench->arena, profile);
    /* A guest takes long to start, so each is tried only with the profile that needs it. */
    enum isolation strongest = MAX(weakest, ISOLATION_NAMESPACE);
    for (enum isolation level = weakest; level <= strongest && !interruption; level++) {
        struct selftest selftest = {profile, isolation_name(level),
                                    level == weakest && text_equal(profile, DEFAULT_PROFILE)};
        run_selftest(bench, &selftest);
        LIST_PUSH(bench->arena, *selftests, selftest);
        run_other_monitors(bench, profile, selftest.backend, selftests);
    }
}

static int run_all(struct arena *arena, selftest_list *selftests, struct error *err)
{
    const char *temporary = getenv("TMPDIR");
    temporary = temporary && *temporary ? temporary : "/tmp";
    char *state_dir = arena_printf(arena, "%s/sealcell-doctor-XXXXXX", temporary);
    if (!mkdtemp(state_dir) || setenv("SEALCELL_STATE", state_dir, 1) < 0) {
        error_errno(err, "cannot make a temporary state folder in %s", temporary);
        return error_remedy(err, "set TMPDIR to a folder that you can write");
    }
    struct bench bench = {arena, state_dir};
    for (const struct profile *profile = profiles; profile->name; profile++)
        run_profile(&bench, profile->name, selftests);
    return bench.has_quarantined_task ? 0 : tree_remove(state_dir, err);
}

int selftests_run(struct arena *arena, selftest_list *selftests, struct error *err)
{
    on_interruption(note_interruption);
    int result = run_all(arena, selftests, err);
    on_interruption(SIG_DFL);
    if (interruption) {
        raise(interruption);
        return error_coded(err, ERROR_CANCELLED, "interrupted");
    }
    return result < 0 ? error_classify(err, ERROR_STATE_UNAVAILABLE) : 0;
}
