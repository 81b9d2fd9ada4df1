#include "tests/fuzz/port.h"

#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/port_proxy.h"
#include "runtime/http/body.h"
#include "tests/fuzz/frontend.h"

#define PORT_SEPARATOR "|||"
#define BASE "/v1/cells/c/ports/"

/* It stands in for a cell for one call. The linker sends the frontend's calls here. */
static struct {
    bool is_open;
    const struct call_handlers *handlers;
    void *owner; /* NULL unless the call is open */
} cell;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
__typeof__(cells_find_open) __wrap_cells_find_open, __real_cells_find_open;
__typeof__(cell_call_start) __wrap_cell_call_start;
__typeof__(cell_call_hang_up) __wrap_cell_call_hang_up;

struct cell_handle *__wrap_cells_find_open(struct http_conn *http_conn)
{
    bool is_ours = cell.is_open && http_conn->now.is_proxied;
    cell.is_open = false;
    return is_ours ? (struct cell_handle *)&cell : __real_cells_find_open(http_conn);
}

struct call_conn *__wrap_cell_call_start(struct cell_handle *handle, const struct http_conn *client,
                                         struct call_request request, int upload,
                                         const struct call_handlers *handlers, void *owner,
                                         struct error *err)
{
    (void)client, (void)request, (void)upload, (void)err;
    cell.handlers = handlers;
    cell.owner = owner;
    return (struct call_conn *)handle;
}

void __wrap_cell_call_hang_up(struct call_conn *call)
{
    (void)call;
    REQUIRE(cell.owner);
    cell.owner = NULL;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

/* No client could read it as leading anywhere but under a port of the cell. */
static void check_location(struct slice url)
{
    uint16_t port;
    REQUIRE(slice_skip(&url, "/v1/cells/") && slice_split(&url, '/').length > 0);
    REQUIRE(slice_skip(&url, "ports/") && port_take_number(&url, &port));
    for (size_t i = 0; i < url.length; i++)
        REQUIRE(url.at[i] > ' ' && url.at[i] <= '~' && url.at[i] != '\\' &&
                (url.at[i] != '%' || slice_percent_escape(slice_from(url, i)) >= 0));
    AUTO_BUFFER struct buffer path = {0};
    buffer_append(&path, url.at, slice_span_until(url, "?#"));
    struct slice rest = {path.data, percent_decode(path.data, path.length)};
    while (rest.length > 0) {
        size_t length = slice_span_until(rest, "/\\;");
        REQUIRE(!slice_equals((struct slice){rest.at, length}, ".."));
        rest = slice_from(rest, length + (length < rest.length));
    }
}

/* With no prefix in front, the path must not read as the start of another host's name. */
static void check_location_on_own_host(struct slice url, struct slice request)
{
    AUTO_BUFFER struct buffer path = {0};
    if (port_location_append(url, &(struct port_target){.port = 80, request}, &path))
        REQUIRE(path.data[0] == '/' && path.data[1] != '/' && !strpbrk(path.data, "\\\t\r\n"));
}

void resolve_location(struct slice input)
{
    AUTO_BUFFER struct buffer once = {0};
    AUTO_BUFFER struct buffer twice = {0};
    const struct port_target target = {BASE, 80, slice_split(&input, '\n')};
    /* A head holds no NUL, and its target no fragment. */
    if (slice_contains(target.rest, "#") || memchr(target.rest.at, 0, target.rest.length) ||
        memchr(input.at, 0, input.length))
        return;
    check_location_on_own_host(input, target.rest);
    if (!port_location_append(input, &target, &once)) {
        REQUIRE(once.length == 0);
        return;
    }
    check_location(bytes_of(&once));
    REQUIRE(port_location_append(bytes_of(&once), &target, &twice));
    REQUIRE(same_bytes(bytes_of(&once), bytes_of(&twice)));
}

/* Returns what follows the body, which may be cut short but never malformed. */
static struct slice skip_body(struct http_body framing, struct slice rest)
{
    struct body_piece piece;
    struct problem problem;
    int taken;
    while ((taken = http_body_take(&framing, &rest, &piece, &problem)) > 0)
        continue;
    REQUIRE(taken == 0);
    return rest;
}

/* The fields that we add may take a head over its caps, and then the next hop refuses it. */
static bool is_readable(int parsed, const struct problem *problem)
{
    REQUIRE(parsed == 1 || (parsed < 0 && problem->kind == PROBLEM_HEAD_TOO_LARGE));
    return parsed == 1;
}

static void check_request(struct slice seen, const struct http_head *sent)
{
    struct http_head head;
    struct problem problem;
    if (!seen.length || !is_readable(http_parse_request(seen, &head, &problem), &problem))
        return;
    REQUIRE(!http_field(&head, "authorization") || http_field(sent, "sealcell-port-authorization"));
    REQUIRE(head.is_chunked == sent->is_chunked && head.content_length == sent->content_length);
    struct slice rest = skip_body(http_request_body(&head), slice_from(seen, head.length));
    REQUIRE(rest.length == 0 ||
            (http_field(&head, "upgrade") && rest.length > 1 && (rest.at[1] & 0x80)));
}

/* Only one reply is the server's. */
static void check_reply(struct slice rest, const struct http_head *sent)
{
    struct http_head head;
    struct problem problem;
    slice_skip(&rest, "HTTP/1.1 100 Continue\r\n\r\n");
    if (!rest.length || !is_readable(http_parse_response(rest, &head, &problem), &problem) ||
        !http_field(&head, "sealcell-port"))
        return;
    for (size_t i = 0; i < head.field_count; i++)
        if (slice_is(head.fields[i].name, "location"))
            check_location(head.fields[i].value);
    if (head.status == 101)
        return;
    rest = skip_body(http_response_body(&head, slice_equals(sent->method, "HEAD")),
                     slice_from(rest, head.length));
    REQUIRE(!rest.length || (http_parse_response(rest, &head, &problem) == 1 &&
                             !http_field(&head, "sealcell-port")));
}

static void send_piece(int socket, struct slice *rest, size_t largest)
{
    struct slice piece = rest->length ? take_piece(rest, largest) : *rest;
    if (socket >= 0 && piece.length)
        send(socket, piece.at, piece.length, MSG_NOSIGNAL);
}

void proxy_to_port(struct slice input)
{
    const char *middle = memmem(input.at, input.length, PORT_SEPARATOR, strlen(PORT_SEPARATOR));
    struct slice asked = {input.at, middle ? (size_t)(middle - input.at) : 0};
    struct http_head sent;
    if (!middle || http_parse_request(asked, &sent, &(struct problem){0}) != 1 ||
        !slice_contains(sent.target, "/ports/"))
        return;
    struct slice said = slice_from(input, asked.length + strlen(PORT_SEPARATOR));
    AUTO_BUFFER struct buffer seen = {0};
    AUTO_BUFFER struct buffer replies = {0};
    int descriptors = count_descriptors(), client = connect_to_frontend(), server = -1, theirs;
    struct slice head = {asked.at, sent.length};
    asked = slice_from(asked, sent.length);
    cell.is_open = true;
    REQUIRE(fd_write_all(client, head.at, head.length) == 0);
    run_frontend(client, &replies);
    cell.is_open = false;
    if (cell.owner) {
        REQUIRE(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &server, &theirs) == 0);
        cell.handlers->on_stream(cell.owner, NULL, theirs);
    }
    do {
        send_piece(client, &asked, 1 + input.length / 4);
        send_piece(server, &said, 1 + input.length / 4);
        run_frontend(client, &replies);
        if (server >= 0)
            drain(server, &seen);
    } while (asked.length || said.length);
    bool was_proxied = server >= 0;
    fd_close(&server);
    void *owner = cell.owner;
    cell.owner = NULL;
    if (owner)
        cell.handlers->on_stream_end(owner, input.length % 2);
    run_frontend(client, &replies);
    if (was_proxied) {
        check_request(bytes_of(&seen), &sent);
        check_reply(bytes_of(&replies), &sent);
    }
    leave_frontend(client);
    REQUIRE(count_descriptors() == descriptors);
}

#define ASK(method, rest) method " " BASE "80/a/b?c HTTP/1.1\r\nAuthorization: Bearer t\r\n" rest
#define NEXT "GET /v1/usage HTTP/1.1\r\nAuthorization: Bearer t\r\n\r\n"
#define CHUNKS "Transfer-Encoding: chunked\r\n\r\n2;x\r\nhi\r\n0\r\nSum: 1\r\n\r\n"

void prepare_port(void)
{
    seed(proxy_to_port, BYTES(ASK("PUT", "Expect: 100-continue\r\n" CHUNKS) NEXT PORT_SEPARATOR
                              "HTTP/1.1 103 A\r\n\r\nHTTP/1.1 200 OK\r\n" CHUNKS));
    seed(proxy_to_port,
         BYTES(ASK("POST", "Host: a\r\nOrigin: http://a\r\nContent-Length: 2\r\n\r\nhi")
                   NEXT PORT_SEPARATOR "HTTP/1.0 307 B\r\nLocation: ../%2e./x\r\n"
                                       "Set-Cookie: a=b; Path=/x; Domain=a\r\n\r\nbody"));
    seed(proxy_to_port,
         BYTES(ASK("HEAD", "Sealcell-Port-Authorization: a\r\n\r\n") NEXT PORT_SEPARATOR
               "HTTP/1.1 200 \r\nContent-Length: 1\r\n\r\nx"));
    seed(
        proxy_to_port,
        BYTES(ASK("GET", "Upgrade: websocket\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
                         "\x81\x81\1\1\1\1x\x82\xfe\0\1\1\1\1\1y") NEXT PORT_SEPARATOR
              "HTTP/1.1 101 C\r\nUpgrade: websocket\r\n"
              "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n\x81\1z"));
    seed(resolve_location, BYTES("/a/b?c\n../%2e./..%2f\\x?y#z"));
    seed(resolve_location, BYTES("\nhttp://localhost:81" BASE "82/./a"));
}
