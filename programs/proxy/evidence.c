#include "programs/proxy/evidence.h"

#include <string.h>

#include "base/fs/fd.h"
#include "base/json.h"
#include "base/text.h"
#include "runtime/egress/proxy_protocol.h"

static json_t *addresses_to_json(const struct decision *decision)
{
    json_t *list = json_array();
    char text[INET6_ADDRSTRLEN];
    for (size_t i = 0; i < decision->address_count; i++)
        json_array_append_new(list, json_string(address_format(&decision->addresses[i], text)));
    return list;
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

static int write_decision(struct evidence *evidence, const struct decision *decision)
{
    if (evidence->is_broken)
        return -1;
    AUTO_JSON *entry = decision_to_json(decision);
    AUTO_BUFFER struct buffer line = {0};
    if (entry)
        json_append_canonical(&line, entry);
    buffer_putc(&line, '\n');
    evidence->is_broken = !entry || fd_write_all(evidence->fd, line.data, line.length) < 0;
    return evidence->is_broken ? -1 : 0;
}

static struct decision *find(const struct evidence *evidence, const char *kind, const char *name,
                             enum problem_kind refusal)
{
    LIST_EACH (known, evidence->decisions)
        if ((*known)->refusal == refusal && text_equal((*known)->name, name) &&
            text_equal((*known)->kind, kind))
            return *known;
    return NULL;
}

static struct decision *count(struct evidence *evidence, const char *kind, const char *name,
                              enum problem_kind refusal, const char *allow_with)
{
    size_t *entries = refusal ? &evidence->refused_count : &evidence->allowed_count;
    struct decision *decision = find(evidence, kind, name, refusal);
    if (!decision && *entries >= MAX_EVIDENCE_ENTRIES) {
        name = "*";
        allow_with = "";
        decision = find(evidence, kind, name, refusal);
    }
    if (decision) {
        decision->count++;
        return decision;
    }
    struct arena *arena = &evidence->arena;
    decision = arena_alloc(arena, sizeof *decision);
    *decision = (struct decision){kind, arena_strdup(arena, name),
                                  *allow_with ? arena_strdup(arena, allow_with) : NULL, refusal, 1};
    LIST_PUSH(arena, evidence->decisions, decision);
    ++*entries;
    write_decision(evidence, decision);
    return decision;
}

struct decision *evidence_allow(struct evidence *evidence, const char *kind, const char *name)
{
    struct decision *decision = count(evidence, kind, name, PROBLEM_NONE, "");
    return evidence->is_broken ? NULL : decision;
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
    return evidence->is_broken ? -1 : 0;
}
