/* The model is the plan that a task would run under, so the two cannot drift apart. */
#include "compiler/explain/explain.h"

#include <unistd.h>

#include "compiler/compare/compare.h"
#include "compiler/explain/kinds.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

static struct plan_target ample_target(const struct policy *policy)
{
    return (struct plan_target){
        .backend = isolation_name(policy->isolation),
        .isolation = policy->isolation,
        .namespaces = policy->isolation != ISOLATION_PROCESS,
        .rootfs = true,
        .own_uid = true,
        .idmap = true,
        .landlock_abi = LANDLOCK_UNIX_PATH_ABI,
        .seccomp_listener = true,
        .cgroup_version = {2, 2, 2, 2},
        .cache_dir = -1,
    };
}

const struct query_model *query_model_build(struct arena *arena, const struct policy *policy,
                                            const struct plan_target *target)
{
    struct query_model *model = arena_alloc(arena, sizeof *model);
    struct plan *plan = arena_alloc(arena, sizeof *plan);
    *plan = (struct plan){arena, policy, target ? *target : ample_target(policy)};
    *model = (struct query_model){plan, .obstacles = {.arena = arena}};
    if (target)
        plan_check_root_and_layer(plan, &model->obstacles);
    plan_access(plan, &model->obstacles);
    plan_check_ceilings(plan, &model->obstacles);
    LIST_EACH (rule, policy->paths) {
        const char *path = expand_home(arena, rule->path);
        if (path)
            LIST_PUSH(arena, model->paths,
                      {resolve_existing_part(arena, path), rule, access(path, F_OK) == 0});
    }
    return model;
}

static struct answer answer_clipboard(const struct policy *policy)
{
    if (policy->allows_clipboard.set)
        return (struct answer){ANSWER_ALLOWED, "allow clipboard", policy->allows_clipboard.span};
    return (struct answer){
        .verdict = ANSWER_DENIED,
        .reason = "no rule allows it",
        .mechanism = "its escape sequences are removed from output to a terminal",
        .remedy = "terminal { allow clipboard }",
    };
}

static struct answer answer_project(const struct policy *policy)
{
    if (!policy->forbids_project.set)
        return (struct answer){.verdict = ANSWER_ALLOWED, .reason = "no rule forbids it"};
    return (struct answer){ANSWER_DENIED, "forbid", policy->forbids_project.span,
                           .remedy = "project { remove forbid }"};
}

static struct answer answer_listen(struct arena *arena, const struct policy *policy, uint16_t port)
{
    LIST_EACH (rule, policy->listens)
        if (rule->port == port)
            return (struct answer){ANSWER_ALLOWED, arena_printf(arena, "listen %u", port),
                                   rule->span};
    return (struct answer){
        .verdict = ANSWER_DENIED,
        .reason = "no rule allows it",
        .remedy = arena_printf(arena, "network { listen %u }", port),
        .note = "this is about connections from the host; the task may listen for its own",
    };
}

struct answer query_answer(struct arena *arena, const struct query_model *model,
                           const struct query *query)
{
    if (query->kind == QUERY_CLIPBOARD)
        return answer_clipboard(model->plan->policy);
    if (query->kind == QUERY_PROJECT)
        return answer_project(model->plan->policy);
    if (query->kind == QUERY_SYSCALL)
        return answer_syscall(arena, model->plan, query);
    if (query->kind == QUERY_LISTEN)
        return answer_listen(arena, model->plan->policy, query->to.port);
    if (query->kind == QUERY_CONNECT)
        return answer_connection(arena, model->plan, &query->to);
    if (query->kind == QUERY_REQUEST || query->kind == QUERY_CREDENTIAL)
        return answer_request(arena, model->plan, query);
    return answer_file(arena, model, query);
}

const char *answer_verdict_name(enum answer_verdict verdict)
{
    static const char *const names[] = {"denied", "allowed", "unknown"};
    return names[verdict];
}

const char *answer_grounds(struct arena *arena, const struct answer *answer)
{
    if (!answer->rule)
        return answer->reason;
    return arena_printf(arena, "%s (%s)%s%s", answer->rule, span_place(arena, answer->span),
                        answer->reason ? ": " : "", answer->reason ? answer->reason : "");
}

void query_check_expectations(const struct query_model *model, struct diagnostics *diags)
{
    struct arena *arena = diags->arena;
    LIST_EACH (expected, model->plan->policy->expectations) {
        struct answer answer = query_answer(arena, model, expected->query);
        /* What is installed on this machine should not decide a test of the policy. */
        if (answer.is_allowed_if_made) {
            answer.verdict = ANSWER_ALLOWED;
            answer.reason = NULL;
        }
        if (answer.verdict == (expected->allow ? ANSWER_ALLOWED : ANSWER_DENIED))
            continue;
        AUTO_BUFFER struct buffer query = {0};
        query_format(arena, expected->query, &query);
        diagnostics_error(diags, expected->span, "expected %s to be %s, but it is %s", query.data,
                          expected->allow ? "allowed" : "denied",
                          answer_verdict_name(answer.verdict));
        if (expected->query->kind == QUERY_REQUEST && !expected->allow && answer.lacks_credential) {
            diagnostics_help(diags, "it gets no credential, but is sent. Allow the host only with "
                                    "method rules, or write 'expect deny credential'");
            continue;
        }
        diagnostics_help(diags, "%s%s%s", answer_grounds(arena, &answer),
                         answer.remedy ? "; to allow it, write: " : "",
                         answer.remedy ? answer.remedy : "");
    }
}
