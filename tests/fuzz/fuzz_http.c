/*
 * HTTP/1.x as the proxy reads it and writes it out again. The service's frontend is in frontend.c.
 *
 * Any split of the bytes must be read and forwarded alike. The frontend must reply whole and
 * release its quotas. A cell's port (port.c) must get one request and give one reply, whose
 * redirect stays under the cell.
 */
#include "base/text.h"
#include "compiler/network/url_path.h"
#include "compiler/network/url_query.h"
#include "programs/proxy/http_forward.h"
#include "programs/proxy/net/sniff.h"
#include "programs/proxy/reuse.h"
#include "runtime/http/body.h"
#include "tests/fuzz/frontend.h"
#include "tests/fuzz/port.h"

struct message {
    bool is_request, has_head;
    struct http_body body;
    struct buffer meaning; /* what the next hop must read too */
    struct queue forwarded;
};

static void check_path(struct slice path)
{
    AUTO_BUFFER struct buffer once = {0};
    AUTO_BUFFER struct buffer twice = {0};
    if (!url_path_normalise(path, &once))
        return;
    REQUIRE(url_path_normalise(bytes_of(&once), &twice));
    REQUIRE(same_bytes(bytes_of(&once), bytes_of(&twice)));
    if (url_path_matches("/a/*/b*", buffer_text(&once)))
        REQUIRE(text_starts_with(once.data, "/a/") && !slice_contains(bytes_of(&once), "/../"));
}

/* No text before a parameter hides it. */
static void check_query(struct slice query)
{
    AUTO_BUFFER struct buffer longer = {0};
    url_query_overrides(query);
    buffer_append(&longer, query.at, query.length);
    buffer_puts(&longer, "&%5Fmethod=PUT");
    REQUIRE(url_query_overrides(bytes_of(&longer)));
}

static int forward_request(struct message *message, const struct http_head *head)
{
    struct endpoint to = {"example.org", 80}, named, again;
    struct request_target target;
    char text[ENDPOINT_TEXT_SIZE];
    const struct slice *host = http_field(head, "host");
    if (host && endpoint_parse(*host, to.port, &named))
        REQUIRE(endpoint_parse(slice_of(endpoint_format(&named, text)), 0, &again) &&
                endpoint_equal(&named, &again));
    if (!request_target_parse(head->target, false, &target))
        return -1;
    check_path(target.path);
    check_query(target.query);
    struct outgoing_field items[MAX_FIELDS];
    struct outgoing_fields fields = {items};
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count;
         field++)
        if (!slice_is(field->name, "host") && !http_is_for_one_hop(head, field->name, false))
            items[fields.count++] = (struct outgoing_field){field->name, field->value};
    const struct forwarding how = {&to, .fields = &fields, .keeps_alive = http_keeps_alive(head)};
    http_forward_request(head, &target, &how, &message->forwarded);
    buffer_append(&message->meaning, head->method.at, head->method.length);
    buffer_append(&message->meaning, target.path.at, target.path.length);
    buffer_append(&message->meaning, target.query.at, target.query.length);
    message->body = http_request_body(head);
    return 1;
}

static int take_head(struct message *message, struct slice *rest)
{
    struct http_head head;
    struct problem problem;
    int parsed =
        (message->is_request ? http_parse_request : http_parse_response)(*rest, &head, &problem);
    if (parsed <= 0)
        return parsed;
    *rest = slice_from(*rest, head.length);
    message->has_head = true;
    if (message->is_request)
        return forward_request(message, &head);
    http_forward_response(&head, http_keeps_alive(&head), false, &message->forwarded);
    buffer_printf(&message->meaning, "%d", head.status);
    message->body = http_response_body(&head, false);
    return 1;
}

static int take_body(struct message *message, struct slice *rest)
{
    struct body_piece piece;
    struct problem problem;
    int taken;
    while ((taken = http_body_take(&message->body, rest, &piece, &problem)) > 0) {
        buffer_append(&message->meaning, piece.content.at, piece.content.length);
        buffer_append(&message->meaning, piece.trailers.at, piece.trailers.length);
        http_forward_content(piece.content, message->body.is_chunked, &message->forwarded);
        if (piece.trailers.length) {
            queue_puts(&message->forwarded, "0\r\n");
            queue_add(&message->forwarded, piece.trailers);
        }
    }
    return taken < 0 ? -1 : message->body.stage == BODY_DONE;
}

/* Returns the length of a whole message, 0 for part of one, or -1. */
static ssize_t receive(struct message *message, struct slice input, size_t largest_piece)
{
    size_t used = 0;
    int result = 0;
    for (struct slice to_come = input; to_come.length && result == 0;) {
        take_piece(&to_come, largest_piece);
        struct slice rest = {input.at + used, input.length - to_come.length - used};
        result = message->has_head ? 1 : take_head(message, &rest);
        if (result > 0)
            result = take_body(message, &rest);
        used = (size_t)(rest.at - input.at);
    }
    return result > 0 ? (ssize_t)used : result;
}

static void read_message(struct slice input, bool is_request)
{
    struct message whole = {is_request}, split = {is_request}, next_hop = {is_request};
    ssize_t length = receive(&whole, input, SIZE_MAX);
    REQUIRE(receive(&split, input, 2 + input.length / 16) == length);
    REQUIRE(same_bytes(bytes_of(&whole.meaning), bytes_of(&split.meaning)));
    /* Added fields may take a head over its caps, and then the next hop refuses it. */
    struct slice sent = queue_view(&split.forwarded);
    if (length > 0 && length < 3 * MAX_FIELDS) {
        REQUIRE(receive(&next_hop, sent, SIZE_MAX) == (ssize_t)sent.length);
        REQUIRE(same_bytes(bytes_of(&whole.meaning), bytes_of(&next_hop.meaning)));
    }
    char name[HOST_SIZE];
    if (is_request && length > 0)
        REQUIRE(sniff_protocol(input, name) == SNIFF_HTTP);
    struct message *all[] = {&whole, &split, &next_hop};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        buffer_free(&all[i]->meaning);
        queue_free(&all[i]->forwarded);
    }
}

static void read_request(struct slice input)
{
    read_message(input, true);
}

static void read_response(struct slice input)
{
    read_message(input, false);
}

static bool allows_reuse(struct slice body, struct slice ending, size_t largest_piece)
{
    struct reuse reuse = {.watches_body = true};
    while (body.length)
        reuse_watch_body(&reuse, take_piece(&body, largest_piece));
    reuse_watch_body(&reuse, ending);
    return reuse_is_safe(&reuse);
}

/* The verdict does not depend on how a body arrives, and nothing before a request line hides it. */
static void watch_body(struct slice input)
{
    struct slice none = slice_of("");
    REQUIRE(allows_reuse(input, none, SIZE_MAX) == allows_reuse(input, none, 3));
    REQUIRE(!allows_reuse(input, slice_of("DELETE /a?"), SIZE_MAX));
    REQUIRE(!allows_reuse(input, slice_of("X a HTTP/1.1\r\nX: "), SIZE_MAX));
}

part *const parts[] = {read_request,  read_response,    call_frontend, watch_body,
                       proxy_to_port, resolve_location, NULL};

#define CHUNKS                                                                                     \
    "Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nhi\r\n00A\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n"

void prepare(void)
{
    seed(read_request, BYTES("PUT /a/%7e/b%2f?c HTTP/1.1\r\nHost: [::1]:80\r\n" CHUNKS));
    seed(read_request, BYTES("POST http://example.org:80/a/./b HTTP/1.0\r\nRange: 1\r\n"
                             "Connection: keep-alive, x\r\nX: y\r\nContent-Length: 2\r\n\r\nhi"));
    seed(read_response, BYTES("HTTP/1.1 200 OK\r\nConnection: close\r\n" CHUNKS));
    seed(read_response, BYTES("HTTP/1.0 404 No\r\nContent-Length: 2\r\n\r\nhi"));
    seed(read_response, BYTES("HTTP/1.1 101 \r\nConnection: upgrade\r\nUpgrade: a\r\n\r\n"));
    seed(watch_body, BYTES("{\"a\": \"get https://example.org/ *\"}\r\nput /a un"));
    prepare_frontend();
    prepare_port();
}
