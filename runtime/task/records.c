#include "runtime/task/records.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "runtime/replay/replay.h"

enum {
    MIN_DIGESTED_STDIN = 64
};

/* The digest is of the salt's hex digits, then the bytes. An empty salt is chosen first. */
static json_t *salted_digest(char salt[SALT_SIZE], const char *bytes, size_t length)
{
    char sha256[SHA256_HEX_SIZE];
    struct digest digest;
    if (!*salt)
        random_hex(salt, SALT_SIZE);
    digest_begin(&digest);
    digest_add(&digest, salt, strlen(salt));
    digest_add(&digest, bytes, length);
    digest_end(&digest, sha256);
    return json_string(sha256);
}

static json_t *salted_json_digest(char salt[SALT_SIZE], const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, value);
    return salted_digest(salt, text.data, text.length);
}

json_t *task_command_fields(const struct policy *policy, char *const *argv)
{
    char salt[SALT_SIZE] = "";
    AUTO_JSON *words = json_array();
    for (char *const *word = argv; *word; word++)
        json_array_append_new(words, json_text(*word));
    if (!policy->digest_command.set)
        return json_pack("{s:O}", "command", words);
    json_t *sha256 = salted_json_digest(salt, words);
    return json_pack("{s:{s:s, s:o}}", "command_digest", "salt", salt, "sha256", sha256);
}

static json_t *describe_env(const env_rule_list *variables, char salt[SALT_SIZE])
{
    if (variables->count == 0)
        return NULL;
    AUTO_JSON *values = env_to_json(variables);
    json_t *names = json_array();
    LIST_EACH (variable, *variables)
        json_array_append_new(names, json_string(variable->name));
    return json_pack("{s:o, s:o}", "names", names, "salted_sha256",
                     salted_json_digest(salt, values));
}

/* A plain digest confirms a guess, and a short input is often a password. */
static bool gets_plain_digest(const struct policy *policy, uint64_t size)
{
    return size >= MIN_DIGESTED_STDIN && !policy->digest_command.set;
}

static json_t *describe_stdin(const struct policy *policy, const struct request *request,
                              char salt[SALT_SIZE])
{
    char sha256[SHA256_HEX_SIZE];
    size_t size = request->stdin_length;
    if (size == 0)
        return NULL;
    if (!gets_plain_digest(policy, size))
        return json_pack("{s:I, s:o}", "size", (json_int_t)size, "salted_sha256",
                         salted_digest(salt, request->stdin_bytes, size));
    sha256_hex(request->stdin_bytes, size, sha256);
    return json_pack("{s:I, s:s}", "size", (json_int_t)size, "sha256", sha256);
}

json_t *task_request_fields(const struct policy *policy, const struct request *request,
                            char salt[SALT_SIZE])
{
    return json_pack("{s:o*, s:o*, s:o*}", "env", describe_env(&request->env, salt), "stdin",
                     describe_stdin(policy, request, salt), "labels",
                     labels_to_json(&request->labels));
}

/* Typed input gets no digest at any length, since it can be a password among known commands. */
static json_t *describe_relayed_stdin(const struct task *task)
{
    const struct input_stream *input = &task->streams.input;
    struct digest digest = input->consumed_digest;
    char sha256[SHA256_HEX_SIZE];
    digest_end(&digest, sha256);
    bool has_digest = !input->is_typed && gets_plain_digest(task->plan->policy, input->consumed);
    json_t *fields = json_pack("{s:I, s:s*}", "size", (json_int_t)input->consumed, "sha256",
                               has_digest ? sha256 : NULL);
    /* A task can look at what waits in its pipe without consuming it. */
    uint64_t offered = input->offered + input->withdrawn;
    if (offered > input->consumed)
        json_object_set_new(fields, "offered", json_integer((json_int_t)offered));
    return fields;
}

json_t *task_output_fields(const struct streams *streams, bool is_truncated)
{
    const struct capture *out = &streams->outputs[0].capture, *err = &streams->outputs[1].capture;
    char sha256[2][SHA256_HEX_SIZE];
    capture_digest(out, sha256[0]);
    capture_digest(err, sha256[1]);
    return json_pack("{s:{s:s, s:I, s:s, s:I, s:b}}", "output", "stdout_sha256", sha256[0],
                     "stdout_bytes", (json_int_t)capture_length(out), "stderr_sha256", sha256[1],
                     "stderr_bytes", (json_int_t)capture_length(err), "truncated", is_truncated);
}

static json_t *describe_caller(const struct request *request)
{
    return request->caller ? json_incref(request->caller)
                           : json_pack("{s:I}", "uid", (json_int_t)getuid());
}

json_t *task_created_fields(struct task *task)
{
    const struct plan *plan = task->plan;
    json_t *fields = json_pack("{s:s, s:o, s:o, s:o}", "backend", plan->target.backend, "policy",
                               plan_policy_json(plan), "limits", limits_to_json(plan->limits),
                               "caller", describe_caller(task->request));
    json_object_set_new(fields, "network_mode",
                        json_string(plan->network.is_on ? "policy" : "none"));
    if (task->trace.is_learning)
        json_object_set_new(fields, "learning", json_true());
    if (plan->project)
        json_object_set_new(fields, "project", json_string(plan->project));
    if (task->was_spare)
        json_object_set_new(fields, "sandbox", json_string(task->sandbox_id));
    plan_describe_system(plan, fields);
    const struct replay *replay = task->request->replay;
    if (replay)
        json_object_set_new(
            fields, "replay",
            json_pack("{s:s, s:s}", "task", replay->original, "sha256", replay->sha256));
    json_object_update_new(fields, task_command_fields(plan->policy, task->request->argv));
    json_object_update_new(fields, task_request_fields(plan->policy, task->request, task->salt));
    if (task->request->driver)
        json_object_set_new(fields, "cell",
                            json_pack("{s:I}", "idle_ms", (json_int_t)task->request->idle_ms));
    if (task->request->pausing)
        json_object_update_new(json_object_get(fields, "cell"), pausing_created_fields(task));
    return fields;
}

json_t *task_ending_fields(const struct task *task)
{
    const struct outcome *outcome = &task->outcome;
    json_t *fields = outcome_to_json(outcome);
    if (outcome->reason == REASON_FAILED || outcome->reason == REASON_CRASHED)
        json_object_set_new(fields, "message", json_message(outcome->error.message));
    else if (outcome->hint)
        json_object_set_new(fields, "message", json_message(outcome->hint));
    return fields;
}

json_t *task_destroying_fields(const struct task *task)
{
    json_t *fields = json_copy(task->observed);
    if (outputs_are_unsaved(&task->outputs))
        json_object_set_new(fields, "message", json_message(task->outputs.error.message));
    /* A cell's output belongs to its commands, whose own records describe it. */
    if (task->request->captures && !task->request->driver)
        json_object_update_new(fields, task_output_fields(&task->streams, task->streams.truncated));
    if (task->streams.input.offered + task->streams.input.withdrawn > 0)
        json_object_set_new(fields, "stdin_relayed", describe_relayed_stdin(task));
    return fields;
}
