/*
 * The HTTP/2 relay, between a hostile task and a hostile server. An input is a list of frames, each
 * with five bytes before its payload: who sends it, its type, its flags, its stream and its length.
 *
 * Only a request in scope may get the secret, and no frame to the task may hold it. No field may be
 * indexed, and every stream must be freed.
 */
#include <fcntl.h>
#include <nghttp2/nghttp2.h>
#include <sodium.h>
#include <string.h>

#include "programs/proxy/connection.h"
#include "tests/fuzz/fuzz.h"

#define HOST "example.org"
#define SECRET "s3cret-token-value"

enum {
    FRAME_HEADER = 9,
    FROM_SERVER = 1, /* these are bits of an input frame's first byte */
    HOLDS_BACK = 2,  /* the next frame arrives in the same read */
    HANGS_UP = 4,
    FILLS_FRAME = 8, /* the payload is repeated, to reach the windows and caps */
};

static struct proxy proxy;

/* What one side has been sent. */
struct observer {
    nghttp2_hd_inflater *inflater;
    bool is_server, has_preface;
    struct buffer block;
};

struct seen_request {
    bool has_secret, has_right_method, has_right_path, has_right_host, has_override;
    size_t pseudo_count;
};

static void note_request_field(struct seen_request *seen, struct slice name, struct slice value)
{
    seen->pseudo_count += name.at[0] == ':';
    seen->has_secret |= slice_equals(name, "authorization") && slice_equals(value, "Own " SECRET);
    seen->has_override |= slice_equals(name, "x-http-method-override");
    REQUIRE(!slice_equals(name, "host") && !slice_equals(name, "transfer-encoding"));
    struct endpoint to;
    if (slice_equals(name, ":method"))
        seen->has_right_method = slice_equals(value, "POST");
    if (slice_equals(name, ":authority"))
        seen->has_right_host =
            endpoint_parse(value, 443, &to) && endpoint_equal(&to, &(struct endpoint){HOST, 443});
    if (slice_equals(name, ":path")) {
        struct slice path = slice_split(&value, '?');
        seen->has_right_path = !slice_contains(path, "/../") && !slice_contains(path, " ") &&
                               (slice_skip(&path, "/a/") || slice_contains(path, "%"));
    }
}

static void check_block(struct observer *observer, bool task_knew_secret)
{
    struct slice rest = bytes_of(&observer->block);
    struct seen_request seen = {0};
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t used = nghttp2_hd_inflate_hd2(observer->inflater, &field, &flags,
                                              (const uint8_t *)rest.at, rest.length, 1);
        REQUIRE(used >= 0);
        rest = slice_from(rest, (size_t)used);
        if (!(flags & NGHTTP2_HD_INFLATE_EMIT))
            continue;
        struct slice name = {(char *)field.name, field.namelen},
                     value = {(char *)field.value, field.valuelen};
        REQUIRE(field.flags & NGHTTP2_NV_FLAG_NO_INDEX);
        REQUIRE(nghttp2_check_header_name(field.name, field.namelen) &&
                nghttp2_check_header_value(field.value, field.valuelen));
        if (observer->is_server)
            note_request_field(&seen, name, value);
        else if (!task_knew_secret)
            REQUIRE(!slice_contains(name, SECRET) && !slice_contains(value, SECRET));
    }
    nghttp2_hd_inflate_end_headers(observer->inflater);
    buffer_free(&observer->block);
    if (observer->is_server)
        REQUIRE(seen.pseudo_count == 4 && seen.has_right_host);
    if (seen.has_secret && !task_knew_secret)
        REQUIRE(seen.has_right_method && seen.has_right_path && !seen.has_override);
}

static void observe(struct observer *observer, struct queue *sent, bool task_knew_secret)
{
    if (observer->is_server && !observer->has_preface && sent->length) {
        queue_drop(sent, NGHTTP2_CLIENT_MAGIC_LEN);
        observer->has_preface = true;
    }
    while (sent->length >= FRAME_HEADER) {
        const uint8_t *header = (const uint8_t *)queue_view(sent).at;
        struct slice payload = {(const char *)header + FRAME_HEADER,
                                (size_t)(header[0] << 16 | header[1] << 8 | header[2])};
        if (sent->length < FRAME_HEADER + payload.length)
            return;
        REQUIRE(header[3] != NGHTTP2_PUSH_PROMISE);
        if (header[3] == NGHTTP2_HEADERS || header[3] == NGHTTP2_CONTINUATION) {
            buffer_append(&observer->block, payload.at, payload.length);
            if (header[4] & NGHTTP2_FLAG_END_HEADERS)
                check_block(observer, task_knew_secret);
        } else if (!observer->is_server && !task_knew_secret) {
            REQUIRE(!slice_contains(payload, SECRET));
        }
        queue_drop(sent, FRAME_HEADER + payload.length);
    }
}

static void add_frame(struct queue *out, const uint8_t lead[5], struct slice payload)
{
    size_t copies = payload.length && (lead[0] & FILLS_FRAME) ? 16384 / payload.length : 1;
    size_t length = copies * payload.length;
    const uint8_t header[FRAME_HEADER] = {
        0, (uint8_t)(length >> 8), (uint8_t)length, lead[1], lead[2], 0, 0, 0, lead[3]};
    queue_add(out, (struct slice){(const char *)header, sizeof header});
    while (copies--)
        queue_add(out, payload);
}

static void open_connection(struct connection *connection)
{
    const uint8_t settings[5] = {0, NGHTTP2_SETTINGS};
    *connection = (struct connection){.proxy = &proxy,
                                      .timer = evtimer_new(proxy.base, NULL, NULL),
                                      .phase = PHASE_HTTP2,
                                      .destination = {HOST, 443},
                                      .is_intercepted = true,
                                      .may_carry_secret = true};
    connection->dial = (struct dial){&proxy, &connection->upstream, .stage = DIAL_CONNECTED,
                                     .to = connection->destination,
                                     .decision = evidence_allow(&proxy.evidence, "connect", HOST)};
    connection->http2 = http2_relay_new(connection);
    queue_puts(&connection->client.in, NGHTTP2_CLIENT_MAGIC);
    add_frame(&connection->client.in, settings, slice_of(""));
    add_frame(&connection->upstream.in, settings, slice_of(""));
}

static void relay_frames(struct slice input)
{
    struct connection connection;
    struct observer task = {0}, server = {.is_server = true};
    bool task_knew_secret = false;
    REQUIRE(!nghttp2_hd_inflate_new(&task.inflater) && !nghttp2_hd_inflate_new(&server.inflater));
    open_connection(&connection);
    while (input.length >= 5 && connection.phase == PHASE_HTTP2) {
        const uint8_t *lead = (const uint8_t *)input.at;
        struct slice payload = {input.at + 5,
                                lead[4] < input.length - 5 ? lead[4] : input.length - 5};
        struct peer *sender = lead[0] & FROM_SERVER ? &connection.upstream : &connection.client;
        input = slice_from(input, 5 + payload.length);
        task_knew_secret |= sender == &connection.client && slice_contains(payload, SECRET);
        if (!sender->ended)
            add_frame(&sender->in, lead, payload);
        sender->ended |= lead[0] & HANGS_UP;
        for (int rounds = 0; !(lead[0] & HOLDS_BACK) && connection.phase == PHASE_HTTP2; rounds++) {
            bool moved = http2_step(&connection);
            observe(&task, &connection.client.out, task_knew_secret);
            observe(&server, &connection.upstream.out, task_knew_secret);
            REQUIRE(rounds < 100000);
            if (!moved)
                break;
        }
    }
    http2_relay_free(connection.http2);
    REQUIRE(proxy.stream_count == 0 && proxy.wide_window_count == 0);
    dial_close(&connection.dial);
    peer_close(&connection.client);
    event_free(connection.timer);
    struct observer *observers[] = {&task, &server};
    for (size_t i = 0; i < COUNT_OF(observers); i++) {
        nghttp2_hd_inflate_del(observers[i]->inflater);
        buffer_free(&observers[i]->block);
    }
}

part *const parts[] = {relay_frames, NULL};

static void seed_frame(struct buffer *out, int from, int type, int flags, int stream,
                       struct slice payload)
{
    const char lead[] = {(char)from, (char)type, (char)flags, (char)stream, (char)payload.length};
    buffer_append(out, lead, sizeof lead);
    buffer_append(out, payload.at, payload.length);
}

/* `fields` has names and values in turn, each before a '|'. They become HPACK's plain literals. */
static void seed_head(struct buffer *out, int from, bool ends, int stream, const char *fields)
{
    AUTO_BUFFER struct buffer block = {0};
    struct slice rest = slice_of(fields);
    for (bool is_name = true; rest.length; is_name = !is_name) {
        struct slice text = slice_split(&rest, '|');
        if (is_name)
            buffer_putc(&block, 0);
        buffer_putc(&block, (char)text.length);
        buffer_append(&block, text.at, text.length);
    }
    seed_frame(out, from, NGHTTP2_HEADERS, NGHTTP2_FLAG_END_HEADERS | ends, stream,
               bytes_of(&block));
}

#define REQUEST(path) ":method|POST|:scheme|https|:authority|" HOST "|:path|" path "|"

static void seed_exchange(const char *request, const char *reply, int last_type, struct slice last)
{
    AUTO_BUFFER struct buffer frames = {0};
    seed_head(&frames, 0, false, 1, request);
    seed_head(&frames, 0, true, 3, REQUEST("/b") "authorization|placeholder|");
    seed_head(&frames, 0, true, 5, REQUEST("/a/c") "host|" HOST "|");
    seed_frame(&frames, 0, NGHTTP2_DATA, 0, 1, slice_of("hi"));
    seed_head(&frames, FROM_SERVER, false, 1, ":status|103|link|" SECRET "|");
    seed_head(&frames, FROM_SERVER, false, 1, reply);
    seed_frame(&frames, FROM_SERVER | FILLS_FRAME, NGHTTP2_DATA, 0, 1, BYTES("\0\0\0\0\22" SECRET));
    seed_head(&frames, 0, true, 1, "x-http-method-override|PUT|");
    seed_frame(&frames, FROM_SERVER, last_type, 0, last_type == NGHTTP2_GOAWAY ? 0 : 5, last);
    seed_head(&frames, FROM_SERVER | HANGS_UP, true, 1, "grpc-message|" SECRET "|");
    seed(relay_frames, bytes_of(&frames));
    buffer_free(&frames);
}

void prepare(void)
{
    static const char description[] =
        "{\"name\": \"forge\", \"placeholder\": \"placeholder\", \"header\": {\"name\": "
        "\"Authorization\", \"value\": \"Own {}\"}, \"allow\": [{\"method\": \"POST\", "
        "\"host\": \"" HOST "\", \"port\": 443, \"path\": \"/a/*\"}]}";
    static json_t *credential;
    struct error err;
    credential = json_loads(description, 0, NULL);
    proxy.base = event_base_new();
    proxy.evidence.fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    LIST_PUSH(&proxy.arena, proxy.rules, {.host = HOST, .port = 443});
    REQUIRE(sodium_init() >= 0 && proxy.base && proxy.evidence.fd >= 0);
    REQUIRE(credential_set_add(&proxy.credential_set, &proxy.arena, credential, slice_of(SECRET),
                               &err) == 0);
    seed_exchange(REQUEST("/a/b?c") "content-length|2|", ":status|200|echo|" SECRET "|",
                  NGHTTP2_RST_STREAM, BYTES("\0\0\0\7"));
    seed_exchange(REQUEST("/a/b") "content-type|application/grpc|te|trailers|",
                  ":status|200|content-type|application/grpc|", NGHTTP2_GOAWAY,
                  BYTES("\0\0\0\1\0\0\0\0" SECRET));
}
