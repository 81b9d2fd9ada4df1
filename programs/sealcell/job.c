/* sealcell job */
#include "runtime/kubernetes/job.h"

#include "policy-lang/profiles.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/run.h"
#include "runtime/task/compile.h"

static const char *option_or(const struct invocation *invocation, const char *name,
                             const char *fallback)
{
    const char *value = option_value(invocation, name);
    return value ? value : fallback;
}

static int read_time(const struct invocation *invocation, const char *name, uint64_t *out,
                     struct error *err)
{
    struct limit_kind kind = limit_kinds[LIMIT_WALL];
    kind.name = name;
    if (quantity_parse(&kind, option_or(invocation, name, "1h"), out, err) == 0)
        return 0;
    error_context(err, "--%s", name);
    return error_classify(err, ERROR_INVALID_USAGE);
}

static json_t *make_manifest(const struct invocation *invocation, struct diagnostics *diags,
                             struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    struct request request;
    struct kubernetes_job job = {
        .request = &request,
        .policy_reference = option_or(invocation, "policy", DEFAULT_PROFILE),
        .with = option_values(invocation, "with"),
        .backend = option_value(invocation, "backend"),
        .image = option_or(invocation, "container-image", JOB_DEFAULT_IMAGE),
        .namespace = option_or(invocation, "namespace", "sealcell"),
        .artifacts_claim = option_value(invocation, "artifacts-claim")};
    if (!option_value(invocation, "request")) {
        error_coded(err, ERROR_INVALID_USAGE, "there is no --request; for example: %s",
                    invocation->command->example);
        return NULL;
    }
    if (read_time(invocation, "wait", &job.wait_ms, err) < 0 ||
        read_time(invocation, "keep", &job.keep_ms, err) < 0 ||
        run_read_request(invocation, &text, &request, err) < 0 ||
        !(job.policy = run_load_policy(invocation, diags, err)))
        return NULL;
    job.request_text = buffer_text(&text);
    if (request_apply_limits(&request, job.policy, job.limits, diags) == 0)
        return job_manifest(invocation->arena, &job, err);
    error_from_diagnostics(err, ERROR_WIDENS_POLICY, diags);
    return NULL;
}

static int print_job(const struct invocation *invocation)
{
    struct diagnostics diags = {.arena = invocation->arena};
    struct error err;
    AUTO_JSON *manifest = make_manifest(invocation, &diags, &err);
    if (!manifest)
        return cli_fail_with_diagnostics(invocation, &err, &diags);
    /* kubectl may read it as YAML, which forbids some characters that JSON allows. */
    json_dumpf(manifest, stdout,
               JSON_ENSURE_ASCII | (invocation->json ? JSON_COMPACT : JSON_INDENT(2)));
    putchar('\n');
    return EXIT_YES;
}

const struct command job_command = {
    .name = "job",
    .summary = "Print a Kubernetes Job that runs one request",
    .details =
        "It prints a List of the Job and a Secret, which holds the request and the policy's\n"
        "files. The pod's log is the result, with its receipt. In place of kubectl apply,\n"
        "examples/kubernetes/submit.sh makes the Secret expire with the Job.\n"
        "The Job is named task-ID. An id that is no valid name, or is over 40 characters, is\n"
        "respelled and gets a digest. The pod refuses a policy whose digest has changed.",
    .example = "sealcell job --request task.json | examples/kubernetes/submit.sh",
    .options =
        (const struct option_spec[]){
            {"request", "FILE|-", "the JSON request"},
            {"policy", "NAME|FILE", "low, medium (the default), high, or a policy file"},
            {"with", "TEXT", "lay these policy lines over it; may be repeated", .repeatable = true},
            {"backend", "NAME", "process, namespace or gvisor; by default the policy's isolation"},
            {"container-image", "NAME", "sealcell's image; the default is " JOB_DEFAULT_IMAGE},
            {"namespace", "NAME", "the default is sealcell"},
            {"artifacts-claim", "NAME", "the PersistentVolumeClaim that gets the artifacts"},
            {"wait", "1h", "how long it may wait for a node"},
            {"keep", "1h", "how long the finished Job and its log are kept"},
            {0},
        },
    .run = print_job,
};
