#include <string.h>

#include "programs/proxy/connection.h"

bool taped_exchange_applies(const struct connection *connection)
{
    const struct endpoint *to = &connection->destination;
    return connection->proxy->tape_io.mode != TAPE_IO_OFF &&
           network_allows_host(&connection->proxy->rules, to->host, to->port);
}

static uint32_t begin_scrubbed(struct proxy *proxy, const struct buffer *line)
{
    struct scrubber scrubber = {&proxy->credential_set.secrets};
    scrubber_feed(&scrubber, (struct slice){line->data, line->length});
    uint32_t number = tape_io_begin(&proxy->tape_io, queue_view(&scrubber.scrubbed));
    scrubber_free(&scrubber);
    return number;
}

void taped_exchange_open(struct connection *connection, const struct http_head *request,
                         const struct request_target *target)
{
    struct taped_exchange *taped_exchange = &connection->taped_exchange;
    if (taped_exchange->is_open)
        return;
    char name[ENDPOINT_TEXT_SIZE];
    const char *scheme = connection->is_intercepted ? "https://" : "http://";
    *taped_exchange = (struct taped_exchange){true, .mark = connection->client.out.length};
    buffer_printf(&taped_exchange->line, "%.*s %s%s", (int)request->method.length,
                  request->method.at, target ? scheme : "",
                  endpoint_format(&connection->destination, name));
    if (target) {
        buffer_append(&taped_exchange->line, target->path.at, target->path.length);
        buffer_append(&taped_exchange->line, target->query.at, target->query.length);
    }
    /* Of the fields, only this one is compared: pieces of one file are asked for in any order. */
    const struct slice *range = http_field(request, "range");
    digest_begin(&taped_exchange->body);
    taped_exchange_add_body(taped_exchange, range ? *range : slice_of(""));
    taped_exchange_add_body(taped_exchange, slice_of("\n"));
    if (connection->proxy->tape_io.mode == TAPE_IO_RECORDS)
        taped_exchange->number = begin_scrubbed(connection->proxy, &taped_exchange->line);
}

void taped_exchange_add_body(struct taped_exchange *taped_exchange, struct slice content)
{
    if (taped_exchange->is_open && content.length)
        digest_add(&taped_exchange->body, content.at, content.length);
}

void taped_exchange_close(struct taped_exchange *taped_exchange)
{
    buffer_free(&taped_exchange->line);
    *taped_exchange = (struct taped_exchange){0};
}

static void end(struct connection *connection, enum tape_ending ending)
{
    struct taped_exchange *taped_exchange = &connection->taped_exchange;
    char text[1 + SHA256_HEX_SIZE] = {(char)ending};
    if (taped_exchange->has_whole_body)
        digest_end(&taped_exchange->body, text + 1);
    tape_io_write(&connection->proxy->tape_io, FRAME_END, taped_exchange->number, slice_of(text));
    taped_exchange_close(taped_exchange);
}

/* The proxy's complaint about a server that hung up in turn would be read by nobody. */
static bool was_abandoned(const struct connection *connection)
{
    return connection->phase == PHASE_OVER ||
           (connection->phase == PHASE_CLOSING && connection->taped_exchange.was_sent &&
            connection->client.ended && !connection->exchange.is_answering);
}

void taped_exchange_follow(struct connection *connection)
{
    struct taped_exchange *taped_exchange = &connection->taped_exchange;
    if (!taped_exchange->is_open || connection->proxy->tape_io.mode != TAPE_IO_RECORDS)
        return;
    if (was_abandoned(connection)) {
        end(connection, ENDING_ABANDONED);
        return;
    }
    if (connection->client.out.length > taped_exchange->mark)
        tape_io_write(&connection->proxy->tape_io, FRAME_REPLY, taped_exchange->number,
                      slice_from(queue_view(&connection->client.out), taped_exchange->mark));
    if (connection->phase == PHASE_TUNNEL)
        taped_exchange_note_tunnel(connection);
    else if (connection->phase == PHASE_SNIFF)
        end(connection, ENDING_OPENED);
    else if (connection->phase == PHASE_CLOSING)
        end(connection, ENDING_CLOSED);
    else if (connection->phase == PHASE_ABORTING)
        end(connection, ENDING_RESET);
    else if (connection->phase == PHASE_REQUEST && taped_exchange->was_sent)
        end(connection, ENDING_KEPT);
}

void taped_exchange_note_tunnel(struct connection *connection)
{
    char name[ENDPOINT_TEXT_SIZE];
    if (connection->proxy->tape_io.mode != TAPE_IO_RECORDS)
        return;
    tape_io_note_gap(
        &connection->proxy->tape_io,
        "the task spoke another protocol than HTTP/1 with %s, which cannot be recorded",
        endpoint_format(&connection->destination, name));
    taped_exchange_close(&connection->taped_exchange);
}
