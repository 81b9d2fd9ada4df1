#include "audit/query/filter.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "audit/format/timestamp.h"
#include "base/text.h"

enum {
    SHORTEST_DIGEST_PREFIX = 8
};

static const struct {
    const char *word;
    bool (*holds)(const struct summary *summary);
} outcome_words[] = {
    {"ok", summary_succeeded},         {"failed", summary_failed},
    {"weakened", summary_is_weakened}, {"unfinished", summary_is_unfinished},
    {"refused", summary_was_refused},
};

/* Those that are not also the name of a state. */
static const char *const reasons[] = {"exited", "signaled", "wall_time", "cpu_time",
                                      "memory", "output",   "syscall",   "paused"};

const char *filter_kind_name(enum filter_kind kind)
{
    static const char *const names[] = {"since",   "until",   "tenant",     "policy",
                                        "backend", "outcome", "destination"};
    return names[kind];
}

static int check_outcome(struct arena *arena, const char *text, struct error *err)
{
    string_list known = {0};
    for (size_t i = 0; i < COUNT_OF(outcome_words); i++)
        LIST_PUSH(arena, known, outcome_words[i].word);
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        LIST_PUSH(arena, known, reasons[i]);
    for (enum task_state state = STATE_CREATED; state < STATE_COUNT; state++)
        if (state != STATE_FAILED)
            LIST_PUSH(arena, known, state_name(state));
    struct suggestion suggestion = {.typed = text};
    AUTO_BUFFER struct buffer all = {0};
    LIST_EACH (word, known) {
        if (text_equal(*word, text))
            return 0;
        suggestion_offer(&suggestion, *word);
        buffer_printf(&all, "%s%s", all.length > 0 ? ", " : "", *word);
    }
    if (suggestion.best)
        return error_set(err, "unknown outcome '%s'; did you mean '%s'?", text, suggestion.best);
    return error_set(err, "unknown outcome '%s'; use one of %s", text, buffer_text(&all));
}

/* HOST, HOST:PORT, IPV6 or [IPV6]:PORT, with the host in one spelling. */
static bool parse_destination(const char *text, struct destination_name *out)
{
    bool bracketed = *text == '[';
    bool bare_ipv6 = !bracketed && strchr(text, ':') != strrchr(text, ':');
    const char *host = text + bracketed;
    size_t length = strcspn(host, bracketed ? "]" : bare_ipv6 ? "" : ":");
    if (bracketed && host[length] != ']')
        return false;
    const char *rest = host + length + bracketed;
    length -= length > 1 && host[length - 1] == '.';
    if (length == 0 || length >= sizeof out->host)
        return false;
    snprintf(out->host, sizeof out->host, "%.*s", (int)length, host);
    struct in6_addr address;
    if (inet_pton(AF_INET6, out->host, &address) == 1)
        inet_ntop(AF_INET6, &address, out->host, sizeof out->host);
    else if (bare_ipv6)
        return false;
    out->port = *rest == ':' ? strtoul(rest + 1, NULL, 10) : 0;
    return !*rest || (out->port > 0 && out->port <= UINT16_MAX &&
                      strspn(rest + 1, "0123456789") == strlen(rest + 1));
}

int filter_add(struct arena *arena, struct filter *filter, enum filter_kind kind, const char *text,
               struct error *err)
{
    struct filter_term term = {.kind = kind, .text = text};
    if ((kind == FILTER_SINCE || kind == FILTER_UNTIL) &&
        !timestamp_parse(text, kind == FILTER_UNTIL, &term.timestamp))
        return error_set(err,
                         "'%s' is not a time; write 2030-01-02T03:04:05Z, 2030-01-02, or an age "
                         "such as 30m, 24h or 7d",
                         text);
    if (kind == FILTER_OUTCOME && check_outcome(arena, text, err) < 0)
        return -1;
    if (kind == FILTER_DESTINATION &&
        (strpbrk(text, "/*, ") || !parse_destination(text, &term.destination)))
        return error_set(err, "'%s' is not HOST or HOST:PORT", text);
    if (!*text)
        return error_set(err, "the value is empty");
    LIST_PUSH(arena, filter->terms, term);
    return 0;
}

static bool has_outcome(const struct summary *summary, const char *word)
{
    for (size_t i = 0; i < COUNT_OF(outcome_words); i++)
        if (text_equal(word, outcome_words[i].word))
            return outcome_words[i].holds(summary);
    enum task_state state = state_from_name(word);
    /* These states still match after the task has left them. */
    bool is_mishap = state == STATE_TIMEOUT || state == STATE_CANCELLED || state == STATE_CRASHED ||
                     state == STATE_CLEANUP_FAILED || state == STATE_QUARANTINED;
    return text_equal(json_get_string(summary->fields, "reason"), word) ||
           text_equal(json_get_string(summary->fields, "state"), word) ||
           (is_mishap && summary_entered(summary, state));
}

static bool has_policy(const struct summary *summary, const char *text)
{
    const json_t *policy = json_object_get(summary->fields, "policy");
    const char *digest = json_get_string(policy, "sha256");
    if (text_equal(json_get_string(policy, "name"), text))
        return true;
    text += text_starts_with(text, "sha256:") ? strlen("sha256:") : 0;
    return digest && strlen(text) >= SHORTEST_DIGEST_PREFIX &&
           strncasecmp(digest, text, strlen(text)) == 0;
}

/* A refused lookup has no port, so it matches whichever was asked for. */
static bool names_destination(const json_t *decision, const struct destination_name *wanted)
{
    const char *name = json_get_string(decision, "name");
    const char *last_space = name ? strrchr(name, ' ') : NULL;
    struct destination_name seen;
    if (!name || !parse_destination(last_space ? last_space + 1 : name, &seen) ||
        (wanted->port && seen.port && wanted->port != seen.port))
        return false;
    if (strcasecmp(seen.host, wanted->host) == 0)
        return true;
    const json_t *addresses = json_object_get(decision, "addresses");
    for (size_t i = 0; i < json_array_size(addresses); i++) {
        const char *address = json_string_value(json_array_get(addresses, i));
        if (address && parse_destination(address, &seen) && text_equal(seen.host, wanted->host))
            return true;
    }
    return false;
}

static bool lists_destination(const json_t *decisions, const struct destination_name *wanted)
{
    for (size_t i = 0; i < json_array_size(decisions); i++)
        if (names_destination(json_array_get(decisions, i), wanted))
            return true;
    return false;
}

/* A time that cannot be parsed matches every range. */
static bool is_in_range(const struct filter_term *term, const json_t *fields)
{
    int64_t time = 0;
    return !timestamp_parse(json_get_string(fields, "time"), false, &time) ||
           (time >= term->timestamp) == (term->kind == FILTER_SINCE);
}

static bool term_holds(const struct filter_term *term, const struct summary *summary)
{
    switch (term->kind) {
    case FILTER_SINCE:
    case FILTER_UNTIL:
        return is_in_range(term, summary->fields);
    case FILTER_POLICY:
        return has_policy(summary, term->text);
    case FILTER_OUTCOME:
        return has_outcome(summary, term->text);
    case FILTER_DESTINATION:
        return lists_destination(summary->reached, &term->destination) ||
               lists_destination(summary->refused, &term->destination);
    default:
        return text_equal(json_get_string(summary->fields, filter_kind_name(term->kind)),
                          term->text);
    }
}

enum filter_answer filter_judge(const struct filter *filter, const struct summary *summary)
{
    unsigned asked = 0, met = 0;
    LIST_EACH (term, filter->terms) {
        asked |= 1U << term->kind;
        met |= term_holds(term, summary) ? 1U << term->kind : 0;
    }
    if (asked == met)
        return FILTER_YES;
    bool is_whole = summary->has_traffic_record && !summary->traffic_is_partial;
    return (asked ^ met) == 1U << FILTER_DESTINATION && !is_whole ? FILTER_UNSURE : FILTER_NO;
}

const char *filter_event_tenant(const json_t *record)
{
    const char *name = json_get_string(record, "tenant_name");
    return name ? name : json_get_string(record, "tenant");
}

bool filter_admits_event(const struct filter *filter, const json_t *record)
{
    unsigned asked = 0, met = 0;
    LIST_EACH (term, filter->terms) {
        bool is_of_time = term->kind == FILTER_SINCE || term->kind == FILTER_UNTIL;
        asked |= 1U << term->kind;
        if (is_of_time ? is_in_range(term, record)
                       : term->kind == FILTER_TENANT &&
                             text_equal(filter_event_tenant(record), term->text))
            met |= 1U << term->kind;
    }
    return asked == met;
}
