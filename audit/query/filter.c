#include "audit/query/filter.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "audit/format/record.h"
#include "audit/format/timestamp.h"
#include "audit/query/actions.h"
#include "audit/query/snapshots.h"
#include "base/text.h"

static const struct {
    const char *word;
    bool (*holds)(const struct summary *summary);
} outcome_words[] = {
    {"ok", summary_succeeded},         {"failed", summary_failed},
    {"weakened", summary_is_weakened}, {"unfinished", summary_is_unfinished},
    {"refused", summary_was_refused},
};

/* Those that are not also the name of a state. */
static const char *const reasons[] = {"exited", "signaled", "wall_time", "cpu_time", "memory",
                                      "output", "disk",     "syscall",   "paused"};

const char *filter_kind_name(enum filter_kind kind)
{
    static const char *const names[] = {"since",   "until",   "tenant",      "policy",
                                        "backend", "outcome", "destination", "credential",
                                        "label",   "token",   "command"};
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
    /* The message leaves the text out, since someone may give the token itself. */
    if (kind == FILTER_TOKEN &&
        (strlen(text) != TOKEN_DIGITS || text[strspn(text, "0123456789abcdefABCDEF")]))
        return error_set(err,
                         "give the first %d digits of the token's SHA-256, as the log has them",
                         TOKEN_DIGITS);
    if (kind == FILTER_LABEL && *text == '=')
        return error_set(err, "'%s' is not KEY=VALUE or KEY", text);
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

/* Such a decision's name is "NAME METHOD HOST:PORT". A credential's name is in lower case. */
static bool lists_credential(const json_t *decisions, const char *wanted)
{
    for (size_t i = 0; i < json_array_size(decisions); i++) {
        const json_t *decision = json_array_get(decisions, i);
        const char *name = json_get_string(decision, "name");
        if (text_equal(json_get_string(decision, "kind"), "credential") && name &&
            strcspn(name, " ") == strlen(wanted) && strncasecmp(name, wanted, strlen(wanted)) == 0)
            return true;
    }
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
    case FILTER_CREDENTIAL:
        return lists_credential(summary->reached, term->text) ||
               lists_credential(summary->refused, term->text);
    default:
        return text_equal(json_get_string(summary->fields, filter_kind_name(term->kind)),
                          term->text);
    }
}

static bool is_of_actions(const struct filter_term *term)
{
    return term->kind >= FILTER_LABEL;
}

static bool are_alternatives(const struct filter_term *left, const struct filter_term *right)
{
    size_t key_length = strcspn(left->text, "=");
    return left->kind == right->kind &&
           (left->kind != FILTER_LABEL || (key_length == strcspn(right->text, "=") &&
                                           strncmp(left->text, right->text, key_length) == 0));
}

static enum filter_answer both(enum filter_answer left, enum filter_answer right)
{
    if (left == FILTER_NO || right == FILTER_NO)
        return FILTER_NO;
    return left == FILTER_YES ? right : left;
}

static enum filter_answer either(enum filter_answer left, enum filter_answer right)
{
    if (left == FILTER_YES || right == FILTER_YES)
        return FILTER_YES;
    return left == FILTER_NO ? right : left;
}

static enum filter_answer judge_task_term(const struct filter_term *term,
                                          const struct summary *summary)
{
    if (term_holds(term, summary))
        return FILTER_YES;
    bool is_of_traffic = term->kind == FILTER_DESTINATION || term->kind == FILTER_CREDENTIAL ||
                         (term->kind == FILTER_OUTCOME && text_equal(term->text, "refused") &&
                          summary_is_erased(summary));
    const char *mode = json_get_string(json_array_get(summary->records, 0), "network_mode");
    bool is_whole = summary->has_traffic_record && !summary->traffic_is_partial;
    if (!is_of_traffic || is_whole || text_equal(mode, "none"))
        return FILTER_NO;
    return summary_is_erased(summary) ? FILTER_UNSURE_IF_ERASED : FILTER_UNSURE_OF_TRAFFIC;
}

/* An action in a cell has the cell's labels as well as its own. */
static enum filter_answer judge_action_term(const struct filter_term *term,
                                            const struct summary *summary, const json_t *action)
{
    bool is_erased = record_was_erased(action);
    if (term->kind == FILTER_LABEL) {
        if (action_has_label(action, term->text) || action_has_label(summary->fields, term->text))
            return FILTER_YES;
        return summary_is_erased(summary) ? FILTER_UNSURE_IF_ERASED : FILTER_NO;
    }
    if (term->kind == FILTER_TOKEN) {
        if (action_has_token(action, term->text))
            return FILTER_YES;
        return action_may_lack_its_token(action, summary->fields) ? FILTER_UNSURE_OF_CALLER
                                                                  : FILTER_NO;
    }
    if (!action_has_command(action))
        return FILTER_NO;
    if (is_erased)
        return FILTER_UNSURE_IF_ERASED;
    if (json_object_get(action, "command_digest"))
        return FILTER_UNSURE_OF_COMMAND;
    return action_command_contains(action, term->text) ? FILTER_YES : FILTER_NO;
}

/* Judges the terms that are about an action, or with a NULL `action` the others. */
static enum filter_answer judge_terms(const struct filter *filter, const struct summary *summary,
                                      const json_t *action)
{
    enum filter_answer all = FILTER_YES;
    LIST_EACH (term, filter->terms) {
        if (is_of_actions(term) != (action != NULL) || all == FILTER_NO)
            continue;
        enum filter_answer any = FILTER_NO;
        LIST_EACH (other, filter->terms)
            if (any != FILTER_YES && are_alternatives(term, other))
                any = either(any, action ? judge_action_term(other, summary, action)
                                         : judge_task_term(other, summary));
        all = both(all, any);
    }
    return all;
}

bool filter_asks_about_actions(const struct filter *filter)
{
    LIST_EACH (term, filter->terms)
        if (is_of_actions(term))
            return true;
    return false;
}

enum filter_answer filter_judge(const struct filter *filter, const struct summary *summary)
{
    enum filter_answer of_task = judge_terms(filter, summary, NULL), of_actions = FILTER_NO;
    if (of_task == FILTER_NO || !filter_asks_about_actions(filter))
        return of_task;
    for (size_t i = 0; i < json_array_size(summary->records) && of_actions != FILTER_YES; i++) {
        const json_t *record = json_array_get(summary->records, i);
        if (record_is_action(record))
            of_actions = either(of_actions, judge_terms(filter, summary, record));
    }
    return both(of_task, of_actions);
}

json_t *filter_matching_actions(const struct filter *filter, const struct summary *summary)
{
    json_t *matches = json_array();
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        json_t *record = json_array_get(summary->records, i);
        if (!record_is_action(record) || judge_terms(filter, summary, record) != FILTER_YES)
            continue;
        if (record_is_transition(record))
            break;
        json_array_append(matches, record);
    }
    return matches;
}

bool filter_admits_time(const struct filter *filter, const json_t *record)
{
    LIST_EACH (term, filter->terms)
        if ((term->kind == FILTER_SINCE || term->kind == FILTER_UNTIL) &&
            !is_in_range(term, record))
            return false;
    return true;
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
        if (term->kind == FILTER_SINCE || term->kind == FILTER_UNTIL)
            continue;
        asked |= 1U << term->kind;
        if ((term->kind == FILTER_TENANT && text_equal(filter_event_tenant(record), term->text)) ||
            (term->kind == FILTER_TOKEN && action_has_token(record, term->text)))
            met |= 1U << term->kind;
    }
    return asked == met && filter_admits_time(filter, record);
}
