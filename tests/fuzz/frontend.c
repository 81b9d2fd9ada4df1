#include "tests/fuzz/frontend.h"

#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/json_slice.h"
#include "programs/frontend/frontend.h"

#define TOKEN "t"

static const char tenant_settings[] =
    "{\"share\": 1, \"policies\": [{\"name\": \"default\", \"limits\": {\"wall_ms\": 5000}}],"
    " \"quotas\": {\"running\": 2, \"queued\": 2, \"cells\": 2, \"cell_idle\": 5000,"
    " \"tasks_per_minute\": 4, \"cell_changes_per_minute\": 4}}";
static struct frontend frontend = {.control = -1, .max_descriptors = 1024};

void run_frontend(int client, struct buffer *replies)
{
    size_t before;
    do {
        before = replies->length;
        event_base_loop(frontend.base, EVLOOP_NONBLOCK);
        drain(client, replies);
    } while (replies->length > before);
}

/* Whatever was asked, the client gets whole responses. One to HEAD has no body. */
static void check_replies(struct slice rest)
{
    while (rest.length) {
        struct http_head head;
        struct problem problem;
        REQUIRE(http_parse_response(rest, &head, &problem) == 1);
        rest = slice_from(rest, head.length);
        struct slice next = rest;
        if (head.status == 100 || !rest.length || slice_skip(&next, "HTTP/"))
            continue;
        REQUIRE(head.has_length && head.content_length <= rest.length);
        if (slice_equals(*http_field(&head, "content-type"), JSON_TYPE))
            REQUIRE(json_scan_object(rest.at, head.content_length - 1, NULL, 0));
        rest = slice_from(rest, head.content_length);
    }
}

int connect_to_frontend(void)
{
    int client, server;
    REQUIRE(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &client, &server) == 0);
    http_conn_accept(&frontend, server, &(struct sockaddr){AF_UNIX});
    return client;
}

void leave_frontend(int client)
{
    close(client);
    while (frontend.http_conn_count > 0)
        event_base_loop(frontend.base, EVLOOP_ONCE);
    event_base_loop(frontend.base, EVLOOP_NONBLOCK);
    struct tenant *tenant = TAILQ_FIRST(&frontend.tenants);
    REQUIRE(tenant->http_conns == 0 && tenant->held_bytes == 0 &&
            frontend.tenant_http_conn_count == 0);
    REQUIRE(tenant->running == 0 && tenant->queued == 0 && tenant->open_cells == 0);
    json_object_clear(tenant->refusals);
    tenant->task_rate = tenant->change_rate = (struct tenant_rate){0};
}

void call_frontend(struct slice input)
{
    AUTO_BUFFER struct buffer replies = {0};
    int client = connect_to_frontend();
    for (struct slice rest = input; rest.length;) {
        struct slice piece = take_piece(&rest, 1 + input.length / 2);
        REQUIRE(fd_write_all(client, piece.at, piece.length) == 0);
        run_frontend(client, &replies);
    }
    check_replies(bytes_of(&replies));
    leave_frontend(client);
}

static void seed_http_conn(const char *line, const char *body)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%s HTTP/1.1\r\nAuthorization: Bearer " TOKEN "\r\n", line);
    if (*body == '{')
        buffer_printf(&text, "Content-Length: %zu\r\n\r\n%s", slice_of(body).length, body);
    else
        buffer_printf(&text, "%s\r\n", body);
    seed(call_frontend, bytes_of(&text));
}

void prepare_frontend(void)
{
    static const char *const http_conns[][2] = {
        {"POST /v1/tasks?wait=true&workspace=w", "{\"command\":[\"ls\"],\"task_id\":\"a\"}"},
        {"POST /v1/tasks?policy=default",
         "{\"command\":[\"ls\"],\"limits\":{\"wall_time_seconds\":9}}"},
        {"POST /v1/cells", "{\"idle_seconds\":1}"},
        {"POST /v1/cells/c/exec", "{}"},
        {"PUT /v1/cells/c/files/a%20b",
         "Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n"},
        {"GET /v1/cells/c/files?path=a+b", ""},
        {"GET /v1/tasks/a/stdout?offset=1", ""},
        {"GET /v1/tasks/a/artifacts/b", ""},
        {"GET /v1/tasks/a/receipt", ""},
        {"POST /v1/tasks/a/cancel", ""},
        {"DELETE /v1/workspaces/w", ""},
        {"POST /v2/sandboxes",
         "{\"timeout\":1,\"metadata\":{\"a\":\"b\"},\"network\":{\"denyOut\":[]}}"},
        {"GET /v2/sandboxes?metadata=a%3Db&state=paused&limit=1", ""},
        {"GET /files?path=a&signature=v1_a&signature_expiration=1", ""},
        {"POST /process.Process/List", "E2b-Sandbox-Id: c\r\nX-Access-Token: a\r\n"},
        {"GET /", "Host: 80-c-0123456789abcdef.a.localhost\r\n"},
        {"GET /v1/usage", "\r\nGET /healthz HTTP/1.0\r\n"},
        {"GET /metrics", "Connection: close\r\n"},
    };
    for (size_t i = 0; i < COUNT_OF(http_conns); i++)
        seed_http_conn(http_conns[i][0], http_conns[i][1]);

    char hash[SHA256_HEX_SIZE];
    sha256_hex(TOKEN, sizeof TOKEN - 1, hash);
    TAILQ_INIT(&frontend.http_conns);
    TAILQ_INIT(&frontend.tenants);
    frontend.tokens = json_object();
    frontend.statuses = json_object();
    frontend.base = event_base_new();
    frontend.refill = evtimer_new(frontend.base, pools_refill, &frontend);
    health_prepare(&frontend);
    json_t *tenant = json_loads(tenant_settings, 0, NULL);
    json_object_set_new(tenant, "token_sha256", json_pack("[s]", hash));
    tenants_configure(&frontend, json_pack("{s:i, s:i, s:i, s:i, s:{s:o}}", "connections", 64,
                                           "client_timeout", INT32_MAX, "running", 4, "cells", 4,
                                           "tenants", "one", tenant));
}
