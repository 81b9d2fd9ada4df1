#include "programs/proxy/injection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/network/url_path.h"
#include "programs/proxy/method_rules.h"

void injections_clear(struct injections *injections)
{
    free(injections->items);
    injections->items = NULL;
    injections->count = 0;
    buffer_free(&injections->path);
}

static void begin(struct injections *injections, const struct http_head *request,
                  const struct endpoint *to)
{
    char name[ENDPOINT_TEXT_SIZE];
    injections_clear(injections);
    snprintf(injections->subject, sizeof injections->subject, "%.*s %s",
             (int)request->method.length, request->method.at, endpoint_format(to, name));
}

static int record_refusal(struct injections *injections, const struct held_credential *credential,
                          const struct problem *problem)
{
    AUTO_BUFFER struct buffer name = {0};
    buffer_printf(&name, "%s %s", credential->name, injections->subject);
    evidence_refuse(injections->evidence, "credential", name.data, problem);
    return -1;
}

static int refuse(struct injections *injections, const struct held_credential *credential,
                  enum problem_kind kind, struct problem *problem)
{
    problem_set(problem, kind, NULL);
    return record_refusal(injections, credential, problem);
}

/* What a Basic value decodes to, kept in `room`; empty for any other value. */
static struct slice decode_basic(struct slice value, struct buffer *room)
{
    if (!slice_skip(&value, "Basic "))
        return slice_of("");
    return base64_decode(slice_trim(value), buffer_reserve(room, value.length));
}

static bool carries(const struct http_head *request, const char *placeholder)
{
    AUTO_BUFFER struct buffer room = {0};
    for (size_t i = 0; i < request->field_count; i++)
        if (slice_contains(request->fields[i].value, placeholder) ||
            slice_contains(decode_basic(request->fields[i].value, &room), placeholder))
            return true;
    return slice_contains(request->target, placeholder);
}

int injections_check_plain(struct injections *injections, const struct http_head *request,
                           const struct endpoint *to, struct problem *problem)
{
    LIST_EACH (credential, injections->credential_set->credentials) {
        if (carries(request, credential->placeholder)) {
            begin(injections, request, to);
            return refuse(injections, credential, PROBLEM_PLAIN_HTTP, problem);
        }
    }
    return 0;
}

static bool is_in_scope(const struct held_credential *credential, struct slice method,
                        const struct endpoint *to, const char *path)
{
    LIST_EACH (rule, credential->allowed)
        if (slice_equals(method, rule->method) && request_rule_covers(rule, to) &&
            url_path_matches(rule->path, path))
            return true;
    return false;
}

/* `path` is NULL where the request is in no scope at all. */
static int refuse_out_of_scope(struct injections *injections,
                               const struct held_credential *credential, struct slice method,
                               const struct endpoint *to, const char *path, struct problem *problem)
{
    problem_set(problem, PROBLEM_OUT_OF_SCOPE,
                path ? NULL : "servers could read its path or method in more than one way");
    if (path && request_rule_could_name(method, path)) {
        char name[ENDPOINT_TEXT_SIZE];
        AUTO_BUFFER struct buffer line = {0};
        endpoint_format(to, name);
        if (to->port == 443)
            name[strlen(name) - strlen(":443")] = '\0';
        buffer_printf(&line, "credential %s { allow %.*s \"https://%s%s\" }", credential->name,
                      (int)method.length, method.at, name, path);
        problem_set_remedy(problem, &line);
    }
    return record_refusal(injections, credential, problem);
}

/* A client such as git hides the placeholder inside a Basic value of its own. */
static int substitute_in_basic(struct credential_set *credential_set,
                               const struct http_head *request, struct injection *injection)
{
    const struct held_credential *credential = injection->credential;
    const struct slice *value = http_field(request, "authorization");
    if (!value || credential->is_whole_login)
        return 0;
    AUTO_BUFFER struct buffer room = {0};
    struct slice login = decode_basic(*value, &room);
    size_t length = strlen(credential->placeholder);
    const char *found = memmem(login.at, login.length, credential->placeholder, length);
    if (!found)
        return 0;
    struct slice before = {login.at, (size_t)(found - login.at)};
    injection->header = "authorization";
    injection->before = slice_of("Basic ");
    injection->filling = credential_set_basic_form(credential_set, before, credential->secret,
                                                   slice_from(login, before.length + length));
    injection->after = slice_of("");
    return injection->filling.at ? 0 : -1;
}

/* Of two credentials for one header, the one that was asked for wins, and otherwise the first. */
static void offer(struct injections *injections, const struct injection *injection)
{
    for (size_t i = 0; i < injections->count; i++) {
        if (!slice_is(slice_of(injections->items[i].header), injection->header))
            continue;
        if (injection->was_asked_for && !injections->items[i].was_asked_for)
            injections->items[i] = *injection;
        return;
    }
    injections->items = must_resize(injections->items, injections->count + 1, sizeof *injection);
    injections->items[injections->count++] = *injection;
}

static int spend_request(struct injections *injections, const struct http_head *request,
                         struct problem *problem)
{
    for (size_t i = 0; i < injections->count; i++) {
        const struct held_credential *credential = injections->items[i].credential;
        if (credential->requests_left == 0)
            return refuse(injections, credential, PROBLEM_REQUEST_BUDGET, problem);
        if (credential->bytes_left < request->length + request->content_length)
            return refuse(injections, credential, PROBLEM_SIZE_BUDGET, problem);
    }
    for (size_t i = 0; i < injections->count; i++) {
        struct injection *injection = &injections->items[i];
        AUTO_BUFFER struct buffer name = {0};
        buffer_printf(&name, "%s %s", injection->credential->name, injections->subject);
        injection->decision = evidence_allow(injections->evidence, "credential", name.data);
        if (!injection->decision)
            return problem_set(problem, PROBLEM_NO_EVIDENCE, NULL);
        injection->credential->requests_left--;
    }
    return injections_charge(injections, request->length, 0, problem);
}

int injections_decide(struct injections *injections, const struct http_head *request,
                      struct slice path, const struct endpoint *to, struct problem *problem)
{
    begin(injections, request, to);
    bool is_plain =
        url_path_normalise(path, &injections->path) && !request_overrides_its_line(request);
    const char *judged = is_plain ? buffer_text(&injections->path) : NULL;
    LIST_EACH (credential, injections->credential_set->credentials) {
        struct injection injection = {
            credential,          carries(request, credential->placeholder),
            credential->header,  credential->before,
            credential->filling, credential->after};
        if (judged && is_in_scope(credential, request->method, to, judged)) {
            if (substitute_in_basic(injections->credential_set, request, &injection) < 0)
                return refuse(injections, credential, PROBLEM_TOO_MANY_FORMS, problem);
            offer(injections, &injection);
        } else if (injection.was_asked_for) {
            return refuse_out_of_scope(injections, credential, request->method, to, judged,
                                       problem);
        }
    }
    return spend_request(injections, request, problem);
}

int injections_charge(struct injections *injections, uint64_t sent, uint64_t received,
                      struct problem *problem)
{
    for (size_t i = 0; i < injections->count; i++) {
        struct held_credential *credential = injections->items[i].credential;
        if (credential->bytes_left < sent + received) {
            credential->bytes_left = 0;
            return refuse(injections, credential, PROBLEM_SIZE_BUDGET, problem);
        }
        credential->bytes_left -= sent + received;
        if (evidence_add_bytes(injections->evidence, injections->items[i].decision, sent,
                               received) < 0)
            return problem_set(problem, PROBLEM_NO_EVIDENCE, NULL);
    }
    return 0;
}

bool injections_replace(const struct injections *injections, struct slice field_name)
{
    for (size_t i = 0; i < injections->count; i++)
        if (slice_is(field_name, injections->items[i].header))
            return true;
    return false;
}
