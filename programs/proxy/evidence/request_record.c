#include "programs/proxy/evidence/request_record.h"

#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "programs/proxy/evidence/redaction.h"
#include "runtime/egress/proxy_protocol.h"

/* Redaction comes first, since it would not recognise a secret that the cap had cut in two. */
static void add_text(const struct evidence *evidence, json_t *line, const char *key,
                     struct slice text)
{
    AUTO_BUFFER struct buffer kept = {0};
    bool is_redacted = redaction_append(&evidence->secrets, text, &kept);
    if (text_equal(key, "path"))
        is_redacted |= redaction_shorten_ids(&kept, 0, SECRET_MARKER);
    if (is_redacted)
        json_object_set_new(line, "redacted", json_true());
    if (kept.length > MAX_RECORDED_PATH) {
        buffer_set_length(&kept, MAX_RECORDED_PATH);
        json_object_set_new(line, "truncated", json_true());
    }
    json_object_set_new(line, key, json_bytes(buffer_text(&kept), kept.length));
}

static struct slice without_query(struct slice target)
{
    size_t length = 0;
    while (length < target.length && target.at[length] != '?' && target.at[length] != '#')
        length++;
    return (struct slice){target.at, length};
}

static json_t *describe_start(const struct evidence *evidence,
                              const struct request_summary *request)
{
    char now[TIMESTAMP_SIZE], host[ENDPOINT_TEXT_SIZE];
    clock_timestamp(now);
    json_t *credentials = json_array();
    LIST_EACH (name, request->credentials)
        json_array_append_new(credentials, json_string(*name));
    json_t *line =
        json_pack("{s:s, s:I, s:s, s:o}", "kind", "request", "number",
                  (json_int_t)evidence->request_count, "time", now, "credentials", credentials);
    add_text(evidence, line, "method", request->method);
    add_text(evidence, line, "host", slice_of(endpoint_format(request->to, host)));
    add_text(evidence, line, "path", without_query(request->target));
    if (evidence->has_command)
        json_object_set_new(line, "exec", json_integer((json_int_t)evidence->command));
    return line;
}

int request_record_open(struct request_record *record, struct evidence *evidence,
                        const struct request_summary *request)
{
    *record = (struct request_record){.evidence = evidence};
    /* Each kind has the cap, or a task could fill it with requests that no budget counts. */
    bool has_credentials = request->credentials.count > 0;
    uint64_t of_its_kind = has_credentials
                               ? evidence->requests_with_credentials
                               : evidence->request_count - evidence->requests_with_credentials;
    if (of_its_kind == MAX_RECORDED_REQUESTS)
        return evidence_count(evidence, &evidence->unlisted_requests);
    evidence->requests_with_credentials += has_credentials;
    record->number = ++evidence->request_count;
    return evidence_write(evidence, describe_start(evidence, request));
}

void request_record_close(struct request_record *record)
{
    struct evidence *evidence = record->evidence;
    record->evidence = NULL;
    if (evidence && record->is_altered)
        evidence_count(evidence, &evidence->altered_replies);
    if (!evidence || !record->number)
        return;
    evidence_write(evidence,
                   json_pack("{s:s, s:I, s:o, s:I, s:I, s:b, s:s*}", "kind", "reply", "number",
                             (json_int_t)record->number, "status",
                             record->status ? json_integer(record->status) : json_null(),
                             "bytes_sent", (json_int_t)record->bytes_sent, "bytes_received",
                             (json_int_t)record->bytes_received, "altered", record->is_altered,
                             "reason", problem_word(record->problem)));
}
