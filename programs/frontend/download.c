/* A reply's body on its way out of a pipe. A piece is read only when the last has been sent. */
#include <errno.h>
#include <event2/buffer.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/body_pipe.h"
#include "programs/frontend/frontend.h"

enum download_verdict {
    DOWNLOAD_OPEN,
    DOWNLOAD_WHOLE,
    DOWNLOAD_CUT
};

struct download {
    int pipe;
    struct event *readable;
    int64_t left; /* or UNKNOWN_LENGTH */
    enum download_verdict verdict;
};

void download_drop(struct http_conn *http_conn)
{
    struct download *download = http_conn->now.download;
    if (!download)
        return;
    event_free(download->readable);
    fd_close(&download->pipe);
    free(download);
    http_conn->now.download = NULL;
}

static void finish_download(struct http_conn *http_conn, bool is_whole)
{
    if (is_whole && http_conn->now.download->left == UNKNOWN_LENGTH)
        http_conn_queue_content(http_conn, (struct slice){"", 0}, !http_conn->now.is_old);
    http_conn->now.keeps_alive &= is_whole;
    download_drop(http_conn);
}

/* A reply with a length ends with its last byte, so that one waits for the verdict. */
static size_t count_wanted(const struct download *download)
{
    if (download->left == UNKNOWN_LENGTH)
        return REPLY_PIECE_SIZE;
    int64_t held_back = download->verdict != DOWNLOAD_WHOLE && download->left > 0;
    return (size_t)MIN(download->left - held_back, REPLY_PIECE_SIZE);
}

void download_queue_piece(struct http_conn *http_conn)
{
    static char piece[REPLY_PIECE_SIZE];
    struct download *download = http_conn->now.download;
    size_t wanted = count_wanted(download);
    ssize_t got = wanted > 0 ? read(download->pipe, piece, wanted) : 0;
    bool has_length = download->left != UNKNOWN_LENGTH;
    if (got > 0) {
        download->left -= has_length ? got : 0;
        http_conn_queue_content(http_conn, (struct slice){piece, (size_t)got},
                                !has_length && !http_conn->now.is_old);
    } else if (got < 0 && errno == EAGAIN && download->verdict != DOWNLOAD_CUT) {
        event_add(download->readable, NULL);
    } else if (download->verdict != DOWNLOAD_OPEN) {
        finish_download(http_conn,
                        download->verdict == DOWNLOAD_WHOLE && got == 0 && download->left <= 0);
    }
}

static void on_pipe_readable(int unused, short what, void *http_conn)
{
    (void)unused, (void)what;
    http_conn_send(http_conn);
}

void reply_from_pipe(struct http_conn *http_conn, int status, const char *type, int pipe,
                     int64_t length)
{
    struct download *download = must_alloc(sizeof *download);
    *download = (struct download){
        .pipe = pipe,
        .readable =
            event_new(http_conn->frontend->base, pipe, EV_READ, on_pipe_readable, http_conn),
        /* No byte of an empty reply could be held back, so it goes in chunks. */
        .left = length > 0 ? length : UNKNOWN_LENGTH,
    };
    fd_set_nonblocking(pipe);
    http_conn->now.download = download;
    reply_begin(http_conn, status, type, download->left);
    http_conn_send(http_conn);
}

void reply_pipe_ended(struct http_conn *http_conn, bool is_whole)
{
    if (http_conn->now.download->verdict == DOWNLOAD_OPEN)
        http_conn->now.download->verdict = is_whole ? DOWNLOAD_WHOLE : DOWNLOAD_CUT;
    http_conn_stop_waiting(http_conn);
    http_conn_send(http_conn);
}
