#include "programs/proxy/net/peer.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <string.h>
#include <unistd.h>

#include "programs/proxy/net/caps.h"

enum {
    FIRST_READ = 4096,
    TLS_RECORD = 16 * 1024,
    KEEPALIVE_SECONDS = 60,
};

void socket_tune(int fd)
{
    const int on = 1, idle = KEEPALIVE_SECONDS;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
}

static void reset_on_close(int fd)
{
    const struct linger at_once = {.l_onoff = 1};
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void socket_reset(int fd)
{
    reset_on_close(fd);
    close(fd);
}

void timer_start(struct event *timer, unsigned milliseconds)
{
    const struct timeval delay = {milliseconds / 1000, milliseconds % 1000 * 1000};
    if (!timer || evtimer_add(timer, &delay) < 0)
        abort();
}

static int take_socket_error(int fd)
{
    int error = 0;
    socklen_t size = sizeof error;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0 ? errno : error;
}

static void abort_with(struct peer *peer, int error)
{
    peer->error = error;
    peer->ended = peer->aborted = peer->write_failed = true;
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    struct peer *peer = argument;
    /* TLS may have to write in order to read, and the reverse. */
    peer->may_read |= peer->tls || (what & EV_READ);
    peer->may_write |= peer->tls || (what & EV_WRITE);
    if (peer->is_connecting) {
        int error = take_socket_error(fd);
        peer->is_connecting = false;
        /* A reset means that it did connect, and may have said something first. */
        if (error == ECONNRESET || error == EPIPE) {
            peer->write_failed = true;
            peer->error = error;
        } else if (error) {
            abort_with(peer, error);
        }
    } else if (peer->ended && !peer->end_sent && take_socket_error(fd)) {
        peer->write_failed = true;
    }
    peer->waker->wake(peer->waker->owner);
}

int peer_open(struct peer *peer, int fd, const struct waker *waker)
{
    *peer = (struct peer){.fd = fd, .waker = waker, .read_size = FIRST_READ};
    peer->event =
        event_new(waker->base, fd, EV_READ | EV_WRITE | EV_ET | EV_PERSIST, on_ready, peer);
    if (peer->event && event_add(peer->event, NULL) == 0)
        return 0;
    if (peer->event)
        event_free(peer->event);
    socket_reset(fd);
    *peer = (struct peer){0};
    return -1;
}

static int start_connecting(int fd, const struct address *address, uint16_t port)
{
    if (address->family == AF_INET) {
        struct sockaddr_in to = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&to.sin_addr, address->bytes, sizeof to.sin_addr);
        return connect(fd, (struct sockaddr *)&to, sizeof to);
    }
    struct sockaddr_in6 to = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&to.sin6_addr, address->bytes, sizeof to.sin6_addr);
    return connect(fd, (struct sockaddr *)&to, sizeof to);
}

void peer_connect(struct peer *peer, const struct address *address, uint16_t port,
                  const struct waker *waker)
{
    int fd = socket(address->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        abort_with(peer, errno);
        return;
    }
    socket_tune(fd);
    if (start_connecting(fd, address, port) < 0 && errno != EINPROGRESS) {
        abort_with(peer, errno);
        close(fd);
    } else if (peer_open(peer, fd, waker) < 0) {
        abort_with(peer, ENOMEM);
    } else {
        peer->is_connecting = true;
    }
}

static BIO *reader_that_begins_with(int fd, struct slice first)
{
    BIO *buffered = BIO_new(BIO_f_buffer()), *socket = BIO_new_socket(fd, BIO_NOCLOSE);
    if (buffered && socket && BIO_set_read_buffer_size(buffered, TLS_RECORD) > 0 &&
        BIO_set_buffer_read_data(buffered, (void *)first.at, (long)first.length) > 0)
        return BIO_push(buffered, socket);
    BIO_free(buffered);
    BIO_free(socket);
    return NULL;
}

void peer_start_tls(struct peer *peer, SSL *tls)
{
    peer->tls = tls;
    peer->is_handshaking = peer->may_read = peer->may_write = true;
    peer->in.is_sensitive = peer->out.is_sensitive = true;
    peer->read_size = TLS_RECORD;
    if (tls) {
        SSL_set0_rbio(tls, reader_that_begins_with(peer->fd, queue_view(&peer->in)));
        SSL_set0_wbio(tls, BIO_new_socket(peer->fd, BIO_NOCLOSE));
    }
    queue_drop(&peer->in, peer->in.length);
    if (!tls || !SSL_get_rbio(tls) || !SSL_get_wbio(tls))
        abort_with(peer, ENOMEM);
}

static bool tls_must_wait(const struct peer *peer, int result)
{
    int error = SSL_get_error(peer->tls, result);
    return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE;
}

static void end_reading(struct peer *peer)
{
    peer->ended = true;
    /* A reset is reported once, and a write may have taken the report. */
    peer->aborted = peer->error == ECONNRESET;
}

/* Says whether the peer ended, rather than having nothing yet. */
static bool stop_reading_tls(struct peer *peer, int result)
{
    int error = SSL_get_error(peer->tls, result);
    bool saw_only_the_end = (error == SSL_ERROR_SYSCALL && errno == 0) ||
                            ERR_GET_REASON(ERR_peek_error()) == SSL_R_UNEXPECTED_EOF_WHILE_READING;
    if (tls_must_wait(peer, result)) {
        peer->may_read = false;
    } else if (error == SSL_ERROR_ZERO_RETURN && !peer->is_handshaking) {
        peer->ended = true;
    } else if (saw_only_the_end && !peer->is_handshaking) {
        end_reading(peer);
        peer->truncated = peer->write_failed = true;
    } else {
        peer->tls_error = error == SSL_ERROR_SSL && !saw_only_the_end
                              ? ERR_reason_error_string(ERR_peek_error())
                              : NULL;
        abort_with(peer, EPROTO);
    }
    ERR_clear_error();
    return peer->ended;
}

static bool read_tls(struct peer *peer)
{
    bool moved = false;
    ERR_clear_error();
    if (peer->is_handshaking) {
        int result = SSL_do_handshake(peer->tls);
        if (result != 1)
            return stop_reading_tls(peer, result);
        peer->is_handshaking = false;
        moved = true;
    }
    while (peer->in.length + TLS_RECORD <= MAX_READ_SIZE) {
        char *room = queue_reserve(&peer->in, TLS_RECORD);
        errno = 0;
        int count = SSL_read(peer->tls, room, TLS_RECORD);
        if (count <= 0)
            return stop_reading_tls(peer, count) || moved;
        peer->in.length += (size_t)count;
        peer->received += (size_t)count;
        moved = true;
    }
    return moved;
}

static bool read_plain(struct peer *peer)
{
    size_t room = MAX_READ_SIZE - peer->in.length;
    size_t wanted = room < peer->read_size ? room : peer->read_size;
    ssize_t count = recv(peer->fd, queue_reserve(&peer->in, wanted), wanted, 0);
    if (count > 0) {
        peer->in.length += (size_t)count;
        peer->received += (size_t)count;
        if ((size_t)count == peer->read_size)
            peer->read_size = MAX_READ_SIZE;
    } else if (count == 0) {
        end_reading(peer);
    } else if (errno == EAGAIN) {
        peer->may_read = false;
    } else if (errno != EINTR) {
        abort_with(peer, errno);
    }
    return peer->may_read;
}

bool peer_read(struct peer *peer)
{
    if (!peer->event || peer->ended || !peer->may_read || peer->in.length >= MAX_READ_SIZE)
        return false;
    return peer->tls ? read_tls(peer) : read_plain(peer);
}

/* The count written; 0 if it must wait or has failed. */
static size_t write_some(struct peer *peer)
{
    struct slice bytes = queue_view(&peer->out);
    ssize_t count;
    bool must_wait;
    if (peer->tls) {
        ERR_clear_error();
        count = SSL_write(peer->tls, bytes.at, (int)bytes.length);
        must_wait = count <= 0 && tls_must_wait(peer, (int)count);
    } else {
        count = send(peer->fd, bytes.at, bytes.length, MSG_NOSIGNAL);
        must_wait = count < 0 && errno == EAGAIN;
    }
    if (count > 0)
        return (size_t)count;
    peer->may_write = false;
    if (!must_wait) {
        peer->write_failed = true;
        peer->error = errno;
    }
    return 0;
}

static bool send_end(struct peer *peer)
{
    if (peer->tls && !peer->omits_notify) {
        ERR_clear_error();
        int result = SSL_shutdown(peer->tls);
        if (result < 0 && tls_must_wait(peer, result)) {
            peer->may_write = false;
            return false;
        }
    }
    shutdown(peer->fd, SHUT_WR);
    peer->end_sent = true;
    return true;
}

bool peer_write(struct peer *peer)
{
    if (!peer->event || peer->is_connecting || peer->is_handshaking)
        return false;
    size_t before = peer->out.length;
    while (peer->out.length && peer->may_write && !peer->write_failed) {
        size_t count = write_some(peer);
        queue_drop(&peer->out, count);
        peer->sent += count;
    }
    if (peer->write_failed)
        queue_drop(&peer->out, peer->out.length);
    else if (peer->wants_end && !peer->end_sent && !peer->out.length && peer->may_write)
        return send_end(peer) || before;
    return peer->out.length != before;
}

void peer_close(struct peer *peer)
{
    SSL_free(peer->tls);
    if (peer->event) {
        event_free(peer->event);
        close(peer->fd);
    }
    queue_free(&peer->in);
    queue_free(&peer->out);
    *peer = (struct peer){0};
}

void peer_reset(struct peer *peer)
{
    if (peer->event)
        reset_on_close(peer->fd);
    peer_close(peer);
}
