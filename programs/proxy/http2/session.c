#include "programs/proxy/http2/session.h"

#include <malloc.h>
#include <string.h>

#include "base/memory.h"
#include "programs/proxy/net/caps.h"
#include "runtime/http/head.h"

enum {
    MAX_UNSENT_FRAMES = 1000
};

/* The library copies secrets into its own buffers, so it gets an allocator that wipes them. */
static void wipe_and_free(void *memory, void *unused)
{
    (void)unused;
    if (memory)
        explicit_bzero(memory, malloc_usable_size(memory));
    free(memory);
}

static void *allocate(size_t size, void *unused)
{
    (void)unused;
    return must_resize(NULL, size ? size : 1, 1);
}

static void *allocate_zeroed(size_t count, size_t size, void *unused)
{
    (void)unused;
    return memset(must_resize(NULL, count, size), 0, count * size);
}

static void *reallocate(void *old, size_t size, void *unused)
{
    void *fresh = allocate(size, unused);
    if (old) {
        size_t had = malloc_usable_size(old);
        memcpy(fresh, old, had < size ? had : size);
    }
    wipe_and_free(old, unused);
    return fresh;
}

static void send_settings(nghttp2_session *library, enum http2_role role)
{
    /* Without SETTINGS_ENABLE_CONNECT_PROTOCOL, clients open WebSockets over HTTP/1.1. */
    const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, MAX_HEAD_SIZE},
        role == HTTP2_SERVER
            ? (nghttp2_settings_entry){NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, MAX_STREAMS}
            : (nghttp2_settings_entry){NGHTTP2_SETTINGS_ENABLE_PUSH, 0}};
    /* Only the streams' windows hold a sender back, so a stalled stream delays no other. */
    if (nghttp2_submit_settings(library, NGHTTP2_FLAG_NONE, settings, COUNT_OF(settings)) < 0 ||
        nghttp2_session_set_local_window_size(library, NGHTTP2_FLAG_NONE, 0, 1 << 30) < 0)
        abort();
}

void http2_session_open(struct http2_session *session, enum http2_role role, struct peer *peer,
                        const nghttp2_session_callbacks *callbacks, void *owner)
{
    nghttp2_mem memory = {NULL, allocate, wipe_and_free, allocate_zeroed, reallocate};
    nghttp2_option *options;
    *session = (struct http2_session){.peer = peer};
    if (nghttp2_option_new(&options) < 0)
        abort();
    nghttp2_option_set_no_auto_window_update(options, 1);
    nghttp2_option_set_no_closed_streams(options, 1);
    /* Its estimate counts each credential, and is generous; the heads have caps of their own. */
    nghttp2_option_set_max_send_header_block_length(options, SIZE_MAX);
#if NGHTTP2_VERSION_NUM >= 0x013200
    /* Real servers send spaces around values. They are trimmed, as in HTTP/1.1. */
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(options, 1);
#endif
    if ((role == HTTP2_SERVER ? nghttp2_session_server_new3 : nghttp2_session_client_new3)(
            &session->library, callbacks, owner, options, &memory) < 0)
        abort();
    nghttp2_option_del(options);
    send_settings(session->library, role);
}

static bool has_room(const struct peer *peer)
{
    return peer->out.length < MAX_READ_SIZE / 2;
}

bool http2_session_receive(struct http2_session *session)
{
    if (!session->library || session->is_broken || !session->peer->in.length)
        return false;
    struct slice bytes = queue_view(&session->peer->in);
    /* A peer that provokes answers and reads none must not fill memory. */
    if (!has_room(session->peer) &&
        nghttp2_session_get_outbound_queue_size(session->library) > MAX_UNSENT_FRAMES)
        return false;
    session->is_broken =
        nghttp2_session_mem_recv(session->library, (const uint8_t *)bytes.at, bytes.length) < 0;
    queue_drop(&session->peer->in, bytes.length);
    return true;
}

bool http2_session_send(struct http2_session *session)
{
    bool moved = false;
    while (session->library && !session->is_broken && has_room(session->peer)) {
        const uint8_t *bytes;
        ssize_t length = nghttp2_session_mem_send(session->library, &bytes);
        if (length == 0)
            break;
        if (length > 0)
            queue_add(&session->peer->out, (struct slice){(const char *)bytes, (size_t)length});
        session->is_broken = length < 0;
        moved = true;
    }
    return moved;
}

bool http2_session_has_ended(const struct http2_session *session)
{
    return !session->library || session->is_broken ||
           (session->peer->ended && !session->peer->in.length) ||
           (!nghttp2_session_want_read(session->library) &&
            !nghttp2_session_want_write(session->library));
}

void http2_session_close(struct http2_session *session)
{
    nghttp2_session_del(session->library);
    session->library = NULL;
}
