/* Runs a policy's `expect` lines. */
#include "compiler/explain/explain.h"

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
        diagnostics_help(diags, "%s%s%s", answer_grounds(arena, &answer),
                         answer.remedy ? "; to allow it, write: " : "",
                         answer.remedy ? answer.remedy : "");
    }
}
