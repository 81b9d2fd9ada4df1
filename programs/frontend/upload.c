/*
 * A request's body on its way into a pipe. While the pipe is full the client's socket is not read,
 * so the kernel slows the client down.
 */
#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent_ssl.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/frontend.h"
#include "runtime/http/websocket.h"

enum {
    HANG_UP_CHECK_MS = 500,
    LARGE_PIPE_SIZE = 1024 * 1024,
    /* Once a user's pipes hold 64 MiB, the kernel gives that user only tiny ones. */
    MAX_LARGE_PIPES = 16
};

struct upload {
    struct upload_options options;
    int pipe; /* -1 until the route has one */
    struct event *writable, *timer;
    struct evbuffer *pending; /* decoded, and not yet in the pipe */
    uint64_t spliced;
    struct websocket_frames frames;
    bool expects_continue, is_paused, has_large_pipe, is_for_server;
};

static void set_paused(struct http_conn *http_conn, bool is_paused)
{
    if (http_conn->now.upload->is_paused != is_paused)
        (is_paused ? bufferevent_disable : bufferevent_enable)(http_conn->stream, EV_READ);
    http_conn->now.upload->is_paused = is_paused;
}

void upload_drop(struct http_conn *http_conn)
{
    struct upload *upload = http_conn->now.upload;
    if (!upload)
        return;
    /* What is left of the body must not be read as the next request. */
    if (http_conn->now.framing.stage != BODY_DONE) {
        http_conn->now.keeps_alive = false;
        evbuffer_drain(bufferevent_get_input(http_conn->stream), SIZE_MAX);
    }
    set_paused(http_conn, false);
    http_conn->frontend->large_pipes -= upload->has_large_pipe;
    if (upload->writable)
        event_free(upload->writable);
    event_free(upload->timer);
    evbuffer_free(upload->pending);
    fd_close(&upload->pipe);
    free(upload);
    http_conn->now.upload = NULL;
}

static void start_upload_timer(const struct upload *upload, int64_t milliseconds)
{
    const struct timeval delay = as_timeval(milliseconds);
    evtimer_add(upload->timer, &delay);
}

static void wait_for_pipe(struct http_conn *http_conn)
{
    struct upload *upload = http_conn->now.upload;
    if (upload->writable)
        event_add(upload->writable, NULL);
    set_paused(http_conn, evbuffer_get_length(bufferevent_get_input(http_conn->stream)) > 0);
    start_upload_timer(upload, HANG_UP_CHECK_MS);
}

static void wait_for_client(struct http_conn *http_conn)
{
    struct upload *upload = http_conn->now.upload;
    set_paused(http_conn, false);
    if (upload->options.may_idle)
        evtimer_del(upload->timer);
    else
        start_upload_timer(upload, http_conn_timeout_ms(http_conn));
}

static void on_upload_timer(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct http_conn *http_conn = context;
    const struct upload *upload = http_conn->now.upload;
    struct pollfd client = {bufferevent_getfd(http_conn->stream), POLLRDHUP};
    if (upload->pipe >= 0 && evbuffer_get_length(upload->pending) == 0) {
        http_conn_abandon(http_conn);
        reply_refusal(http_conn, ERROR_SLOW_CLIENT, "no more of the body came for %g s",
                      (double)http_conn_timeout_ms(http_conn) / 1000);
    } else if (poll(&client, 1, 0) > 0) {
        /* libevent notices a hang-up only on a socket that it reads. */
        http_conn_close(http_conn);
    } else {
        start_upload_timer(upload, HANG_UP_CHECK_MS);
    }
}

static int add_content(struct http_conn *http_conn, struct slice content, struct problem *problem)
{
    struct upload *upload = http_conn->now.upload;
    const struct http_body *framing = &http_conn->now.framing;
    if (framing->stage != BODY_UNTIL_CLOSE) {
        http_conn_add_content(upload->pending, content,
                              upload->is_for_server && framing->is_chunked);
        return 0;
    }
    AUTO_BUFFER struct buffer frames = {0};
    if (!websocket_pass_frames(&upload->frames, content, &frames))
        return problem_set(problem, PROBLEM_MALFORMED_HTTP, "a WebSocket frame is not masked");
    evbuffer_add(upload->pending, buffer_text(&frames), frames.length);
    return 0;
}

/* Returns how many bytes of the input it used, or -1. */
static ssize_t decode_input(struct http_conn *http_conn, struct problem *problem)
{
    struct http_exchange *now = &http_conn->now;
    const struct slice all = http_conn_peek(http_conn);
    struct slice rest = all;
    struct body_piece piece;
    int taken;
    do {
        taken = http_body_take(&now->framing, &rest, &piece, problem);
        if (piece.content.length > 0)
            taken = add_content(http_conn, piece.content, problem) < 0 ? -1 : taken;
        else if (piece.trailers.length > 0)
            add_content(http_conn, slice_of(""), problem);
    } while (taken > 0);
    evbuffer_drain(bufferevent_get_input(http_conn->stream), all.length - rest.length);
    return taken < 0 ? -1 : (ssize_t)(all.length - rest.length);
}

static void splice_content(struct http_conn *http_conn)
{
    struct upload *upload = http_conn->now.upload;
    struct http_body *framing = &http_conn->now.framing;
    ssize_t moved = splice(bufferevent_getfd(http_conn->stream), NULL, upload->pipe, NULL,
                           MIN(framing->remaining, LARGE_PIPE_SIZE), SPLICE_F_NONBLOCK);
    if (moved <= 0)
        return;
    http_body_skip(framing, (size_t)moved);
    upload->spliced += (size_t)moved;
    if (upload->spliced > LARGE_PIPE_SIZE && !upload->has_large_pipe &&
        http_conn->frontend->large_pipes < MAX_LARGE_PIPES) {
        fcntl(upload->pipe, F_SETPIPE_SZ, LARGE_PIPE_SIZE);
        upload->has_large_pipe = true;
        http_conn->frontend->large_pipes++;
    }
}

static int read_content(struct http_conn *http_conn, struct problem *problem)
{
    static char piece[REPLY_PIECE_SIZE];
    struct http_body *framing = &http_conn->now.framing;
    bool is_counted = framing->stage != BODY_UNTIL_CLOSE;
    ssize_t got = read(bufferevent_getfd(http_conn->stream), piece,
                       is_counted ? MIN(framing->remaining, sizeof piece) : sizeof piece);
    if (got <= 0)
        return 0;
    if (is_counted)
        http_body_skip(framing, (size_t)got);
    return add_content(http_conn, (struct slice){piece, (size_t)got}, problem);
}

/*
 * libevent reads only 4 KiB at a time, so we take more of the content from the socket ourselves. A
 * failure of either descriptor needs no handling: the next ordinary read or write meets it too.
 */
static int take_more_content(struct http_conn *http_conn, struct problem *problem)
{
    enum body_stage stage = http_conn->now.framing.stage;
    if (bufferevent_openssl_get_ssl(http_conn->stream) ||
        (stage != BODY_COUNTED && stage != BODY_CHUNK_DATA && stage != BODY_UNTIL_CLOSE))
        return 0;
    if (http_conn->now.upload->is_for_server)
        return read_content(http_conn, problem);
    splice_content(http_conn);
    return 0;
}

/* Returns false if the pipe is full, or the upload is over because its reader has gone. */
static bool flush_pending(struct http_conn *http_conn)
{
    struct upload *upload = http_conn->now.upload;
    if (evbuffer_get_length(upload->pending) > 0 &&
        evbuffer_write(upload->pending, upload->pipe) < 0 && errno != EAGAIN) {
        upload_drop(http_conn);
        return false;
    }
    if (evbuffer_get_length(upload->pending) == 0)
        return true;
    wait_for_pipe(http_conn);
    return false;
}

static void finish_upload(struct http_conn *http_conn)
{
    const struct upload_options options = http_conn->now.upload->options;
    upload_drop(http_conn);
    if (http_conn->now.list && options.on_whole)
        options.on_whole(http_conn->now.owner, http_conn);
}

static void move_body(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct http_conn *http_conn = context;
    struct problem problem;
    ssize_t used;
    do {
        if (!flush_pending(http_conn))
            return;
    } while ((used = decode_input(http_conn, &problem)) > 0);
    if (used < 0 || take_more_content(http_conn, &problem) < 0) {
        http_conn_abandon(http_conn);
        http_conn_refuse_problem(http_conn, &problem);
        return;
    }
    if (!flush_pending(http_conn))
        return;
    if (http_conn->now.framing.stage == BODY_DONE)
        finish_upload(http_conn);
    else
        wait_for_client(http_conn);
}

void upload_continue(struct http_conn *http_conn)
{
    if (http_conn->now.upload->pipe < 0)
        wait_for_pipe(http_conn);
    else
        move_body(-1, 0, http_conn);
}

void upload_prepare(struct http_conn *http_conn, bool expects_continue)
{
    struct upload *upload = must_alloc(sizeof *upload);
    *upload = (struct upload){
        .pipe = -1,
        .timer = evtimer_new(http_conn->frontend->base, on_upload_timer, http_conn),
        .pending = evbuffer_new(),
        .expects_continue = expects_continue,
    };
    http_conn->now.upload = upload;
}

void upload_to_pipe(struct http_conn *http_conn, int pipe, struct upload_options options)
{
    struct upload *upload = http_conn->now.upload;
    fd_set_nonblocking(pipe);
    upload->pipe = pipe;
    upload->options = options;
    upload->writable = event_new(http_conn->frontend->base, pipe, EV_WRITE, move_body, http_conn);
    if (upload->expects_continue && http_conn->stage != HTTP_CONN_REPLYING)
        http_conn_send_continue(http_conn);
    evtimer_del(upload->timer);
    event_active(upload->writable, EV_WRITE, 0);
}

void upload_to_server(struct http_conn *http_conn, int socket, const struct buffer *head)
{
    http_conn->now.upload->is_for_server = true;
    evbuffer_add(http_conn->now.upload->pending, buffer_text(head), head->length);
    upload_to_pipe(http_conn, socket, (struct upload_options){.may_idle = true});
}
