/* `sealcell policy`, and its `check` command. */
#include "compiler/policy/policy.h"
#include "compiler/compile.h"
#include "compiler/lint/lint.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/policy_sarif.h"

static json_t *layers_to_json(struct layers layers)
{
    json_t *object = json_object();
    for (size_t i = 0; i < LAYER_COUNT; i++)
        json_object_set_new(object, layer_names[i],
                            json_pack("{s:b, s:o}", "present", !layers.lacking[i], "reason",
                                      json_message(layers.lacking[i])));
    return object;
}

static void print_layers(const char *name, const struct policy *policy, struct layers layers)
{
    AUTO_BUFFER struct buffer present = {0};
    for (size_t i = 0; i < LAYER_COUNT; i++)
        if (!layers.lacking[i])
            buffer_printf(&present, "%s%s", present.length ? ", " : ": ", layer_names[i]);
    cli_print_line(stdout, "%s: threat %s, %u of %d layers%s", name,
                   policy->threat ? threat_name(policy->threat) : "unstated", layers.count,
                   LAYER_COUNT, buffer_text(&present));
    for (size_t i = 0; i < LAYER_COUNT; i++)
        if (layers.lacking[i])
            cli_print_line(stdout, "%s: no %s layer: %s", name, layer_names[i], layers.lacking[i]);
}

static void print_json(const char *name, const struct policy *policy, bool passes,
                       const char *doubt, const struct diagnostics *diags)
{
    json_t *identity =
        policy ? json_pack("{s:s, s:s}", "name", policy->name, "sha256", policy->sha256) : NULL;
    AUTO_JSON *reply = json_pack(
        "{s:o, s:o?, s:o, s:o, s:I, s:I}", "valid", doubt ? json_null() : json_boolean(passes),
        "policy", identity, "unenforced", json_array(), "diagnostics", diagnostics_to_json(diags),
        "errors", (json_int_t)diags->error_count, "warnings", (json_int_t)diags->warning_count);
    json_object_set_new(reply, "file", json_message(name));
    if (policy)
        json_object_set_new(reply, "layers", layers_to_json(policy_layers(diags->arena, policy)));
    if (doubt)
        json_object_set_new(
            reply, "error",
            json_pack("{s:s, s:s}", "code", error_code_name(ERROR_UNREADABLE), "message", doubt));
    cli_print_json(reply);
}

static void print_text(const char *name, const struct policy *policy, bool passes,
                       const struct diagnostics *diags)
{
    AUTO_BUFFER struct buffer report = {0};
    diagnostics_render(diags, cli_wants_colour(stderr), &report);
    fputs(buffer_text(&report), stderr);
    if (policy)
        print_layers(name, policy, policy_layers(diags->arena, policy));
    if (policy && !passes && diags->error_count == 0)
        cli_print_line(stderr, "%s: fails, since --strict allows no warning", name);
    else if (passes)
        cli_print_line(stdout, "%s: valid, sha256 %s", name, policy->sha256);
}

static int check_one(const struct invocation *invocation, const char *name,
                     struct diagnostics *diags)
{
    string_list with = option_values(invocation, "with");
    const struct policy *policy = policy_load(invocation->arena, name, &with, diags);
    if (policy) {
        policy_check_refusals(policy, diags);
        policy_lint(policy, diags);
        policy_run_expectations(policy, diags);
    }
    const char *doubt = !policy && diags->unreadable ? "the file could not be read" : NULL;
    bool passes = policy && diags->error_count == 0 &&
                  !(option_value(invocation, "strict") && diags->warning_count > 0);
    if (invocation->json)
        print_json(name, policy, passes, doubt, diags);
    else if (!option_value(invocation, "sarif"))
        print_text(name, policy, passes, diags);
    if (doubt)
        return EXIT_CANNOT_TELL;
    return passes ? EXIT_YES : EXIT_NO;
}

static int check(const struct invocation *invocation)
{
    struct error err;
    bool wants_sarif = option_value(invocation, "sarif");
    if (wants_sarif && invocation->json) {
        error_coded(&err, ERROR_INVALID_USAGE, "give --json or --sarif, not both");
        return cli_fail(invocation, &err);
    }
    int status = EXIT_YES;
    LIST(struct checked_policy) all = {0};
    LIST_EACH (name, invocation->operands) {
        struct checked_policy checked = {*name, {.arena = invocation->arena}};
        int own_status = check_one(invocation, *name, &checked.diags);
        status = own_status > status ? own_status : status;
        LIST_PUSH(invocation->arena, all, checked);
    }
    if (wants_sarif) {
        AUTO_JSON *log = sarif_log(all.items, all.count);
        cli_print_json(log);
    }
    return status;
}

static const struct option_spec check_options[] = {
    {"with", "TEXT", "policy lines to lay over it; may be repeated", true},
    {"strict", NULL, "fail on warnings too"},
    {"sarif", NULL, "print the findings as SARIF 2.1.0"},
    {0},
};

const struct command policy_check_command = {
    .name = "check",
    .summary = "Report a policy's errors and likely mistakes, without running anything",
    .operands = "POLICY...",
    .fewest_operands = 1,
    .max_operands = SIZE_MAX,
    .details =
        "POLICY is a file, a pipe, or one of the profiles low, medium, high and critical.\n"
        "Exits 0 if all are valid, 1 if one is not, and 2 if one could not be read.\n"
        "--json prints a line for each: valid (null if unreadable), file, policy, errors,\n"
        "warnings, layers, unenforced (empty), and diagnostics, each with severity, file, line,\n"
        "column, message, help and any lint. A SARIF ruleId is a lint's name or invalid-policy.\n"
        "In JSON, policy has name and sha256, and each layer has present and any reason.",
    .example = "sealcell policy check examples/policies/build.policy",
    .options = check_options,
    .run = check,
};

static const struct command *const subcommands[] = {
    &policy_check_command, &policy_explain_command, &policy_compile_command, &policy_learn_command,
    &policy_fmt_command,   &policy_import_command,  &policy_diff_command,    NULL,
};

const struct command policy_command = {
    .name = "policy",
    .summary = "Check and inspect policies",
    .example = "sealcell policy check examples/policies/build.policy",
    .subcommands = subcommands,
};
