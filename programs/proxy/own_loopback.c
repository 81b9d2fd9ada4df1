#include "programs/proxy/own_loopback.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "compiler/network/gateway.h"

static bool rule_leads_to(const struct proxy *proxy, const struct endpoint *to, const char *text)
{
    struct address address;
    return address_parse(text, &address) &&
           network_allows_address(&proxy->rules, to->host, to->port, &address);
}

/* As the task's kernel and its /etc/hosts would take the host. */
static bool find_target(const struct endpoint *to, struct loopback_target *out)
{
    struct address address;
    *out = (struct loopback_target){.port = to->port};
    if (host_pattern_covers("*.localhost", to->host) || text_equal(to->host, "localhost")) {
        *out = loopback_localhost(to->port);
    } else if (text_equal(to->host, TASK_HOST_NAME) || text_equal(to->host, TASK_FULL_HOST_NAME)) {
        out->address = TASK_HOST_ADDRESS;
    } else if (text_equal(to->host, "0.0.0.0")) {
        out->address = INADDR_LOOPBACK;
    } else if (text_equal(to->host, "::1") || text_equal(to->host, "::")) {
        out->tries_ipv6 = true;
    } else if (address_parse(to->host, &address) && address.family == AF_INET &&
               address.bytes[0] == IN_LOOPBACKNET) {
        memcpy(&out->address, address.bytes, sizeof out->address);
        out->address = ntohl(out->address);
    }
    return out->address != 0 || out->tries_ipv6;
}

bool own_loopback_find(const struct proxy *proxy, const struct endpoint *to,
                       struct loopback_target *out)
{
    /* A replay's proxy may not connect at all, and a recording must behave as its replay will. */
    return proxy->has_loopback && proxy->tape_io.mode == TAPE_IO_OFF && find_target(to, out) &&
           !rule_leads_to(proxy, to, to->host) && !rule_leads_to(proxy, to, "127.0.0.1") &&
           !rule_leads_to(proxy, to, "::1");
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct own_loopback_dial *own = argument;
    own->is_ready = true;
    own->waker->wake(own->waker->owner);
}

static void start_waiting(struct own_loopback_dial *own)
{
    struct pollfd wanted = loopback_dial_wants(&own->dial);
    own->is_ready = false;
    own->event = event_new(own->waker->base, wanted.fd,
                           wanted.events == POLLIN ? EV_READ : EV_WRITE, on_ready, own);
    if (!own->event || event_add(own->event, NULL) < 0)
        abort();
}

static void stop_waiting(struct own_loopback_dial *own)
{
    event_free(own->event);
    own->event = NULL;
}

int own_loopback_start(struct own_loopback_dial *own, int channel, struct loopback_target target,
                       const struct waker *waker)
{
    own->waker = waker;
    if (loopback_dial_start(&own->dial, channel, target) < 0)
        return -1;
    start_waiting(own);
    return 0;
}

int own_loopback_advance(struct own_loopback_dial *own)
{
    if (own->is_ready) {
        stop_waiting(own);
        int fd = loopback_dial_advance(&own->dial);
        if (fd >= 0 || errno != EINPROGRESS)
            return fd;
        start_waiting(own);
    }
    errno = EINPROGRESS;
    return -1;
}

void own_loopback_cancel(struct own_loopback_dial *own)
{
    if (!own->event)
        return;
    stop_waiting(own);
    loopback_dial_cancel(&own->dial);
}
