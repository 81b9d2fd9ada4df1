/* Credentials of one name: where the secret comes from, how it is sent, and with which requests. */
#include <string.h>

#include "compiler/compare/steps.h"
#include "compiler/compare/url_pattern.h"
#include "compiler/network/destination.h"
#include "compiler/network/url_path.h"
#include "compiler/policy/pattern.h"

static bool same_words(string_list left, string_list right)
{
    for (size_t i = 0; i < left.count && i < right.count; i++)
        if (!text_equal(left.items[i], right.items[i]))
            return false;
    return left.count == right.count;
}

static const char *words_text(struct arena *arena, string_list words)
{
    AUTO_BUFFER struct buffer text = {0};
    LIST_EACH (word, words) {
        buffer_puts(&text, word == words.items ? "" : ", ");
        policy_append_string(&text, *word);
    }
    return arena_strdup(arena, buffer_text(&text));
}

static const char *scope_key(struct arena *arena, const struct request_rule *rule, const char *host,
                             const char *path)
{
    return arena_printf(arena, "%s %s %u %.*s", rule->method, host, rule->port,
                        (int)strcspn(path, "*"), path);
}

static bool is_in_scope(struct comparison *comparison, keyed_list scope,
                        const struct request_rule *rule, const char *host, const char *path)
{
    AUTO_ARENA struct arena scratch = {0};
    string_list patterns = patterns_covering_host(&scratch, host);
    LIST_EACH (pattern, patterns) {
        const char *key = scope_key(&scratch, rule, *pattern, path);
        keyed_list candidates = {0};
        keyed_find_prefixes(comparison, scope, key, strcspn(key, "/"), &candidates);
        LIST_EACH (candidate, candidates)
            if (spend_steps(comparison, strlen(candidate->item) * strlen(path) / 256) &&
                url_pattern_covers(candidate->item, path))
                return true;
    }
    return false;
}

/* A request that the rule takes and the scope does not, or NULL. */
static const char *example_url(struct comparison *comparison, keyed_list scope,
                               const struct request_rule *rule, const char *pattern)
{
    struct arena *arena = comparison->arena;
    for (size_t i = 0; i < URL_FILLING_COUNT * 2; i++) {
        const char *label = i < URL_FILLING_COUNT ? "x" : "other.x9";
        const char *host =
            *rule->host == '*' ? arena_printf(arena, "%s%s", label, rule->host + 1) : rule->host;
        const char *path = pattern_fill_stars(arena, pattern, url_fillings[i % URL_FILLING_COUNT]);
        AUTO_BUFFER struct buffer plain = {0};
        if (!spend_steps(comparison, strlen(pattern) * strlen(path) / 256) ||
            !url_path_normalise(slice_of(path), &plain) || !url_path_matches(pattern, path) ||
            is_in_scope(comparison, scope, rule, host, path) || !comparison->steps_left)
            continue;
        AUTO_BUFFER struct buffer url = {0};
        url_append(&url, false, host, rule->port, path);
        return arena_strdup(arena, url.data);
    }
    return NULL;
}

/* `bound` is NULL where it has no such credential. */
static void compare_scope(struct comparison *comparison, const struct credential *credential,
                          const struct credential *bound)
{
    struct arena *arena = comparison->arena;
    struct span bound_span = bound ? bound->span : (struct span){0};
    keyed_list scope = {0};
    for (size_t i = 0; bound && i < bound->allowed.count; i++) {
        const struct request_rule *rule = &bound->allowed.items[i];
        const char *path = url_pattern_normalised(arena, rule->path);
        LIST_PUSH(arena, scope, {scope_key(arena, rule, rule->host, path), path});
    }
    keyed_sort(&scope);
    LIST_EACH (rule, credential->allowed) {
        const char *path = url_pattern_normalised(arena, rule->path);
        if (is_in_scope(comparison, scope, rule, rule->host, path))
            continue;
        const char *url = example_url(comparison, scope, rule, path);
        struct excess *excess =
            url ? add_query(comparison, rule->span, bound_span,
                            (const char *[]){"request", rule->method, url, NULL})
                : add_excess(comparison, rule->span, bound_span, "%s requests to %s%s",
                             rule->method, rule->host, rule->path);
        excess->what =
            arena_printf(arena, "%s, with credential %s", excess->what, credential->name);
        if (url)
            excess->query.items[0] = "credential";
        else
            excess->doubt = comparison->steps_left ? "no one pattern covers it" : OUT_OF_STEPS;
    }
}

static bool same_header(const struct credential_header *left, const struct credential_header *right)
{
    return text_equal(left->name, right->name) && text_equal(left->value, right->value) &&
           (left->basic_user == right->basic_user ||
            text_equal(left->basic_user, right->basic_user));
}

static struct limit placed(struct limit limit, const struct credential *credential)
{
    limit.span = limit.set ? limit.span : credential->span;
    return limit;
}

static void compare_terms(struct comparison *comparison, const struct credential *ours,
                          const struct credential *bound)
{
    struct arena *arena = comparison->arena;
    struct span bound_span = bound ? bound->span : (struct span){0};
    const char *name = arena_printf(arena, "credential %s", ours->name);
    if (!bound || !text_equal(ours->source.kind, bound->source.kind) ||
        !same_words(ours->source.words, bound->source.words))
        add_excess(comparison, ours->span, bound_span, "%s from %s %s", name, ours->source.kind,
                   words_text(arena, ours->source.words));
    if (!same_words(ours->revoke, bound ? bound->revoke : (string_list){0}))
        add_excess(comparison, ours->span, bound_span, "%s with %s%s", name,
                   ours->revoke.count ? "revoke command " : "no revoke command",
                   words_text(arena, ours->revoke));
    if (!bound)
        return;
    char interval[LIMIT_TEXT_SIZE];
    if (ours->refresh.set && (!bound->refresh.set || ours->refresh.value < bound->refresh.value))
        add_excess(comparison, ours->refresh.span, bound_span, "%s with refresh %s", name,
                   limit_format(LIMIT_WALL, ours->refresh.value, interval));
    if (ours->has_stable_placeholder && !bound->has_stable_placeholder)
        add_excess(comparison, ours->span, bound_span, "%s with a stable placeholder", name);
    const struct credential_header *header = &ours->header;
    if (!same_header(header, &bound->header))
        add_excess(comparison, ours->span, bound_span, "%s in the header '%s: %s'%s%s", name,
                   header->name, header->value, header->basic_user ? " as " : "",
                   header->basic_user ? header->basic_user : "");
    compare_quantity(comparison, arena_printf(arena, "%s with requests", name), LIMIT_PIDS,
                     placed(ours->requests, ours), bound->requests);
    compare_quantity(comparison, arena_printf(arena, "%s with size", name), LIMIT_OUTPUT,
                     placed(ours->size, ours), bound->size);
}

void compare_credentials(struct comparison *comparison)
{
    keyed_list by_name = {0};
    LIST_EACH (credential, comparison->bound->credentials)
        LIST_PUSH(comparison->arena, by_name, {credential->name, credential});
    keyed_sort(&by_name);
    LIST_EACH (credential, comparison->policy->credentials) {
        const struct credential *bound = keyed_first(by_name, credential->name);
        compare_terms(comparison, credential, bound);
        compare_scope(comparison, credential, bound);
    }
}
