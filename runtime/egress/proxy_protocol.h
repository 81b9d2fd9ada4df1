/*
 * How the supervisor drives sealcell-proxy, which it starts for each task that has network rules.
 *
 * 1. On the control socket the supervisor writes one line of JSON, then each credential's secret,
 *    as `secret_length` raw bytes, in order:
 *
 *      network      the snapshot's rules: [{host, port, at}], some with `deny`, or with `method`,
 *                   `scheme` and `path`
 *      ceilings     a list of such rules for each of the policy's ceilings
 *      credentials  the snapshot's credentials, each also with `placeholder` and `secret_length`
 *      names        {"name": "198.19.0.2"}: addresses that are already given out, in rising order
 *      learns       true to allow every name too, on any port, at its public addresses
 *      tape         {most_bytes} to record, or {replays: true}; else absent. The tape is then open
 *                   to read and append. In a replay the secrets are made up.
 *
 *    The proxy's environment has only the caller's SSL_CERT_FILE, SSL_CERT_DIR and proxy variables.
 *
 * 2. Once it has confined itself, the proxy answers with one line: {"error": {code, message}}, or
 *    {"ready": true}. If the task needs a trust store other than the system's, because there are
 *    credentials or a tape, or SSL_CERT_FILE is set, that line also has `pem_bundle` and
 * `java_store`, each as json_bytes encodes it.
 *
 * 3. Egress listeners arrive on their own socket (backends/egress_listener.h), at any time.
 *
 * 4. The proxy appends its decisions to the evidence file, one JSON object to a line:
 *
 *      kind        "connect", "credential", or for refusals only "dns" or "request"
 *      name        "host:port", "CREDENTIAL METHOD host:port", the name asked for, or
 *                  "METHOD host:port"
 *      allowed     true or false
 *      count       how often so far
 *      reason      for a refusal: a fixed word, such as "no_rule" or "non_public_address"
 *      allow_with  for a refusal: the policy line that would allow it, where one could
 *      addresses   for an allowed connect: up to 8 that were connected to
 *      failures    for an allowed connect: how often it could not be resolved, reached or verified
 *      failure     the latest of those: {reason, message}
 *      bytes_sent, bytes_received
 *
 *    A later line replaces an earlier one with the same kind, name, allowed and reason. A decision
 *    is written before it first takes effect, when its first byte comes in, whenever its count
 *    doubles, and at the end, so the file is of use after a crash. If it cannot be written, nothing
 *    new is allowed.
 *    Allowed and refused decisions each have a cap, past which they are counted under the name "*".
 *
 *    Three more kinds of line describe single requests, with the members that
 * docs/reference/network.md lists: "request" before one leaves, "reply" with the same
 * `number` when its exchange ends, and "totals" with `requests_unlisted` and `replies_altered` so
 * far. The supervisor appends lines of its own, of kind "refresh".
 *
 * 5. From then on the supervisor may send any number of `struct proxy_command`.
 *
 * 6. When the control socket closes, the lease is over: the proxy resets every connection, writes
 *    its final counts, and exits with 0.
 */
#pragma once

#include <stdint.h>

#define PROXY_PROGRAM "sealcell-proxy"
#define HOSTS_FILE "/etc/hosts"
#define NAME_SERVERS_FILE "/etc/resolv.conf"

enum {
    PROXY_CONTROL_FD = 3,
    PROXY_EGRESS_LISTENERS_FD = 4,
    PROXY_EVIDENCE_FD = 5,
    PROXY_TAPE_FD = 6, /* runtime/replay/tape.h */
    MAX_ALLOWED_DECISIONS = 4096,
    MAX_REFUSED_DECISIONS = 256,
    MAX_RECORDED_REQUESTS = 10000,
    MAX_RECORDED_PATH = 512,
    MAX_SECRET_SIZE = 16 * 1024,
};

enum proxy_command_kind {
    /* Answered with one line: an array of the refusals so far, with their present counts. */
    PROXY_LIST_REFUSALS,
    PROXY_BEGIN_EXEC, /* a cell is about to run its command of this `number` */
    PROXY_END_EXEC,
    PROXY_REPLACE_SECRET, /* of the credential of this `number`; `length` raw bytes follow */
    /* Each comes with a descriptor of the host's file, which has changed. */
    PROXY_READ_HOSTS,
    PROXY_READ_NAME_SERVERS
};

struct proxy_command {
    uint32_t kind, length;
    uint64_t number;
};
