/* Lowers the network rules to the places where the task's connections must be caught. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/network/destination.h"
#include "compiler/network/gateway.h"
#include "compiler/plan/steps.h"

enum {
    MAX_LISTENERS = 512 /* for the rules; the HTTP proxy has one more */
};

static const struct listen_rule *find_listen(const struct plan *plan, uint16_t port)
{
    LIST_EACH (rule, plan->policy->listens)
        if (rule->port == port)
            return rule;
    return NULL;
}

/*
 * A listener on any address keeps a server from binding 0.0.0.0 at its port. So a port that has a
 * `listen` line is left to the task, and gets none but the HTTP proxy's.
 */
static void add_listener(struct plan *plan, uint32_t address, uint16_t port)
{
    if (address != GATEWAY_ADDRESS && find_listen(plan, port))
        return;
    LIST_EACH (listener, plan->network.listeners)
        if (listener->port == port &&
            (listener->address == address || listener->address == INADDR_ANY))
            return;
    LIST_PUSH(plan->arena, plan->network.listeners, {address, port});
}

/* The rules are sorted by host, so a name that has an address already is the last one. */
static uint32_t address_for_name(struct plan *plan, const char *name)
{
    size_t count = plan->network.names.count;
    if (text_equal(name, "localhost"))
        return INADDR_LOOPBACK;
    if (count == 0 || !text_equal(plan->network.names.items[count - 1].name, name))
        LIST_PUSH(plan->arena, plan->network.names, {name, GATEWAY_ADDRESS + 1 + (uint32_t)count});
    return plan->network.names.items[plan->network.names.count - 1].address;
}

/* Whether the task's loopback can stand in for this address. */
static bool can_be_local(uint32_t address)
{
    return address >> 24 != 0 && address >> 24 < 224 &&
           (address & GATEWAY_NETMASK) != GATEWAY_NETWORK;
}

/* Returns false where only the HTTP proxy can reach the host. */
static bool catch_direct_connections(struct plan *plan, const struct network_rule *rule)
{
    struct in_addr literal;
    if (rule->host[0] == '*')
        return true;
    if (strchr(rule->host, ':'))
        return false;
    if (inet_pton(AF_INET, rule->host, &literal) != 1) {
        add_listener(plan, address_for_name(plan, rule->host), rule->port);
        return true;
    }
    uint32_t address = ntohl(literal.s_addr);
    if (!can_be_local(address))
        return false;
    size_t count = plan->network.literals.count;
    if (address >> 24 != IN_LOOPBACKNET &&
        (count == 0 || plan->network.literals.items[count - 1] != address))
        LIST_PUSH(plan->arena, plan->network.literals, address);
    add_listener(plan, address, rule->port);
    return true;
}

static void plan_rules(struct plan *plan, struct diagnostics *diags)
{
    /* Names under a wildcard get their addresses later, so its ports are caught on all of them. */
    LIST_EACH (rule, plan->policy->network)
        if (rule->host[0] == '*' && !rule->is_denial)
            add_listener(plan, INADDR_ANY, rule->port);
    add_listener(plan, GATEWAY_ADDRESS, GATEWAY_PROXY_PORT);
    LIST_EACH (rule, plan->policy->network) {
        bool is_direct = rule->is_denial ||
                         (catch_direct_connections(plan, rule) && !find_listen(plan, rule->port));
        if (plan->network.listeners.count > MAX_LISTENERS + 1) {
            diagnostics_error(diags, rule->span,
                              "the network rules pass the cap of %d pairs of host and port",
                              MAX_LISTENERS);
            diagnostics_help(diags, "a wildcard counts once for each port");
            return;
        }
        AUTO_BUFFER struct buffer text = {0};
        network_rule_format(rule, &text);
        plan->network.has_trust_store |= rule->method != NULL;
        plan_note(plan, rule->span, arena_strdup(plan->arena, text.data),
                  is_direct ? "the egress proxy"
                            : "the egress proxy, only through the proxy variables");
    }
}

static void refuse_without_redirection(const struct plan *plan, struct diagnostics *diags)
{
    const struct plan_target *target = &plan->target;
    if (plan_has_own_loopback(plan) ||
        (target->idmap && target->cgroup_version[CGROUP_CPU_TIME] == 2))
        return;
    diagnostics_error(
        diags, plan->policy->network.items->span,
        "cannot enforce network rules on the %s backend here: its cgroup BPF programs "
        "need root, CAP_SYS_ADMIN and a cgroup v2 tree",
        target->backend);
    diagnostics_help(diags, "use --backend namespace");
}

/* Clients go to these directly, whatever the proxy variables say. */
static void refuse_shadowed_rules(const struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (rule, plan->policy->network) {
        if (rule->is_denial || !find_listen(plan, rule->port) ||
            (!text_equal(rule->host, "localhost") && !text_equal(rule->host, "127.0.0.1")))
            continue;
        diagnostics_error(diags, rule->span,
                          "%s:%u cannot lead to the host, since the task listens on that port",
                          rule->host, rule->port);
        diagnostics_help(diags, "give one of the two servers another port");
    }
}

static void plan_listens(struct plan *plan, struct diagnostics *diags)
{
    LIST_EACH (rule, plan->policy->listens) {
        if (!plan->target.rootfs) {
            diagnostics_error(
                diags, rule->span,
                "the %s backend cannot let a task listen here: without CAP_SYS_ADMIN, "
                "root cannot give it a loopback of its own",
                plan->target.backend);
            diagnostics_help(diags, "use --backend namespace");
            return;
        }
        LIST_PUSH(plan->arena, plan->network.open_ports, rule->port);
        plan_note(
            plan, rule->span, arena_printf(plan->arena, "listen %u", rule->port),
            "only the supervisor connects to it from outside, for --publish or a cell's tenant");
    }
    refuse_shadowed_rules(plan, diags);
}

void plan_network(struct plan *plan, struct diagnostics *diags)
{
    const struct policy *policy = plan->policy;
    plan_listens(plan, diags);
    bool has_loopback = plan_has_own_loopback(plan);
    if (!network_allows_any(&policy->network)) {
        plan_note(plan, (struct span){0}, policy->listens.count ? "no other network" : "no network",
                  has_loopback ? "a network namespace with only loopback"
                               : "seccomp: no socket family but AF_UNIX");
        return;
    }
    const char *trusted = getenv("SSL_CERT_FILE");
    plan->network.is_on = true;
    plan->network.has_trust_store =
        policy->credentials.count > 0 || policy->ends_all_tls || (trusted && *trusted);
    plan_note(plan, (struct span){0}, "no other network",
              has_loopback ? "a network namespace with no route out"
                           : "cgroup BPF sends every connection to the proxy; seccomp");
    refuse_without_redirection(plan, diags);
    plan_rules(plan, diags);
    LIST_EACH (credential, policy->credentials)
        plan_note(plan, credential->span,
                  arena_printf(plan->arena, "credential %s", credential->name),
                  "the egress proxy ends TLS and adds it; the task has a placeholder");
}
