/*
 * Choosing the version of HTTP for a connection whose TLS the proxy ends. If the task offers
 * HTTP/2, its hello waits while the server is asked, and the task is then given the server's
 * choice. Without TLS there is nothing to choose, and the task's preface waits only for the dial.
 */
#include "programs/proxy/connection.h"
#include "programs/proxy/net/sniff.h"

static bool task_offers(const struct connection *connection, const char *protocol)
{
    return sniff_hello_offers(queue_view(&connection->client.in), protocol);
}

static void accept_task(struct connection *connection, bool is_http2)
{
    if (connection->is_intercepted)
        peer_start_tls(&connection->client, tls_to_task(&connection->proxy->tls,
                                                        connection->destination.host, is_http2));
    if (is_http2)
        connection->http2 = http2_relay_new(connection);
    connection_enter(connection, is_http2 ? PHASE_HTTP2 : PHASE_REQUEST);
}

/* A task that has only HTTP/2 still gets it, so that it can be told why it gets no further. */
static void do_without_http2(struct connection *connection, const char *why)
{
    bool has_no_other = !task_offers(connection, "http/1.1");
    if (has_no_other && connection->dial.stage != DIAL_FAILED)
        dial_fail(&connection->dial, &connection->destination,
                  &(struct problem){PROBLEM_NO_HTTP2, why});
    accept_task(connection, has_no_other);
}

void negotiate_begin(struct connection *connection)
{
    if (!task_offers(connection, "h2"))
        accept_task(connection, false);
    else if (taped_exchange_applies(connection))
        do_without_http2(connection, "a recording holds only HTTP/1.1");
    else
        connection_enter(connection, PHASE_NEGOTIATE);
}

bool negotiate_step(struct connection *connection)
{
    struct dial *dial = &connection->dial;
    enum dial_stage before = dial->stage;
    if (dial->stage == DIAL_IDLE)
        dial_start(dial, &connection->destination, false);
    if (connection->client.ended) {
        connection_reset(connection);
    } else if (!connection->is_intercepted) {
        if (dial->stage == DIAL_CONNECTED || dial->stage == DIAL_FAILED)
            accept_task(connection, true);
    } else if (dial->stage == DIAL_CONNECTED && !connection->upstream.tls) {
        dial_secure(dial);
        tls_offer_http2(connection->upstream.tls);
    } else if (dial->stage == DIAL_CONNECTED && tls_chose_http2(connection->upstream.tls)) {
        accept_task(connection, true);
    } else if (dial->stage == DIAL_CONNECTED || dial->stage == DIAL_FAILED) {
        do_without_http2(connection, "the server does not offer it");
    }
    return dial->stage != before;
}
