#include "programs/libsealcell/policy.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs/libsealcell/child.h"
#include "programs/libsealcell/failure.h"
#include "programs/libsealcell/result.h"

static bool is_policy_option(const char *option)
{
    return option_is_among(option, (const char *const[]){"with", NULL});
}

static void add_reference(struct program_call *call, const char *name_or_path)
{
    static const char *const profiles[] = {"low", "medium", "high", "critical", NULL};
    if (!strchr(name_or_path, '=') && option_is_among(name_or_path, profiles))
        call_add(call, "%s", name_or_path);
    else
        call_add_absolute(call, name_or_path);
}

struct field_path {
    char text[64];
};

static struct field_path diagnostic(size_t index, const char *field)
{
    struct field_path path;
    snprintf(path.text, sizeof path.text, "diagnostics.%zu.%s", index, field);
    return path;
}

static void report_first_error(const sealcell_result *report, sealcell_error *error)
{
    size_t count = sealcell_result_count(report, "diagnostics");
    size_t first = 0;
    while (first < count && !result_says(report, diagnostic(first, "severity").text, "error"))
        first++;
    const char *file = sealcell_result_text(report, diagnostic(first, "file").text);
    const char *message = sealcell_result_text(report, diagnostic(first, "message").text);
    const char *help = sealcell_result_text(report, diagnostic(first, "help").text);
    int64_t errors = sealcell_result_number(report, "errors", 0);
    char place[600] = "";
    char others[80] = "";
    if (file)
        snprintf(place, sizeof place, "%.512s:%" PRId64 ": ", file,
                 sealcell_result_number(report, diagnostic(first, "line").text, 0));
    if (errors > 1)
        snprintf(others, sizeof others, " ('sealcell policy check' lists all %" PRId64 " errors)",
                 errors);
    failure_set(error, "invalid_policy", "%s%s%s%s%s", place,
                message ? message : "the policy is not valid", help ? "; " : "", help ? help : "",
                others);
}

static int check(sealcell_policy *policy, const char *name_or_path, sealcell_error *error)
{
    AUTO_CALL struct program_call call = {0};
    call_add_all(&call, (const char *const[]){"sealcell", "policy", "check", "--json", NULL});
    call_inherit(&call, &policy->flags);
    add_reference(&call, name_or_path);
    sealcell_result *report = child_ask(&call, error);
    if (sealcell_result_number(report, "errors", 0) > 0) {
        report_first_error(report, error);
        sealcell_result_free(report);
        return -1;
    }
    if (!result_require(report, "policy.sha256", error))
        return -1;
    snprintf(policy->sha256, sizeof policy->sha256, "%s",
             sealcell_result_text(report, "policy.sha256"));
    sealcell_result_free(report);
    call_add(&policy->flags, "--policy=%s", call.words[call.count - 1]);
    call_add(&policy->flags, "--policy-sha256=%s", policy->sha256);
    if (policy->flags.failure)
        failure_no_memory(error);
    return policy->flags.failure ? -1 : 0;
}

sealcell_policy *sealcell_policy_load(const char *name_or_path, const char *const *options,
                                      sealcell_error *error)
{
    if (!name_or_path || !*name_or_path) {
        failure_set(error, "invalid_usage", "name a profile, such as \"medium\", or a policy file");
        return NULL;
    }
    sealcell_policy *policy = calloc(1, sizeof *policy);
    if (!policy)
        failure_no_memory(error);
    else if (call_take_options(&policy->flags, options, is_policy_option, error) == 0 &&
             check(policy, name_or_path, error) == 0)
        return policy;
    sealcell_policy_free(policy);
    return NULL;
}

const char *sealcell_policy_sha256(const sealcell_policy *policy)
{
    return policy ? policy->sha256 : NULL;
}

void sealcell_policy_free(sealcell_policy *policy)
{
    if (policy)
        call_free(&policy->flags);
    free(policy);
}
