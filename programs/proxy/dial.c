#include "programs/proxy/dial.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "compiler/network/request_rules.h"

static void on_timeout(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct dial *dial = argument;
    dial->timed_out = true;
    dial->waker->wake(dial->waker->owner);
}

/* A timeout of 0 is none. */
static void enter(struct dial *dial, enum dial_stage stage, unsigned timeout_ms)
{
    dial->stage = stage;
    dial->timed_out = false;
    if (timeout_ms && !dial->timer)
        dial->timer = evtimer_new(dial->proxy->base, on_timeout, dial);
    if (timeout_ms)
        timer_start(dial->timer, timeout_ms);
    else if (dial->timer)
        evtimer_del(dial->timer);
}

static void end_lookup(struct dial *dial)
{
    lookup_release(dial->lookup);
    dial->lookup = NULL;
}

static bool record_as_allowed(struct dial *dial)
{
    char name[ENDPOINT_TEXT_SIZE];
    if (!dial->decision)
        dial->decision =
            evidence_allow(&dial->proxy->evidence, "connect", endpoint_format(&dial->to, name));
    return dial->decision != NULL;
}

void dial_record(struct dial *dial, const struct endpoint *to, const struct problem *problem)
{
    char name[ENDPOINT_TEXT_SIZE];
    if (problem_is_refusal(problem->kind))
        evidence_refuse(&dial->proxy->evidence, "connect", endpoint_format(to, name), problem);
    else if (!dial->goes_to_task && record_as_allowed(dial))
        evidence_add_failure(&dial->proxy->evidence, dial->decision, problem);
}

void dial_fail(struct dial *dial, const struct endpoint *to, const struct problem *problem)
{
    dial->to = *to;
    dial->problem = *problem;
    dial_record(dial, to, problem);
    dial_account(dial);
    end_lookup(dial);
    own_loopback_cancel(&dial->own);
    peer_reset(dial->peer);
    enter(dial, DIAL_FAILED, 0);
}

static void fail(struct dial *dial, enum problem_kind kind, const char *detail)
{
    dial_fail(dial, &dial->to, &(struct problem){kind, detail});
}

static void refuse(struct dial *dial, enum problem_kind kind, const struct address *address)
{
    const network_rule_list *rules = &dial->proxy->rules;
    struct problem problem = {kind};
    AUTO_BUFFER struct buffer line = {0};
    if (address && address_classify(address) == ADDRESS_METADATA)
        problem.kind = PROBLEM_METADATA;
    else if (network_denial(rules, dial->to.host, dial->to.port, address))
        problem.kind = PROBLEM_DENIED;
    else if (network_append_connection_line(&line, rules, &dial->to, address))
        problem_set_remedy(&problem, &line);
    dial_fail(dial, &dial->to, &problem);
}

static bool is_allowed_only_as_any(const struct dial *dial)
{
    return network_allows_only_as_any(&dial->proxy->rules, dial->to.host, dial->to.port);
}

/* The policy does not say which hosts "*" reached, so the evidence must. */
static bool would_go_unnamed(const struct dial *dial)
{
    char name[ENDPOINT_TEXT_SIZE];
    return !evidence_can_name(&dial->proxy->evidence, "connect",
                              endpoint_format(&dial->to, name)) &&
           is_allowed_only_as_any(dial);
}

bool dial_judge(struct dial *dial, const struct endpoint *to)
{
    struct address literal;
    dial->to = *to;
    if (!network_allows_host(&dial->proxy->rules, to->host, to->port))
        refuse(dial, PROBLEM_NO_RULE, address_parse(to->host, &literal) ? &literal : NULL);
    else if (dial->proxy->evidence.is_broken)
        fail(dial, PROBLEM_NO_EVIDENCE, NULL);
    else if (would_go_unnamed(dial))
        fail(dial, PROBLEM_TOO_MANY_HOSTS, NULL);
    return dial->stage != DIAL_FAILED;
}

static void look_up(struct dial *dial, const char *host, enum dial_stage stage, unsigned timeout_ms)
{
    dial->lookup = lookup_start(&dial->proxy->resolver, host, dial->waker);
    enter(dial, stage, dial->lookup->is_done ? 0 : timeout_ms);
}

static void connect_to_next(struct dial *dial)
{
    peer_close(dial->peer);
    peer_connect(dial->peer, &dial->addresses.items[dial->next_address++],
                 dial->upstream_proxy ? dial->upstream_proxy->endpoint.port : dial->to.port,
                 dial->waker);
    enter(dial, DIAL_CONNECTING,
          dial->next_address < dial->addresses.count ? NEXT_ADDRESS_TIMEOUT_MS
                                                     : CONNECT_TIMEOUT_MS);
}

static void go_ahead(struct dial *dial)
{
    if (would_go_unnamed(dial))
        fail(dial, PROBLEM_TOO_MANY_HOSTS, NULL);
    else if (!record_as_allowed(dial))
        fail(dial, PROBLEM_NO_EVIDENCE, NULL);
    else if (dial->upstream_proxy)
        look_up(dial, dial->upstream_proxy->endpoint.host, DIAL_RESOLVING_UPSTREAM_PROXY,
                LOOKUP_TIMEOUT_MS);
    else
        connect_to_next(dial);
}

/* The peer stays closed, and only counts what the tape stands in for. */
static void pretend_to_connect(struct dial *dial)
{
    if (record_as_allowed(dial))
        enter(dial, DIAL_CONNECTED, 0);
    else
        fail(dial, PROBLEM_NO_EVIDENCE, NULL);
}

static bool upstream_proxy_resolves(const struct dial *dial)
{
    return dial->upstream_proxy && !dial->upstream_proxy->takes_addresses;
}

/* Under "*", a name that only that proxy can place could be one of its private ones. */
static bool may_go_unresolved(const struct dial *dial)
{
    if (!upstream_proxy_resolves(dial))
        return false;
    LIST_EACH (ceiling, dial->proxy->ceilings)
        if (network_allows_only_as_any(ceiling, dial->to.host, dial->to.port))
            return false;
    return !is_allowed_only_as_any(dial);
}

void dial_start(struct dial *dial, const struct endpoint *to, bool is_plain_http)
{
    if (!dial_judge(dial, to))
        return;
    if (dial->proxy->tape_io.mode == TAPE_IO_REPLAYS) {
        pretend_to_connect(dial);
        return;
    }
    dial->upstream_proxy = upstream_proxy_for(&dial->proxy->upstream_proxies, to, is_plain_http);
    dial->forwards_http = dial->upstream_proxy && !dial->upstream_proxy->is_socks && is_plain_http;
    dial->handshake = (struct upstream_handshake){dial->upstream_proxy, *to};
    if (may_go_unresolved(dial) &&
        upstream_proxy_knows_unresolved(&dial->proxy->upstream_proxies, to->host))
        go_ahead(dial);
    else
        look_up(dial, to->host, DIAL_RESOLVING,
                may_go_unresolved(dial) ? UPSTREAM_PROXY_LOOKUP_TIMEOUT_MS : LOOKUP_TIMEOUT_MS);
}

static void add_address(struct address_list *list, const struct address *address)
{
    if (list->count < MAX_ADDRESSES)
        list->items[list->count++] = *address;
}

/* A search domain can turn a short name into a denied one. */
static bool is_denied_in_full(const struct dial *dial)
{
    const char *name = dial->lookup->full_name;
    if (!*name || text_equal(name, dial->to.host))
        return false;
    LIST_EACH (ceiling, dial->proxy->ceilings)
        if (network_denial(ceiling, name, dial->to.port, NULL))
            return true;
    return network_denial(&dial->proxy->rules, name, dial->to.port, NULL);
}

static void judge_addresses(struct dial *dial)
{
    if (dial->lookup->is_over_cap) {
        fail(dial, PROBLEM_TOO_MANY_NAMES, NULL);
        return;
    }
    if (is_denied_in_full(dial)) {
        fail(dial, PROBLEM_DENIED, "a search domain completes its name to a denied one");
        return;
    }
    const struct dns_lookup *lookup = dial->lookup;
    size_t first_refused = lookup->found_count;
    for (size_t i = 0; i < lookup->found_count; i++) {
        const struct address *address = &lookup->found[i];
        if (network_allows_address(&dial->proxy->rules, dial->to.host, dial->to.port, address))
            add_address(&dial->addresses, address);
        else if (i < first_refused)
            first_refused = i;
    }
    /* An upstream proxy chooses among the addresses itself, so all of them must be allowed. */
    if (first_refused < lookup->found_count &&
        (upstream_proxy_resolves(dial) || dial->addresses.count == 0)) {
        refuse(dial, PROBLEM_NON_PUBLIC, &lookup->found[first_refused]);
        return;
    }
    if (lookup->found_count == 0 && !may_go_unresolved(dial)) {
        fail(dial, PROBLEM_UNRESOLVED, lookup->failure);
        return;
    }
    if (lookup->found_count == 0)
        upstream_proxy_note_unresolved(&dial->proxy->upstream_proxies, dial->to.host);
    else if (dial->upstream_proxy && dial->upstream_proxy->takes_addresses)
        address_format(&dial->addresses.items[0], dial->handshake.to.host);
    dial->judged = dial->addresses;
    end_lookup(dial);
    go_ahead(dial);
}

static void connect_to_upstream_proxy(struct dial *dial)
{
    dial->addresses.count = 0;
    for (size_t i = 0; i < dial->lookup->found_count; i++)
        add_address(&dial->addresses, &dial->lookup->found[i]);
    end_lookup(dial);
    if (dial->addresses.count)
        connect_to_next(dial);
    else
        fail(dial, PROBLEM_UPSTREAM_PROXY, "its name could not be resolved");
}

static void ask_upstream_proxy(struct dial *dial)
{
    upstream_handshake_start(&dial->handshake, &dial->peer->out);
    enter(dial, DIAL_ASKING_UPSTREAM_PROXY, CONNECT_TIMEOUT_MS);
}

static bool finish_connecting(struct dial *dial)
{
    const struct peer *peer = dial->peer;
    if (peer->is_connecting && !dial->timed_out)
        return false;
    if (!peer->is_connecting && (!peer->aborted || peer->error == ECONNRESET)) {
        decision_add_address(dial->decision, &dial->addresses.items[dial->next_address - 1]);
        if (dial->upstream_proxy && !dial->forwards_http)
            ask_upstream_proxy(dial);
        else
            enter(dial, DIAL_CONNECTED, 0);
    } else if (dial->next_address < dial->addresses.count) {
        connect_to_next(dial);
    } else if (peer->is_connecting && dial->upstream_proxy) {
        fail(dial, PROBLEM_UPSTREAM_PROXY, "it did not answer in time");
    } else if (peer->is_connecting) {
        fail(dial, PROBLEM_TIMED_OUT, NULL);
    } else {
        fail(dial, dial->upstream_proxy ? PROBLEM_UPSTREAM_PROXY : PROBLEM_UNREACHABLE,
             strerrordesc_np(peer->error));
    }
    return true;
}

static bool hear_upstream_proxy(struct dial *dial)
{
    struct peer *peer = dial->peer;
    enum handshake_progress progress =
        upstream_handshake_step(&dial->handshake, &peer->in, &peer->out);
    if (progress == HANDSHAKE_DONE) {
        peer->sent = 0;
        peer->received = peer->in.length;
        enter(dial, DIAL_CONNECTED, 0);
    } else if (progress == HANDSHAKE_FAILED) {
        fail(dial, PROBLEM_UPSTREAM_PROXY, dial->handshake.failure);
    } else if (progress == HANDSHAKE_WAITS && peer->ended) {
        fail(dial, PROBLEM_UPSTREAM_PROXY, "it closed the connection");
    } else if (progress == HANDSHAKE_WAITS && dial->timed_out) {
        fail(dial, PROBLEM_TIMED_OUT, "or else the host's own proxy did not");
    } else {
        return progress == HANDSHAKE_MOVED;
    }
    return true;
}

bool dial_start_to_task(struct dial *dial, const struct endpoint *to)
{
    struct loopback_target target;
    if (!own_loopback_find(dial->proxy, to, &target))
        return false;
    dial->to = *to;
    dial->goes_to_task = true;
    if (own_loopback_start(&dial->own, dial->proxy->loopback, target, dial->waker) < 0)
        fail(dial, PROBLEM_UNREACHABLE, strerrordesc_np(errno));
    else
        enter(dial, DIAL_CONNECTING_TO_TASK, CONNECT_TIMEOUT_MS);
    return true;
}

/* With no server there, the task may have meant the host's, and is told which rule that takes. */
static bool finish_connecting_to_task(struct dial *dial)
{
    int fd = own_loopback_advance(&dial->own);
    if (fd < 0 && errno == EINPROGRESS && !dial->timed_out)
        return false;
    if (fd < 0 && errno == EINPROGRESS) {
        fail(dial, PROBLEM_TIMED_OUT, NULL);
    } else if (fd < 0 && errno == ECONNREFUSED) {
        struct address address;
        if (!address_parse(dial->to.host, &address))
            address_parse("127.0.0.1", &address);
        bool has_rule = network_allows_host(&dial->proxy->rules, dial->to.host, dial->to.port);
        refuse(dial, has_rule ? PROBLEM_NON_PUBLIC : PROBLEM_NO_RULE, &address);
    } else if (fd < 0 || peer_open(dial->peer, fd, dial->waker) < 0) {
        fail(dial, PROBLEM_UNREACHABLE, strerrordesc_np(errno));
    } else {
        socket_tune(fd);
        enter(dial, DIAL_CONNECTED, 0);
    }
    return true;
}

void dial_secure(struct dial *dial)
{
    peer_start_tls(dial->peer, tls_to_upstream(&dial->proxy->tls, dial->to.host));
    enter(dial, DIAL_HANDSHAKING, CONNECT_TIMEOUT_MS);
}

static bool finish_handshake(struct dial *dial)
{
    if (!dial->peer->is_handshaking)
        enter(dial, DIAL_CONNECTED, 0);
    else if (dial->peer->ended)
        fail(dial, PROBLEM_UNVERIFIED, tls_failure(&dial->proxy->tls, dial->peer->tls));
    else if (dial->timed_out)
        fail(dial, PROBLEM_TIMED_OUT, NULL);
    return dial->stage != DIAL_HANDSHAKING;
}

bool dial_advance(struct dial *dial)
{
    switch (dial->stage) {
    case DIAL_RESOLVING:
    case DIAL_RESOLVING_UPSTREAM_PROXY:
        if (!dial->lookup->is_done && !dial->timed_out)
            return false;
        if (dial->stage == DIAL_RESOLVING)
            judge_addresses(dial);
        else
            connect_to_upstream_proxy(dial);
        return true;
    case DIAL_CONNECTING:
        return finish_connecting(dial);
    case DIAL_CONNECTING_TO_TASK:
        return finish_connecting_to_task(dial);
    case DIAL_ASKING_UPSTREAM_PROXY:
        return hear_upstream_proxy(dial);
    case DIAL_HANDSHAKING:
        return finish_handshake(dial);
    default:
        return false;
    }
}

int dial_account(struct dial *dial)
{
    if (dial->stage != DIAL_CONNECTED || dial->goes_to_task)
        return 0;
    struct peer *peer = dial->peer;
    int result =
        evidence_add_bytes(&dial->proxy->evidence, dial->decision, peer->sent, peer->received);
    peer->sent = peer->received = 0;
    return result;
}

void dial_close(struct dial *dial)
{
    /* The query has left the host, so it belongs in the evidence though nobody waits for it. */
    if (dial->stage == DIAL_RESOLVING && !dial->lookup->is_done)
        fail(dial, PROBLEM_UNRESOLVED, "the task did not wait for the answer");
    dial_account(dial);
    end_lookup(dial);
    own_loopback_cancel(&dial->own);
    peer_close(dial->peer);
    if (dial->timer)
        event_free(dial->timer);
    *dial = (struct dial){dial->proxy, dial->peer, dial->waker};
}
