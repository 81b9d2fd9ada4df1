#include "programs/proxy/evidence/evidence.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "programs/proxy/evidence/redaction.h"
#include "runtime/egress/proxy_protocol.h"

static json_t *addresses_to_json(const struct decision *decision)
{
    json_t *list = json_array();
    char text[INET6_ADDRSTRLEN];
    for (size_t i = 0; i < decision->address_count; i++)
        json_array_append_new(list, json_string(address_format(&decision->addresses[i], text)));
    return list;
}

static json_t *failure_to_json(const struct decision *decision)
{
    const char *detail = decision->failure_detail;
    return json_pack("{s:s, s:o}", "reason", problem_word(decision->failure), "message",
                     json_sprintf("%s%s%s", problem_meaning(decision->failure), detail ? ": " : "",
                                  detail ? detail : ""));
}

static json_t *decision_to_json(const struct decision *decision)
{
    json_t *entry =
        json_pack("{s:s, s:o, s:b, s:I, s:I, s:I, s:s*, s:s*}", "kind", decision->kind, "name",
                  json_message(decision->name), "allowed", !decision->refusal, "count",
                  (json_int_t)decision->count, "bytes_sent", (json_int_t)decision->bytes_sent,
                  "bytes_received", (json_int_t)decision->bytes_received, "reason",
                  problem_word(decision->refusal), "allow_with", decision->allow_with);
    if (!decision->refusal && text_equal(decision->kind, "connect")) {
        json_object_set_new(entry, "addresses", addresses_to_json(decision));
        json_object_set_new(entry, "failures", json_integer((json_int_t)decision->failures));
    }
    if (decision->failure)
        json_object_set_new(entry, "failure", failure_to_json(decision));
    return entry;
}

json_t *evidence_list_refusals(const struct evidence *evidence)
{
    json_t *refusals = json_array();
    LIST_EACH (decision, evidence->decisions)
        if ((*decision)->refusal)
            json_array_append_new(refusals, decision_to_json(*decision));
    return refusals;
}

int evidence_write(struct evidence *evidence, json_t *entry)
{
    AUTO_JSON *owned = entry;
    if (evidence->is_broken)
        return -1;
    AUTO_BUFFER struct buffer line = {0};
    if (owned)
        json_append_canonical(&line, owned);
    buffer_putc(&line, '\n');
    evidence->is_broken = !owned || fd_write_all(evidence->fd, line.data, line.length) < 0;
    return evidence->is_broken ? -1 : 0;
}

static int write_decision(struct evidence *evidence, const struct decision *decision)
{
    return evidence_write(evidence, decision_to_json(decision));
}

/* A count is written each time it doubles, so the file follows a long task and stays small. */
static bool is_due(uint64_t count)
{
    return (count & (count - 1)) == 0;
}

static int write_totals(struct evidence *evidence)
{
    return evidence_write(evidence,
                          json_pack("{s:s, s:I, s:I}", "kind", "totals", "requests_unlisted",
                                    (json_int_t)evidence->unlisted_requests, "replies_altered",
                                    (json_int_t)evidence->altered_replies));
}

int evidence_count(struct evidence *evidence, uint64_t *total)
{
    if (is_due(++*total))
        write_totals(evidence);
    return evidence->is_broken ? -1 : 0;
}

static int compare_decisions(const void *left_item, const void *right_item)
{
    const struct decision *left = left_item, *right = right_item;
    int order = (int)left->refusal - (int)right->refusal;
    order = order ? order : strcmp(left->kind, right->kind);
    return order ? order : strcmp(left->name, right->name);
}

static struct decision *find(const struct evidence *evidence, const char *kind, const char *name,
                             enum problem_kind refusal)
{
    const struct decision wanted = {kind, name, .refusal = refusal};
    struct decision **found = tfind(&wanted, &evidence->index, compare_decisions);
    return found ? *found : NULL;
}

/* A "*" stands for the rest of each id in a URL's path, so that the line still allows it. */
static void redact_remedy(const struct evidence *evidence, const char *line, struct buffer *out)
{
    redaction_append(&evidence->secrets, slice_of(line), out);
    const char *scheme_end = strstr(buffer_text(out), "://");
    const char *path = scheme_end ? strchr(scheme_end + strlen("://"), '/') : NULL;
    if (path)
        redaction_shorten_ids(out, (size_t)(path - buffer_text(out)), "*");
}

static struct decision *add(struct evidence *evidence, const char *kind, const char *name,
                            enum problem_kind refusal, const char *allow_with)
{
    struct arena *arena = &evidence->arena;
    AUTO_BUFFER struct buffer remedy = {0};
    redact_remedy(evidence, allow_with, &remedy);
    struct decision *decision = arena_alloc(arena, sizeof *decision);
    *decision = (struct decision){kind, arena_strdup(arena, name),
                                  remedy.length ? arena_strdup(arena, remedy.data) : NULL, refusal};
    LIST_PUSH(arena, evidence->decisions, decision);
    if (!tsearch(decision, &evidence->index, compare_decisions))
        abort(); /* out of memory */
    return decision;
}

static struct decision *count(struct evidence *evidence, const char *kind, const char *name,
                              enum problem_kind refusal, const char *allow_with)
{
    size_t *entries = refusal ? &evidence->refused_count : &evidence->allowed_count;
    AUTO_BUFFER struct buffer redacted = {0};
    struct decision *decision = find(evidence, kind, name, refusal);
    if (!decision && secret_scan_redact(&evidence->secrets, name, strlen(name), &redacted)) {
        name = redacted.data;
        decision = find(evidence, kind, name, refusal);
    }
    if (!decision && *entries >= (refusal ? MAX_REFUSED_DECISIONS : MAX_ALLOWED_DECISIONS)) {
        name = "*";
        allow_with = "";
        decision = find(evidence, kind, name, refusal);
    }
    if (!decision) {
        decision = add(evidence, kind, name, refusal, allow_with);
        ++*entries;
    }
    if (is_due(++decision->count))
        write_decision(evidence, decision);
    return decision;
}

struct decision *evidence_allow(struct evidence *evidence, const char *kind, const char *name)
{
    struct decision *decision = count(evidence, kind, name, PROBLEM_NONE, "");
    return evidence->is_broken ? NULL : decision;
}

bool evidence_can_name(const struct evidence *evidence, const char *kind, const char *name)
{
    return evidence->allowed_count < MAX_ALLOWED_DECISIONS ||
           find(evidence, kind, name, PROBLEM_NONE);
}

void evidence_refuse(struct evidence *evidence, const char *kind, const char *name,
                     const struct problem *problem)
{
    count(evidence, kind, name, problem->kind, problem->allow_with);
}

int evidence_add_bytes(struct evidence *evidence, struct decision *decision, uint64_t sent,
                       uint64_t received)
{
    bool is_first = received && !decision->bytes_received;
    decision->bytes_sent += sent;
    decision->bytes_received += received;
    if (!is_first || write_decision(evidence, decision) == 0)
        return 0;
    decision->bytes_received = 0;
    return -1;
}

void evidence_add_failure(struct evidence *evidence, struct decision *decision,
                          const struct problem *problem)
{
    decision->failure = problem->kind;
    decision->failure_detail = problem->detail;
    if (is_due(++decision->failures))
        write_decision(evidence, decision);
}

void decision_add_address(struct decision *decision, const struct address *address)
{
    for (size_t i = 0; i < decision->address_count; i++)
        if (decision->addresses[i].family == address->family &&
            !memcmp(decision->addresses[i].bytes, address->bytes,
                    address->family == AF_INET ? 4 : sizeof address->bytes))
            return;
    if (decision->address_count < MAX_EVIDENCE_ADDRESSES)
        decision->addresses[decision->address_count++] = *address;
}

int evidence_finish(struct evidence *evidence)
{
    LIST_EACH (decision, evidence->decisions)
        write_decision(evidence, *decision);
    if (evidence->unlisted_requests || evidence->altered_replies)
        write_totals(evidence);
    return evidence->is_broken ? -1 : 0;
}

static void keep_decision(void *decision)
{
    (void)decision;
}

void evidence_free(struct evidence *evidence)
{
    tdestroy(evidence->index, keep_decision);
    arena_free(&evidence->arena);
    secret_scan_free(&evidence->secrets);
}
