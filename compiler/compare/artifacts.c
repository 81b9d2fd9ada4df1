/* The files that may leave the workspace. */
#include <string.h>

#include "compiler/compare/steps.h"
#include "compiler/policy/pattern.h"

/* The text is a path, or for pattern_covers a pattern. */
static bool is_taken(struct comparison *comparison, keyed_list bound, const char *text,
                     bool (*takes)(const char *pattern, const char *text))
{
    keyed_list candidates = {0};
    keyed_find_prefixes(comparison, bound, text, 0, &candidates);
    LIST_EACH (candidate, candidates)
        if (spend_steps(comparison, 1 + strlen(candidate->item) * strlen(text) / 256) &&
            takes(candidate->item, text))
            return true;
    return false;
}

static const char *example_file(struct comparison *comparison, keyed_list bound,
                                const char *pattern)
{
    static const char *const fillings[] = {"x", "other/x9", "other.x9"};
    for (size_t i = 0; i < COUNT_OF(fillings); i++) {
        const char *path = pattern_fill_stars(comparison->arena, pattern, fillings[i]);
        if (spend_steps(comparison, strlen(pattern) * strlen(path) / 256) &&
            pattern_matches(pattern, path) && !is_taken(comparison, bound, path, pattern_matches) &&
            comparison->steps_left)
            return path;
    }
    return NULL;
}

static struct limit size_of(const struct policy *policy)
{
    return policy->artifact_size.set ? policy->artifact_size
                                     : (struct limit){true, DEFAULT_ARTIFACT_BYTES};
}

void compare_artifacts(struct comparison *comparison)
{
    struct arena *arena = comparison->arena;
    const struct artifact_rule *first = comparison->bound->artifacts.items;
    keyed_list bound = {0};
    LIST_EACH (rule, comparison->bound->artifacts)
        LIST_PUSH(
            arena, bound,
            {arena_strndup(arena, rule->pattern, strcspn(rule->pattern, "*?[\\")), rule->pattern});
    keyed_sort(&bound);
    LIST_EACH (rule, comparison->policy->artifacts) {
        if (is_taken(comparison, bound, rule->pattern, pattern_covers))
            continue;
        const char *path = example_file(comparison, bound, rule->pattern);
        struct excess *excess =
            add_excess(comparison, rule->span, first ? first->span : (struct span){0},
                       "the artifact %s", path ? path : rule->pattern);
        if (!path)
            excess->doubt = comparison->steps_left ? "no one pattern covers it" : OUT_OF_STEPS;
    }
    if (comparison->policy->artifacts.count > 0)
        compare_quantity(comparison, "artifacts of size", LIMIT_OUTPUT, size_of(comparison->policy),
                         size_of(comparison->bound));
}
