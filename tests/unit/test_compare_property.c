/* Random pairs of policies: the comparison against the answers of `policy explain`. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "compiler/compare/compare.h"
#include "compiler/compile.h"
#include "compiler/explain/explain.h"
#include "compiler/network/request_rules.h"
#include "compiler/policy/pattern.h"
#include "tests/unit/support/range.h"

enum {
    PAIRS = 200,
    RULES = 8,
    SAMPLES = 150
};

static struct arena arena;
static char tree[] = "/var/tmp/sealcell-compare-XXXXXX";
static unsigned seed = 1;

static unsigned below(size_t count)
{
    return (unsigned)((size_t)rand_r(&seed) % count);
}

#define PICK(array) (array)[below(COUNT_OF(array))]
#define ONE_OF(...) PICK(((const char *const[]){__VA_ARGS__}))

static const char *const dirs[] = {"a", "a/b", "a/b/c", "a/d", "e", "e/f"};
static const char *const calls[] = {"ptrace", "kcmp", "keyctl", "bpf"};
static const char *const numbers[] = {"0", "1", "2", "6", "255", "0x7fffffff", "0xffffffff"};

static int make_tree(void **state)
{
    (void)state;
    if (!mkdtemp(tree))
        return -1;
    for (size_t i = 0; i < COUNT_OF(dirs); i++)
        if (mkdir(path_join(&arena, tree, dirs[i]), 0755) < 0)
            return -1;
    return symlink("../e", path_join(&arena, tree, "a/link")) | setenv("HOME", tree, 1);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_tree(void **state)
{
    (void)state;
    arena_free(&arena);
    return nftw(tree, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static const char *any_path(void)
{
    return path_join(&arena, below(8) ? tree : "~", below(6) ? PICK(dirs) : "a/link/f");
}

static const char *any_condition(unsigned depth)
{
    if (depth > 0 && below(2))
        return arena_printf(&arena, "(%s %s %s)", any_condition(depth - 1), ONE_OF("and", "or"),
                            any_condition(depth - 1));
    return arena_printf(&arena, "arg%u%s %s %s", below(3), ONE_OF("", "", " & 6", " & 0xff"),
                        ONE_OF("==", "!=", "<", "<=", ">", ">="), PICK(numbers));
}

static const char *any_network_rule(void)
{
    const char *host = ONE_OF("*", "*.example.org", "*.a.example.org", "x.a.example.org",
                              "a.example.org", "10.1.2.3", "10.200.0.1", "8.8.8.8");
    const char *at = host[1] ? ONE_OF("", "", " at \"10.0.0.0/8\"", " at \"10.0.0.0/9\"") : "";
    const char *port = ONE_OF("80", "443", "443");
    switch (below(7)) {
    case 0:
        return arena_printf(&arena, "network { deny \"%s\" }", host);
    case 1:
        return arena_printf(&arena, "network { deny \"%s\" port %s }", host, port);
    case 2:
    case 3:
        return arena_printf(&arena, "network { allow \"%s\" port %s%s }", host, port, at);
    default:
        return arena_printf(&arena, "network { allow %s \"%s://%s:%s/%s\"%s }",
                            ONE_OF("GET", "GET", "POST"), ONE_OF("https", "https", "http"), host,
                            port, ONE_OF("*", "*", "a/*", "a/b", "a/*/c", "*/c", "a*"), at);
    }
}

static const char *any_endpoint(void)
{
    return arena_printf(&arena, "%s:%s",
                        ONE_OF("a.example.org", "x.a.example.org", "y.a.example.org",
                               "b.example.org", "example.com", "10.1.2.3", "10.200.0.1", "8.8.8.8"),
                        ONE_OF("80", "443"));
}

static const char *any_url_path(void)
{
    return ONE_OF("a/b", "a/b/c", "a/b;1/c", "ab", "z/c", "a//c", "a/", "");
}

static const char *any_rule(void)
{
    switch (below(4)) {
    case 0:
        return arena_printf(&arena, "filesystem { %s \"%s\" }",
                            ONE_OF("read", "read", "write", "exec", "deny"), any_path());
    case 1:
        return arena_printf(&arena, "syscalls { %s %s if %s }",
                            ONE_OF("allow", "allow", "deny", "kill"), PICK(calls),
                            any_condition(2));
    case 2:
        return any_network_rule();
    default:
        return arena_printf(&arena, "credential c { allow %s \"https://%s.example.net/%s\" }",
                            ONE_OF("GET", "GET", "POST"), ONE_OF("*", "x", "x"),
                            ONE_OF("*", "a/*", "a/b", "a/*/c", "*/c", "a*", "a/b/*", "%61/*"));
    }
}

static string_list any_query(void)
{
    string_list words = {0};
    const char *kind =
        ONE_OF("read", "write", "exec", "connect", "credential", "syscall", "syscall");
    LIST_PUSH(&arena, words, kind);
    if (text_equal(kind, "syscall")) {
        LIST_PUSH(&arena, words, PICK(calls));
        for (int i = 0; i < 3; i++)
            LIST_PUSH(&arena, words, below(4) ? PICK(numbers) : ONE_OF("3", "256", "0x100000001"));
    } else if (text_equal(kind, "connect")) {
        LIST_PUSH(&arena, words, any_endpoint());
    } else if (text_equal(kind, "credential")) {
        LIST_PUSH(&arena, words, ONE_OF("GET", "POST"));
        LIST_PUSH(
            &arena, words,
            arena_printf(&arena, "https://%s.example.net/%s", ONE_OF("x", "y"), any_url_path()));
    } else {
        LIST_PUSH(&arena, words, any_path());
    }
    return words;
}

static const struct policy *load(const char *text)
{
    const char *layers[] = {"network { allow \"*.example.net\" port 443 }\n"
                            "credential c { from env \"T\"; header \"X\" \"{}\"\n"
                            "               allow PUT \"https://x.example.net/\" }",
                            text};
    struct diagnostics diags = {.arena = &arena};
    const struct policy *policy =
        policy_load(&arena, "medium", &(string_list){layers, COUNT_OF(layers)}, &diags);
    if (!policy)
        fail_msg("%s: %s", text, diags.list.items[0].message);
    return policy;
}

/* Higher is laxer. */
static int standing(const struct query_model *model, string_list words)
{
    struct query query;
    struct error err;
    if (query_parse(&arena, words, &query, &err) < 0)
        fail_msg("%s", err.message);
    struct answer answer = query_answer(&arena, model, &query);
    assert_int_not_equal(answer.verdict, ANSWER_UNKNOWN);
    /* Without a grant there, /var/tmp leads to the task's own tmp, which is not the host's. */
    if (query.kind <= QUERY_EXEC && !path_is_within(answer.path, tree))
        return 0;
    return answer.kills ? -1 : answer.verdict == ANSWER_ALLOWED;
}

struct tally {
    size_t confirmed, unrefuted;
};

static const char *area_of(const char *kind)
{
    return text_equal(kind, "syscall")      ? "syscalls"
           : text_equal(kind, "connect")    ? "network"
           : text_equal(kind, "credential") ? "credentials"
                                            : "filesystem";
}

static void check_pair(const char *text, const char *bound_text, struct tally *tally)
{
    const struct policy *policy = load(text), *bound = load(bound_text);
    const struct query_model *ours = query_model_build(&arena, policy, NULL);
    const struct query_model *theirs = query_model_build(&arena, bound, NULL);
    if (ours->obstacles.error_count || theirs->obstacles.error_count)
        return;
    excess_list excesses = policy_excesses(&arena, policy, bound);
    LIST_EACH (excess, excesses) {
        /* A credential's scope counts even where a denial keeps the request from leaving. */
        if (excess->doubt || !excess->query.count ||
            (text_equal(excess->area, "credentials") && strstr(text, "deny \"*\"")))
            continue;
        if (standing(ours, excess->query) <= standing(theirs, excess->query))
            fail_msg("not confirmed: %s\n%s\nagainst\n%s", excess->what, text, bound_text);
        tally->confirmed++;
    }
    for (int i = 0; i < SAMPLES; i++) {
        string_list query = any_query();
        bool gains = false;
        LIST_EACH (excess, excesses)
            gains |=
                text_equal(excess->area, area_of(query.items[0])) ||
                (text_equal(excess->area, "network") && text_equal(query.items[0], "credential"));
        if (!gains && standing(ours, query) > standing(theirs, query))
            fail_msg("missed: %s %s\n%s\nagainst\n%s", query.items[0], query.items[1], text,
                     bound_text);
        tally->unrefuted += !gains;
    }
}

static void test_examples_are_confirmed_and_no_query_refutes_an_absence_of_gain(void **state)
{
    (void)state;
    struct tally tally = {0};
    for (int pair = 0; pair < PAIRS; pair++) {
        AUTO_BUFFER struct buffer first = {0}, second = {0};
        for (int i = 0; i < RULES; i++) {
            const char *rule = any_rule();
            unsigned owner = below(4);
            buffer_printf(&first, "%s\n", owner == 0 ? "" : rule);
            buffer_printf(&second, "%s\n", owner == 1 ? "" : rule);
        }
        check_pair(first.data, second.data, &tally);
        check_pair(second.data, first.data, &tally);
        arena_free(&arena);
    }
    assert_between(tally.confirmed, PAIRS, SIZE_MAX);
    assert_between(tally.unrefuted, PAIRS * SAMPLES, SIZE_MAX);
}

/* Whether the proxy would pass a request on, or a tunnel where there is no method. */
static bool passes(const struct policy *policy, const struct request_facts *request,
                   const struct address *address)
{
    const struct endpoint *to = request->to;
    if (!network_allows_host(&policy->network, to->host, to->port) ||
        !network_allows_address(&policy->network, to->host, to->port, address))
        return false;
    return !network_judges_requests(&policy->network, to) ||
           network_rule_for_request(&policy->network, request, address);
}

static size_t check_no_request_gains(const struct policy *policy, const struct policy *bound,
                                     const char *texts)
{
    size_t passed = 0;
    for (int i = 0; i < SAMPLES * 4; i++) {
        struct endpoint to;
        struct address address;
        assert_true(endpoint_parse(slice_of(any_endpoint()), 0, &to));
        if (!address_parse(to.host, &address))
            assert_true(
                address_parse(ONE_OF("8.8.8.8", "8.8.4.4", "10.1.2.3", "10.200.0.1"), &address));
        const struct request_facts request = {&to, slice_of(ONE_OF("GET", "GET", "POST", "")),
                                              slice_of(arena_printf(&arena, "/%s", any_url_path())),
                                              .is_plain_http = below(3) == 0};
        if (!passes(policy, &request, &address))
            continue;
        if (!passes(bound, &request, &address))
            fail_msg("missed: %s %s:%u%s\n%s", request.method.at, to.host, to.port, request.path.at,
                     texts);
        passed++;
    }
    return passed;
}

static void test_network_rules_within_a_bound_pass_nothing_that_it_refuses(void **state)
{
    (void)state;
    struct tally tally = {0};
    size_t passed = 0;
    for (int pair = 0; pair < PAIRS * 2; pair++) {
        AUTO_BUFFER struct buffer text = {0}, bound_text = {0};
        for (int i = 0; i < RULES; i++) {
            const char *rule = any_network_rule();
            unsigned owner = below(5);
            buffer_printf(&text, "%s\n", owner < 2 ? "" : rule);
            buffer_printf(&bound_text, "%s\n", owner == 2 ? "" : rule);
        }
        const struct policy *policy = load(text.data), *bound = load(bound_text.data);
        const char *texts = arena_printf(&arena, "%s\nagainst\n%s", text.data, bound_text.data);
        if (policy_excesses(&arena, policy, bound).count == 0)
            passed += check_no_request_gains(policy, bound, texts);
        else
            check_pair(text.data, bound_text.data, &tally);
        arena_free(&arena);
    }
    assert_between(tally.confirmed, PAIRS, SIZE_MAX);
    assert_between(passed, PAIRS * 10, SIZE_MAX);
}

static const char *any_names(bool is_pattern)
{
    const char *name = is_pattern ? ONE_OF("a", "*", "**", "a*", "*b", "?", "a?", "[ab]", "[a*]b")
                                  : ONE_OF("a", "b", "ab", "abb", "[ab]", "*b");
    return below(2) ? name : path_join(&arena, name, any_names(is_pattern));
}

static void test_a_pattern_matches_all_that_one_it_covers_does(void **state)
{
    (void)state;
    size_t matched = 0;
    for (int i = 0; i < 20000; i++) {
        const char *wide = any_names(true), *narrow = any_names(true);
        assert_true(pattern_covers(narrow, narrow));
        for (int sample = pattern_covers(wide, narrow) ? 20 : 0; sample > 0; sample--) {
            const char *path = any_names(false);
            if (!pattern_matches(narrow, path))
                continue;
            if (!pattern_matches(wide, path))
                fail_msg("%s does not cover %s: %s", wide, narrow, path);
            matched++;
        }
    }
    assert_between(matched, 1000, SIZE_MAX);
}

/* As when another task swaps a folder for a link, after the policy was loaded. */
static void test_a_plan_refuses_a_link_that_appeared_after_loading(void **state)
{
    (void)state;
    const char *ceiling = path_join(&arena, tree, "ceiling.policy");
    FILE *file = fopen(ceiling, "we");
    assert_non_null(file);
    fprintf(file, "extends \"medium\"\nfilesystem { read \"%s/a\" }", tree);
    assert_int_equal(fclose(file), 0);
    const char *text = arena_printf(
        &arena, "within \"%s\"; filesystem { read \"%s/a/new\" optional }", ceiling, tree);
    const struct policy *policy =
        policy_load(&arena, "medium", &(string_list){&text, 1}, &(struct diagnostics){&arena});
    assert_non_null(policy);
    assert_int_equal(query_model_build(&arena, policy, NULL)->obstacles.error_count, 0);
    assert_int_equal(symlink("../e", path_join(&arena, tree, "a/new")), 0);
    const struct diagnostics *obstacles = &query_model_build(&arena, policy, NULL)->obstacles;
    assert_int_equal(obstacles->error_count, 1);
    assert_non_null(strstr(obstacles->list.items->message, "exceeds the ceiling"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_examples_are_confirmed_and_no_query_refutes_an_absence_of_gain),
        cmocka_unit_test(test_network_rules_within_a_bound_pass_nothing_that_it_refuses),
        cmocka_unit_test(test_a_pattern_matches_all_that_one_it_covers_does),
        cmocka_unit_test(test_a_plan_refuses_a_link_that_appeared_after_loading),
    };
    return cmocka_run_group_tests(tests, make_tree, remove_tree);
}
