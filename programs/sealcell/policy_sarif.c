#include "programs/sealcell/policy_sarif.h"

#include <ctype.h>
#include <string.h>

#include "policy-lang/profiles.h"

#define SCHEMA                                                                                     \
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"

struct sarif_run {
    json_t *results, *rules, *notifications;
    json_t *seen; /* the rules' ids, and the results as text */
};

static json_t *uri_of(const char *path)
{
    AUTO_BUFFER struct buffer uri = {0};
    buffer_puts(&uri, *path == '/' ? "file://" : "");
    for (const unsigned char *at = (const unsigned char *)path; *at; at++)
        buffer_printf(&uri, isalnum(*at) || strchr("/-._~", *at) ? "%c" : "%%%02X", *at);
    return json_string(buffer_text(&uri));
}

/* In a message, a brace starts a placeholder and "[a](b)" is a link. A policy's text is neither. */
static json_t *message_of(const char *message, const char *help)
{
    AUTO_BUFFER struct buffer whole = {0};
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&whole, "%s%s%s", message, help ? "; " : "", help ? help : "");
    for (const char *at = buffer_text(&whole); *at; at++) {
        buffer_putc(&text, *at);
        if (*at == '{' || *at == '}')
            buffer_putc(&text, *at);
        else if (*at == ']' && at[1] == '(')
            buffer_putc(&text, ' ');
    }
    return json_pack("{s:o}", "text", json_message(buffer_text(&text)));
}

/* A finding with no place belongs to the policy as a whole. */
static json_t *location_of(const char *policy, struct span span)
{
    const char *name = span.source ? span.source->name : policy;
    if (span.source ? !span.source->is_file : profile_named(policy) != NULL)
        return json_pack("{s:[{s:o}]}", "logicalLocations", "name", json_message(name));
    json_t *region = span.source ? json_pack("{s:I, s:I}", "startLine", (json_int_t)span.line,
                                             "startColumn", (json_int_t)span_column(span))
                                 : NULL;
    return json_pack("{s:{s:{s:o}, s:o*}}", "physicalLocation", "artifactLocation", "uri",
                     uri_of(name), "region", region);
}

static bool is_new(const struct sarif_run *run, const char *key)
{
    return !json_object_get(run->seen, key) &&
           json_object_set_new_nocheck(run->seen, key, json_true()) == 0;
}

static void add_result(const struct sarif_run *run, const char *policy,
                       const struct diagnostic *found)
{
    const char *rule = found->lint ? found->lint : "invalid-policy";
    AUTO_JSON *result = json_pack("{s:s, s:s, s:o, s:[o]}", "ruleId", rule, "level",
                                  found->is_error ? "error" : "warning", "message",
                                  message_of(found->message, found->help), "locations",
                                  location_of(policy, found->span));
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, result);
    if (is_new(run, buffer_text(&text)))
        json_array_append(run->results, result);
    if (is_new(run, rule))
        json_array_append_new(run->rules, json_pack("{s:s}", "id", rule));
}

static void notify(const struct sarif_run *run, const char *policy, const char *level,
                   const char *message)
{
    json_array_append_new(run->notifications,
                          json_pack("{s:s, s:o, s:[o]}", "level", level, "message",
                                    message_of(message, NULL), "locations",
                                    location_of(policy, (struct span){0})));
}

static void add_policy(const struct sarif_run *run, const struct checked_policy *checked)
{
    const struct diagnostics *diags = &checked->diags;
    LIST_EACH (found, diags->list) {
        if (diags->unreadable)
            notify(run, checked->name, "error", found->message);
        else
            add_result(run, checked->name, found);
    }
    size_t left_out = diags->error_count + diags->warning_count - diags->list.count;
    if (left_out > 0)
        notify(run, checked->name, "warning",
               arena_printf(diags->arena, "findings not shown: %zu more", left_out));
}

json_t *sarif_log(const struct checked_policy *checked, size_t count)
{
    AUTO_JSON *seen = json_object();
    const struct sarif_run run = {json_array(), json_array(), json_array(), seen};
    bool all_were_read = true;
    for (size_t i = 0; i < count; i++) {
        add_policy(&run, &checked[i]);
        all_were_read &= !checked[i].diags.unreadable;
    }
    json_t *driver = json_pack("{s:s, s:s, s:o}", "name", "sealcell", "version", SEALCELL_VERSION,
                               "rules", run.rules);
    json_t *invocation = json_pack("{s:b, s:o}", "executionSuccessful", all_were_read,
                                   "toolExecutionNotifications", run.notifications);
    return json_pack("{s:s, s:s, s:[{s:{s:o}, s:[o], s:s, s:[s, s, s], s:o}]}", "$schema", SCHEMA,
                     "version", "2.1.0", "runs", "tool", "driver", driver, "invocations",
                     invocation, "columnKind", "unicodeCodePoints", "newlineSequences", "\r\n",
                     "\n", "\r", "results", run.results);
}
