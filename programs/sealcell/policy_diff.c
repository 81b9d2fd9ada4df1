/* `sealcell policy diff` */
#include <unistd.h>

#include "compiler/compare/compare.h"
#include "compiler/compile.h"
#include "compiler/decompile/decompile.h"
#include "programs/sealcell/audit/policy.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/task/compile.h"

struct difference {
    const struct policy *old, *new;
    excess_list gained, lost;
};

static const char *verdict_of(const struct difference *difference)
{
    return excesses_verdict(difference->gained, difference->lost);
}

static json_t *place_json(struct span span)
{
    return span.source ? json_pack("{s:o, s:I}", "file", json_message(span.source->name), "line",
                                   (json_int_t)span.line)
                       : json_null();
}

static json_t *excesses_json(excess_list excesses, bool are_gains)
{
    json_t *array = json_array();
    LIST_EACH (excess, excesses) {
        json_t *query = excess->query.count ? json_array() : NULL;
        LIST_EACH (word, excess->query)
            json_array_append_new(query, json_text(*word));
        json_array_append_new(array,
                              json_pack("{s:s, s:o, s:o?, s:o, s:o, s:o}", "area", excess->area,
                                        "what", json_message(excess->what), "query", query, "doubt",
                                        json_message(excess->doubt), are_gains ? "new" : "old",
                                        place_json(excess->span), are_gains ? "old" : "new",
                                        place_json(excess->bound_span)));
    }
    return array;
}

static void print_json(const struct difference *difference)
{
    const struct policy *old = difference->old, *new = difference->new;
    AUTO_JSON *reply =
        json_pack("{s:s, s:{s:s, s:s}, s:{s:s, s:s}, s:o, s:o}", "verdict", verdict_of(difference),
                  "old", "name", old->name, "sha256", old->sha256, "new", "name", new->name,
                  "sha256", new->sha256, "gained", excesses_json(difference->gained, true), "lost",
                  excesses_json(difference->lost, false));
    cli_print_json(reply);
}

static void print_excesses(struct arena *arena, char sign, excess_list excesses)
{
    LIST_EACH (excess, excesses) {
        AUTO_BUFFER struct buffer places = {0};
        if (excess->span.source)
            buffer_puts(&places, span_place(arena, excess->span));
        if (excess->bound_span.source)
            buffer_printf(&places, "%sagainst %s", places.length ? ", " : "",
                          span_place(arena, excess->bound_span));
        cli_print_line(stdout, "%c %-11s %s%s%s%s", sign, excess->area, excess->what,
                       places.length ? "  (" : "", buffer_text(&places), places.length ? ")" : "");
        if (excess->doubt)
            cli_print_line(stdout, "  %-11s not certain: %s", "", excess->doubt);
    }
}

/* A file wins over a digest of that name. `*out` is NULL if the file has errors, in `diags`. */
static int load(const struct invocation *invocation, const char *operand, const struct policy **out,
                struct diagnostics *diags, struct error *err)
{
    AUTO_SNAPSHOT_SEARCH struct snapshot_search search = {0};
    struct decompiled decompiled;
    if (!snapshot_search_for(&search, operand) || access(operand, F_OK) == 0) {
        *out = policy_load(invocation->arena, operand, NULL, diags);
        return 0;
    }
    if (audit_find_snapshot(invocation, &search, err) < 0 ||
        policy_decompile(invocation->arena, buffer_text(&search.body), &decompiled, err) < 0)
        return error_context(err, "%s", operand);
    *out = decompiled.policy;
    return 0;
}

static int diff(const struct invocation *invocation)
{
    struct arena *arena = invocation->arena;
    struct diagnostics diags = {.arena = arena};
    struct difference difference = {0};
    struct error err;
    if (load(invocation, invocation->operands.items[0], &difference.old, &diags, &err) < 0 ||
        load(invocation, invocation->operands.items[1], &difference.new, &diags, &err) < 0)
        return cli_fail(invocation, &err);
    if (!difference.old || !difference.new) {
        error_from_diagnostics(&err, diags.unreadable ? ERROR_UNREADABLE : ERROR_INVALID_POLICY,
                               &diags);
        return cli_fail_with_diagnostics(invocation, &err, &diags);
    }
    difference.gained = policy_excesses(arena, difference.new, difference.old);
    difference.lost = policy_excesses(arena, difference.old, difference.new);
    if (invocation->json) {
        print_json(&difference);
    } else {
        cli_print_line(stdout, "%s: %zu gained, %zu lost", verdict_of(&difference),
                       difference.gained.count, difference.lost.count);
        print_excesses(arena, '+', difference.gained);
        print_excesses(arena, '-', difference.lost);
    }
    return difference.gained.count ? EXIT_NO : EXIT_YES;
}

const struct command policy_diff_command = {
    .name = "diff",
    .summary = "Show what one policy grants that another does not",
    .operands = "OLD NEW",
    .fewest_operands = 2,
    .max_operands = 2,
    .details =
        "Each is a profile, a file, or the digest of a policy in the audit log.\n"
        "NEW is equal, narrower, wider or neither. What is not certain counts as a gain.\n"
        "Exits 0 if NEW grants nothing beyond OLD, 1 if it does, and 2 if either is not "
        "valid.\n"
        "--json gives verdict, old, new, gained and lost. An item has area, what, query (words\n"
        "for 'policy explain'), doubt (why it is uncertain), and old and new (file and line).",
    .example = "sealcell policy diff medium examples/policies/build.policy",
    .options = (const struct option_spec[]){SNAPSHOT_SOURCE_OPTIONS, {0}},
    .run = diff,
};
