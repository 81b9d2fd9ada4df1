#include <string.h>

#include "compiler/compare/steps.h"

enum {
    STEPS_FOR_AN_AREA = 4000000
};

static const struct {
    const char *name;
    void (*compare)(struct comparison *comparison);
} areas[] = {
    {"isolation", compare_settings},      {"filesystem", compare_files},
    {"filesystem", compare_workspace},    {"commands", compare_commands},
    {"syscalls", compare_syscalls},       {"network", compare_network},
    {"credentials", compare_credentials}, {"env", compare_env},
    {"limits", compare_limits},           {"artifacts", compare_artifacts},
    {"project", compare_project},
};

struct excess *add_excess(struct comparison *comparison, struct span span, struct span bound_span,
                          const char *format, ...)
{
    AUTO_BUFFER struct buffer what = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&what, format, args);
    va_end(args);
    LIST_PUSH(
        comparison->arena, comparison->found,
        {comparison->area, arena_strdup(comparison->arena, buffer_text(&what)), span, bound_span});
    return &comparison->found.items[comparison->found.count - 1];
}

struct excess *add_query(struct comparison *comparison, struct span span, struct span bound_span,
                         const char *const *words)
{
    AUTO_BUFFER struct buffer line = {0};
    string_list query = {0};
    for (; *words; words++) {
        buffer_puts(&line, query.count ? " " : "");
        text_append_shell_word(&line, *words);
        LIST_PUSH(comparison->arena, query, *words);
    }
    struct excess *excess = add_excess(comparison, span, bound_span, "%s", buffer_text(&line));
    excess->query = query;
    return excess;
}

bool spend_steps(struct comparison *comparison, size_t steps)
{
    comparison->steps_left -= steps < comparison->steps_left ? steps : comparison->steps_left;
    return comparison->steps_left > 0;
}

void keyed_find_prefixes(struct comparison *comparison, keyed_list list, const char *text,
                         size_t shortest, keyed_list *out)
{
    size_t longest = strlen(text);
    for (size_t length = shortest; length <= longest && list.count; length++) {
        if (!spend_steps(comparison, 1 + length / 256))
            return;
        list = keyed_starting_with(list, text, length);
        for (size_t i = 0; i < list.count && !list.items[i].key[length]; i++)
            if (spend_steps(comparison, 1))
                LIST_PUSH(comparison->arena, *out, list.items[i]);
    }
}

static excess_list compare_all(struct comparison comparison)
{
    for (size_t i = 0; i < COUNT_OF(areas); i++) {
        comparison.area = areas[i].name;
        comparison.steps_left = STEPS_FOR_AN_AREA;
        areas[i].compare(&comparison);
    }
    return comparison.found;
}

excess_list policy_excesses(struct arena *arena, const struct policy *policy,
                            const struct policy *bound)
{
    return compare_all((struct comparison){arena, policy, bound});
}

const char *excesses_verdict(excess_list gained, excess_list lost)
{
    if (gained.count)
        return lost.count ? "neither" : "wider";
    return lost.count ? "narrower" : "equal";
}

static int report(excess_list excesses, const struct policy *ceiling, struct span named_at,
                  struct diagnostics *diags)
{
    LIST_EACH (excess, excesses) {
        diagnostics_error(diags, excess->span.source ? excess->span : named_at,
                          "%s the ceiling '%s': %s", excess->doubt ? "may exceed" : "exceeds",
                          ceiling->name, excess->what);
        const char *doubt = excess->doubt ? arena_printf(diags->arena, "%s; ", excess->doubt) : "";
        if (excess->remedy)
            diagnostics_help(diags, "%s", excess->remedy);
        else if (excess->bound_span.source)
            diagnostics_help(diags, "%skeep to the ceiling's line at %s", doubt,
                             span_place(diags->arena, excess->bound_span));
        else if (named_at.source)
            diagnostics_help(diags, "%sno line grants it in the ceiling that %s names", doubt,
                             span_place(diags->arena, named_at));
        else
            diagnostics_help(diags, "%sno line grants it in the ceiling", doubt);
    }
    return excesses.count ? -1 : 0;
}

int policy_check_ceiling(const struct policy *policy, const struct policy *ceiling,
                         struct span named_at, struct diagnostics *diags)
{
    AUTO_ARENA struct arena scratch = {0};
    struct comparison comparison = {&scratch, policy, ceiling, .is_ceiling = true};
    return report(compare_all(comparison), ceiling, named_at, diags);
}

int policy_check_ceilings(const struct policy *policy, struct diagnostics *diags)
{
    int result = 0;
    LIST_EACH (ceiling, policy->within)
        if (ceiling->policy && policy_check_ceiling(policy, ceiling->policy, ceiling->span, diags))
            result = -1;
    return result;
}

static void check_plan_within(const struct plan *plan, const struct policy *bounded,
                              struct diagnostics *diags)
{
    LIST_EACH (ceiling, bounded->within) {
        if (!ceiling->policy)
            continue;
        AUTO_ARENA struct arena scratch = {0};
        struct comparison comparison = {&scratch, plan->policy, ceiling->policy, true,
                                        "filesystem"};
        compare_planned_files(&comparison, plan);
        if (report(comparison.found, ceiling->policy, ceiling->span, diags) == 0)
            check_plan_within(plan, ceiling->policy, diags);
    }
}

void plan_check_ceilings(const struct plan *plan, struct diagnostics *diags)
{
    check_plan_within(plan, plan->policy, diags);
}
