/* sealcell policy explain */
#include <fcntl.h>
#include <string.h>

#include "backends/backend.h"
#include "base/fs/fd.h"
#include "compiler/compile.h"
#include "compiler/explain/explain.h"
#include "policy-lang/tree.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/files/git_trees.h"
#include "runtime/task/compile.h"
#include "runtime/task/describe_target.h"

typedef LIST(struct query) query_list;

static int add_query(struct arena *arena, string_list words, query_list *queries, struct error *err)
{
    struct query query;
    if (query_parse(arena, words, &query, err) < 0)
        return -1;
    LIST_PUSH(arena, *queries, query);
    return 0;
}

/* The text is in the policy language, with one query for each statement. */
static int parse_queries(const char *name, const char *text, size_t length, query_list *queries,
                         struct diagnostics *diags, struct error *err)
{
    struct arena *arena = diags->arena;
    const struct source *source = source_from_bytes(arena, name, text, length, diags);
    const struct statement *line = source ? policy_parse(arena, source, diags) : NULL;
    for (; line; line = line->next) {
        string_list words = {0};
        bool is_plain = !line->condition && !line->has_block;
        for (const struct atom *atom = line->atoms; atom; atom = atom->next) {
            LIST_PUSH(arena, words, atom->text);
            is_plain &= !atom->next_in_list;
        }
        if (!is_plain)
            diagnostics_error(diags, line->span, "a query takes no list, condition or block");
        else if (line->atoms && add_query(arena, words, queries, err) < 0)
            diagnostics_error(diags, line->span, "%s", err->message);
    }
    return diags->error_count ? error_from_diagnostics(err, ERROR_INVALID_QUERY, diags) : 0;
}

/* A whole query in one argument is split at spaces, unless it has quotes as in a policy. */
static int parse_argument(const char *text, query_list *queries, struct diagnostics *diags,
                          struct error *err)
{
    if (strchr(text, '"'))
        return parse_queries("<query>", text, strlen(text), queries, diags, err);
    string_list words = {0};
    char *rest = arena_strdup(diags->arena, text);
    for (const char *word; (word = strsep(&rest, " \t"));)
        if (*word)
            LIST_PUSH(diags->arena, words, word);
    return words.count ? add_query(diags->arena, words, queries, err) : 0;
}

static int read_queries(const char *path, query_list *queries, struct diagnostics *diags,
                        struct error *err)
{
    AUTO_BUFFER struct buffer bytes = {0};
    if (file_read(AT_FDCWD, path, MAX_POLICY_SIZE, &bytes, err) < 0)
        return -1;
    return parse_queries(path, buffer_text(&bytes), bytes.length, queries, diags, err);
}

static int gather_queries(const struct invocation *invocation, query_list *queries,
                          struct diagnostics *diags, struct error *err)
{
    const char *file = option_value(invocation, "queries");
    string_list words = {invocation->operands.items + 1, invocation->operands.count - 1};
    if (!file == !words.count)
        return error_set(err, "give one query, such as 'read /etc/hosts', or else --queries FILE");
    if (words.count > 1)
        return add_query(invocation->arena, words, queries, err);
    if ((file ? read_queries(file, queries, diags, err)
              : parse_argument(words.items[0], queries, diags, err)) < 0)
        return -1;
    return queries->count ? 0 : error_set(err, "%s holds no query", file ? file : "the argument");
}

static const char *errno_text(struct arena *arena, int value)
{
    const char *name = errno_name_of(value);
    return name || !value ? name : arena_printf(arena, "%d", value);
}

static void print_json(const struct query_model *model, const char *query,
                       const struct answer *answer)
{
    const struct span *span = &answer->span;
    AUTO_JSON *reply = json_pack(
        "{s:o, s:o?, s:b, s:b, s:b, s:b}", "allowed",
        answer->verdict == ANSWER_UNKNOWN ? json_null() : json_boolean(answer->verdict), "source",
        span->source ? json_pack("{s:o, s:I}", "file", json_message(span->source->name), "line",
                                 (json_int_t)span->line)
                     : NULL,
        "missing", answer->is_missing, "depends_on_dns", answer->depends_on_dns, "kills",
        answer->kills, "run_would_refuse", model->obstacles.error_count > 0);
    const char *const texts[][2] = {
        {"query", query},
        {"verdict", answer_verdict_name(answer->verdict)},
        {"backend", model->plan->target.backend},
        {"rule", answer->rule},
        {"reason", answer->reason},
        {"mechanism", answer->mechanism},
        {"allow_with", answer->remedy},
        {"note", answer->note},
        {"path", answer->path},
        {"credential", answer->credential},
        {"errno", errno_text(model->plan->arena, answer->errno_value)},
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        json_object_set_new(reply, texts[i][0],
                            texts[i][1] ? json_message(texts[i][1]) : json_null());
    cli_print_json(reply);
}

static void print_field(const char *label, const char *text)
{
    if (text)
        cli_print_line(stdout, "  %-12s%s", label, text);
}

static void print_text(struct arena *arena, const struct query *query, const char *text,
                       const struct answer *answer)
{
    cli_print_line(stdout, "%s: %s", answer_verdict_name(answer->verdict), text);
    print_field("leads to", text_equal(answer->path, query->path) ? NULL : answer->path);
    print_field(answer->rule ? "rule" : "because", answer_grounds(arena, answer));
    print_field("mechanism", answer->mechanism);
    print_field("fails with", errno_text(arena, answer->errno_value));
    if (query->kind == QUERY_SYSCALL && answer->verdict == ANSWER_DENIED && !answer->errno_value)
        print_field("effect",
                    answer->kills ? "the task is killed" : "it does nothing, and returns 0");
    print_field("note", answer->is_missing ? "nothing is at that path now" : NULL);
    print_field("note", answer->note);
    print_field("allow with", answer->remedy);
}

static int answer_all(const struct invocation *invocation, const struct query_model *model,
                      query_list queries)
{
    static const int statuses[] = {[ANSWER_ALLOWED] = EXIT_YES,
                                   [ANSWER_DENIED] = EXIT_NO,
                                   [ANSWER_UNKNOWN] = EXIT_CANNOT_TELL};
    int status = EXIT_YES;
    LIST_EACH (query, queries) {
        AUTO_ARENA struct arena scratch = {0};
        AUTO_BUFFER struct buffer text = {0};
        query_format(&scratch, query, &text);
        struct answer answer = query_answer(&scratch, model, query);
        if (invocation->json)
            print_json(model, text.data, &answer);
        else
            print_text(&scratch, query, text.data, &answer);
        if (statuses[answer.verdict] > status)
            status = statuses[answer.verdict];
    }
    return status;
}

static bool is_tracked(void *git, const char *top, const char *path)
{
    return git_trees_track(git, top, path);
}

static int answer_for_input(const struct invocation *invocation, struct query_model model,
                            query_list queries)
{
    AUTO_GIT_TREES struct git_trees git;
    git_trees_open_on_host(&git, model.plan->input.path);
    model.is_tracked = is_tracked;
    model.tracker = &git;
    return answer_all(invocation, &model, queries);
}

static int explain(const struct invocation *invocation)
{
    struct arena *arena = invocation->arena;
    struct diagnostics diags = {.arena = arena};
    string_list with = option_values(invocation, "with");
    query_list queries = {0};
    struct plan_target target;
    struct error err;
    if (gather_queries(invocation, &queries, &diags, &err) < 0) {
        error_classify(&err, ERROR_INVALID_QUERY);
        return cli_fail_with_diagnostics(invocation, &err, &diags);
    }
    const struct policy *policy = policy_load(arena, invocation->operands.items[0], &with, &diags);
    if ((policy ? describe_target(arena, policy, option_value(invocation, "backend"), &target, &err)
                : error_from_diagnostics(&err, ERROR_INVALID_POLICY, &diags)) < 0)
        return cli_fail_with_diagnostics(invocation, &err, &diags);
    target.input = option_value(invocation, "input");
    const struct query_model *model = query_model_build(arena, policy, &target);
    if (target.input && !model->plan->input.path) {
        error_coded(&err, ERROR_INVALID_QUERY, "--input: '%s' is not a folder", target.input);
        return cli_fail_with_diagnostics(invocation, &err, &diags);
    }
    if (model->obstacles.error_count > 0) {
        error_from_diagnostics(&err, ERROR_CANNOT_ENFORCE, &model->obstacles);
        cli_print_line(stderr, "warning: 'run' would refuse this policy here: %s", err.message);
    }
    return target.input ? answer_for_input(invocation, *model, queries)
                        : answer_all(invocation, model, queries);
}

void policy_run_expectations(const struct policy *policy, struct diagnostics *diags)
{
    struct plan_target target;
    struct error err;
    if (policy->expectations.count == 0)
        return;
    if (describe_target(diags->arena, policy, NULL, &target, &err) < 0)
        diagnostics_error(diags, policy->expectations.items->span, "%s", err.message);
    else
        query_check_expectations(query_model_build(diags->arena, policy, &target), diags);
}

const struct command policy_explain_command = {
    .name = "explain",
    .summary = "Say whether a policy allows something, by which rule, and what enforces it",
    .operands = "POLICY QUERY...",
    .fewest_operands = 1,
    .max_operands = SIZE_MAX,
    .details =
        "QUERY is read PATH, write PATH, exec PATH, connect HOST:PORT, request METHOD URL,\n"
        "credential METHOD URL, listen PORT, clipboard, project, or syscall NAME [ARG]...\n"
        "'request' asks whether the request leaves, and 'credential' whether it gets a secret.\n"
        "Writing a folder means creating a file in it. Put -- before a negative argument.\n"
        "Exits 0 if it is allowed, 1 if it is denied, and 2 if that could not be told.\n"
        "A query may be one argument. Syscall arguments are numbers or constants joined by |.\n"
        "--queries takes up to 1 MiB, and exits with the highest status. --json gives query,\n"
        "verdict, allowed, rule, source, reason, mechanism, allow_with, note, backend, path,\n"
        "missing, credential, depends_on_dns, errno, kills and run_would_refuse.",
    .example = "sealcell policy explain medium read /etc/hosts",
    .options =
        (const struct option_spec[]){
            {"backend", "NAME", BACKEND_NAMES "; by default the policy's isolation"},
            {"with", "TEXT", "lay these policy lines over it; may be repeated", .repeatable = true},
            {"input", "DIR", "answer for a task that starts in a copy of this folder"},
            {"queries", "FILE", "answer each line of this file, in place of QUERY"},
            {0},
        },
    .run = explain,
};
