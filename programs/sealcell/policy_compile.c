/* sealcell policy compile */
#include "backends/backend.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/task/compile.h"

static void append_place(struct buffer *line, const json_t *entry)
{
    const json_t *source = json_object_get(entry, "source");
    if (json_is_object(source))
        buffer_printf(line, "  (%s:%d)", json_get_string(source, "file"),
                      (int)json_get_integer(source, "line"));
}

static void append_rights(struct buffer *line, const json_t *entry)
{
    size_t index;
    const json_t *right;
    json_array_foreach (json_object_get(entry, "rights"), index, right)
        buffer_printf(line, " %s", json_string_value(right));
}

static void describe_enforcement(struct buffer *line, const json_t *entry)
{
    buffer_printf(line, "%-32s %s", json_get_string(entry, "rule"),
                  json_get_string(entry, "mechanism"));
    append_place(line, entry);
}

static void describe_weakening(struct buffer *line, const json_t *entry)
{
    buffer_printf(line, "%-32s %s", json_get_string(entry, "rule"),
                  json_get_string(entry, "reason"));
}

static void describe_mount(struct buffer *line, const json_t *entry)
{
    buffer_printf(line, "%-8s %-32s", json_get_string(entry, "kind"),
                  json_get_string(entry, "target"));
    if (text_equal(json_get_string(entry, "kind"), "symlink"))
        buffer_printf(line, " -> %s", json_get_string(entry, "source"));
    append_rights(line, entry);
    if (json_is_true(json_object_get(entry, "idmapped")))
        buffer_puts(line, ", idmapped");
}

static void describe_landlock_rule(struct buffer *line, const json_t *entry)
{
    buffer_printf(line, "%-41s", json_get_string(entry, "path"));
    append_rights(line, entry);
}

static void describe_rule(struct buffer *line, const json_t *entry)
{
    buffer_puts(line, json_get_string(entry, "rule"));
    append_place(line, entry);
}

static void print_heading(const char *title, bool is_empty)
{
    bool colour = cli_wants_colour(stdout);
    printf("\n%s%s%s\n%s", colour ? "\033[1m" : "", title, colour ? "\033[0m" : "",
           is_empty ? "  none\n" : "");
}

static void print_section(const char *title, const json_t *entries,
                          void (*describe)(struct buffer *line, const json_t *entry))
{
    print_heading(title, json_array_size(entries) == 0);
    size_t index;
    const json_t *entry;
    json_array_foreach (entries, index, entry) {
        AUTO_BUFFER struct buffer line = {0};
        describe(&line, entry);
        while (line.data[line.length - 1] == ' ')
            buffer_set_length(&line, line.length - 1);
        cli_print_line(stdout, "  %s", line.data);
    }
}

static void print_plan(const struct plan *plan, const json_t *json)
{
    cli_print_line(stdout, "policy %s on the %s backend", plan->policy->name, plan->target.backend);
    printf("sha256 %s\n", plan->policy->sha256);
    print_section("Enforcement", json_object_get(json, "enforcement"), describe_enforcement);
    print_section("Weakened", json_object_get(json_object_get(json, "policy"), "weakened"),
                  describe_weakening);
    print_section("Mounts", json_object_get(json, "mounts"), describe_mount);
    print_section(arena_printf(plan->arena, "Landlock (ABI %d)", plan->target.landlock_abi),
                  json_object_get(json_object_get(json, "landlock"), "rules"),
                  describe_landlock_rule);
    print_section(arena_printf(plan->arena, "Seccomp (%zu instructions; all else is denied)",
                               plan->seccomp.count),
                  json_object_get(json_object_get(json, "seccomp"), "rules"), describe_rule);
    print_heading("Cgroup settings and rlimits", false);
    LIST_EACH (setting, plan->cgroup)
        printf("  %-32s %s\n", setting->file, setting->value);
    LIST_EACH (setting, plan->rlimits)
        printf("  %-32s %llu\n", setting->name, (unsigned long long)setting->value);
    print_section("Network rules", json_object_get(json_object_get(json, "network"), "rules"),
                  describe_rule);
    print_heading("Snapshot", false);
    cli_print_line(stdout, "  %s", plan->policy->snapshot);
}

static int compile(const struct invocation *invocation)
{
    struct diagnostics diags = {.arena = invocation->arena};
    string_list with = option_values(invocation, "with");
    const struct policy *policy =
        policy_load(invocation->arena, invocation->operands.items[0], &with, &diags);
    struct compiled compiled = {0};
    struct error err;
    int result = policy ? compile_for_host(invocation->arena, policy, policy->limits,
                                           option_value(invocation, "backend"), NULL, &compiled,
                                           &diags, &err)
                        : error_from_diagnostics(&err, ERROR_INVALID_POLICY, &diags);
    compiled_leave(&compiled);
    if (result < 0) {
        int status = cli_fail_with_diagnostics(invocation, &err, &diags);
        return diags.error_count > 0 ? EXIT_NO : status;
    }
    AUTO_JSON *json = plan_to_json(compiled.plan);
    if (invocation->json)
        cli_print_json(json);
    else
        print_plan(compiled.plan, json);
    return EXIT_YES;
}

const struct command policy_compile_command = {
    .name = "compile",
    .summary = "Show the plan for a backend on this host, and what enforces each rule",
    .operands = "POLICY",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "Exits 1 if the policy is invalid, or if a rule cannot be enforced here.",
    .example = "sealcell policy compile medium --backend namespace",
    .options =
        (const struct option_spec[]){
            {"backend", "NAME", BACKEND_NAMES "; by default the policy's isolation"},
            {"with", "TEXT", "lay these policy lines over it; may be repeated", .repeatable = true},
            {0},
        },
    .run = compile,
};
