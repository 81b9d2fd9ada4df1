/* Reading a request early, so that a bad one is refused before it waits in the queue. */
#include <string.h>
#include <sys/param.h>

#include "programs/frontend/frontend.h"
#include "runtime/request/request.h"

enum {
    ID_DIGITS = 16
};

void submission_free(struct submission *submission)
{
    json_decref(submission->assignment);
    json_decref(submission->described);
    json_decref(submission->shape);
    *submission = (struct submission){0};
}

/* The shape chooses a pool of spares. It has the effective limits, not those that were asked for.
 */
static int find_shape(struct arena *arena, const json_t *policy, const struct request *request,
                      bool is_cell, json_t **shape, struct error *err)
{
    struct diagnostics diags = {.arena = arena};
    struct policy only_limits = {0};
    struct limit limits[LIMIT_COUNT];
    limits_from_json(json_object_get(policy, "limits"), only_limits.limits);
    if (request_apply_limits(request, &only_limits, limits, &diags) < 0)
        return error_from_diagnostics(err, ERROR_WIDENS_POLICY, &diags);
    bool has_network = json_is_true(json_object_get(policy, "has_network"));
    if (!has_network || request->forgoes_network ||
        !json_is_true(json_object_get(policy, "has_credentials")))
        *shape = json_pack("{s:o, s:b, s:b, s:b}", "limits", limits_to_json(limits), "cell",
                           is_cell, "workspace_is_home", request->workspace_is_home,
                           "forgoes_network", has_network && request->forgoes_network);
    if (*shape && request->image)
        json_object_set_new(*shape, "image", json_string(request->image));
    /* With an image, this decides where a task starts. */
    if (*shape && !is_cell && (request->image || json_object_get(policy, "image")))
        json_object_set_new(*shape, "uses_workspace",
                            json_boolean(request_uses_workspace(request)));
    return 0;
}

json_t *submission_default_shape(const json_t *policy, bool is_cell)
{
    AUTO_ARENA struct arena arena = {0};
    json_t *shape = NULL;
    find_shape(&arena, policy, &(struct request){.captures = true}, is_cell, &shape,
               &(struct error){0});
    return shape;
}

/* Two submissions of one task_id are the same task only if all of this agrees. */
static json_t *digest_of(const struct http_conn *http_conn, const json_t *assignment)
{
    AUTO_BUFFER struct buffer terms = {0};
    struct digest digest;
    char hex[SHA256_HEX_SIZE];
    json_append_canonical(&terms, assignment);
    digest_begin(&digest);
    digest_add(&digest, terms.data, terms.length);
    digest_add(&digest, buffer_text(&http_conn->now.body), http_conn->now.body.length);
    digest_end(&digest, hex);
    return json_string(hex);
}

static json_t *make_assignment(struct http_conn *http_conn, const struct request *request,
                               const char *policy, bool is_cell)
{
    char random[ID_DIGITS + 1];
    random_hex(random, sizeof random);
    json_t *assignment = json_pack(
        "{s:o, s:s, s:s*}", "task_id",
        request->task_id ? json_string(request->task_id)
                         : json_sprintf("%s-%s", is_cell ? "c" : "t", random),
        "policy", policy, "workspace", json_get_string(http_conn->now.parameters, "workspace"));
    int64_t longest_idle = tenant_quota(http_conn->now.tenant, "cell_idle");
    if (is_cell)
        json_object_set_new(assignment, "idle_ms",
                            json_integer(request->idle_ms ? (json_int_t)request->idle_ms
                                                          : MIN(DEFAULT_IDLE_MS, longest_idle)));
    else if (request->task_id)
        json_object_set_new(assignment, "digest", digest_of(http_conn, assignment));
    /* After the digest, because a retry may come from another process or token. */
    json_object_set_new(assignment, "caller", routes_describe_caller(http_conn));
    json_object_set_new(assignment, "labels", labels_to_json(&request->labels));
    return assignment;
}

bool submission_matches(const struct submission *submission, const struct http_conn *http_conn)
{
    return labels_match(json_object_get(submission->assignment, "labels"),
                        json_object_get(http_conn->now.parameters, "label"));
}

static int check_image(const struct tenant *tenant, const json_t *policy,
                       const struct request *request, struct error *err)
{
    const json_t *images = json_object_get(tenant->settings, "images");
    bool is_allowed =
        !request->image || request_names_image(request, json_get_string(policy, "image"));
    for (size_t i = 0; i < json_array_size(images); i++)
        is_allowed |= request_names_image(request, json_string_value(json_array_get(images, i)));
    if (is_allowed)
        return 0;
    return error_coded(err, ERROR_WIDENS_POLICY,
                       "the image '%.400s' is not among the tenant's `images`", request->image);
}

static int parse_submission(struct http_conn *http_conn, bool is_cell, struct submission *out,
                            struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct http_exchange *now = &http_conn->now;
    const char *name = json_get_string(now->parameters, "policy");
    const char *workspace = json_get_string(now->parameters, "workspace");
    const json_t *policy = tenant_policy(now->tenant, name);
    struct request request;
    int parsed = (is_cell ? request_parse_cell : request_parse)(
        &arena, "request", buffer_text(&now->body), now->body.length, &request, err);
    if (parsed == 0 && request.task_id)
        now->task_id = arena_strdup(&now->arena, request.task_id);
    if (!policy)
        return error_coded(err, ERROR_UNKNOWN_POLICY, "the tenant has no policy '%.100s'", name);
    if (workspace && request_check_task_id(workspace, err) < 0)
        return error_set(err, "a workspace's name is letters, digits, '.', '_' or '-'");
    if (parsed < 0 || check_image(now->tenant, policy, &request, err) < 0)
        return -1;
    request.captures = true;
    if ((int64_t)request.idle_ms > tenant_quota(now->tenant, "cell_idle"))
        return error_coded(err, ERROR_WIDENS_POLICY, "idle_seconds is more than the tenant's %g",
                           (double)tenant_quota(now->tenant, "cell_idle") / 1000);
    AUTO_JSON *shape = NULL;
    if (find_shape(&arena, policy, &request, is_cell, &shape, err) < 0)
        return -1;
    request.workspace = json_get_string(now->parameters, "workspace");
    out->shape = request_suits_spare(&request) ? json_incref(shape) : NULL;
    out->assignment =
        make_assignment(http_conn, &request, json_get_string(policy, "name"), is_cell);
    out->described = routes_describe_request(http_conn);
    out->id = json_get_string(out->assignment, "task_id");
    out->policy = json_get_string(out->assignment, "policy");
    return 0;
}

/* A parsed value takes far more memory than its text. */
bool submission_is_within_caps(struct http_conn *http_conn)
{
    const struct buffer *body = &http_conn->now.body;
    if (json_count_values(buffer_text(body), body->length) <= MAX_BODY_VALUES)
        return true;
    reply_refusal(http_conn, ERROR_TOO_LARGE, "a request holds at most %d values", MAX_BODY_VALUES);
    return false;
}

bool submission_read(struct http_conn *http_conn, bool is_cell, struct submission *out)
{
    struct error err;
    *out = (struct submission){0};
    if (!submission_is_within_caps(http_conn))
        return false;
    if (parse_submission(http_conn, is_cell, out, &err) == 0)
        return true;
    reply_refusal_of(http_conn, &err);
    return false;
}
