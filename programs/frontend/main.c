/*
 * sealcell-frontend: started and controlled by `sealcell serve`. It exits once the service has
 * drained.
 *
 * It has no capabilities and can open no file, but holds the TLS key, the tokens' hashes and the
 * key from which sandboxes' tokens are derived. Its hostile input is the clients' TLS, HTTP and
 * JSON.
 */
#include <errno.h>
#include <event2/listener.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/frontend/frontend.h"
#include "programs/frontend/frontend_filter.h"
#include "runtime/confine/confine.h"

enum {
    DESCRIPTORS_PER_HTTP_CONN = 4, /* with its file, or its worker's socket and lifeline */
    ACCEPT_PAUSE_MS = 100,
    LAST_REPLIES_MS = 2000
};

struct timeval as_timeval(int64_t milliseconds)
{
    return (struct timeval){milliseconds / 1000, milliseconds % 1000 * 1000};
}

void frontend_say(const char *format, ...)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_BUFFER struct buffer line = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&text, format, args);
    va_end(args);
    buffer_puts(&line, "sealcell: ");
    text_append_printable(&line, text.data, text.length);
    buffer_putc(&line, '\n');
    fd_write_all(STDERR_FILENO, line.data, line.length);
}

size_t frontend_max_http_conns(const struct frontend *frontend)
{
    return MIN((size_t)json_get_integer(frontend->settings, "connections"),
               frontend->max_descriptors / DESCRIPTORS_PER_HTTP_CONN);
}

bool frontend_takes_work(struct http_conn *http_conn)
{
    if (http_conn->frontend->is_draining)
        reply_refusal(http_conn, ERROR_DRAINING, "the service is stopping, and takes no new work");
    return !http_conn->frontend->is_draining;
}

void frontend_stop_if_drained(struct frontend *frontend)
{
    const struct tenant *tenant;
    bool is_replying = false;
    if (!frontend->is_draining)
        return;
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend) {
        if (!jobs_are_settled(tenant) || !TAILQ_EMPTY(&tenant->cells))
            return;
        is_replying |= tenant->http_conns > 0;
    }
    const struct timeval delay = as_timeval(is_replying ? LAST_REPLIES_MS : 0);
    if (!is_replying || frontend->is_out_of_time)
        event_base_loopexit(frontend->base, &delay);
}

static void cancel_everything(int unused, short what, void *context)
{
    (void)unused, (void)what;
    struct frontend *frontend = context;
    struct tenant *tenant;
    frontend->is_out_of_time = true;
    queue_keep_for_restart(frontend);
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend) {
        jobs_cancel_all(tenant);
        cells_drain(tenant, true);
    }
    frontend_stop_if_drained(frontend);
}

/* A task that began later would have little time before it was cancelled. */
static void on_half_drain(int unused, short what, void *frontend)
{
    (void)unused, (void)what;
    queue_keep_for_restart(frontend);
    frontend_stop_if_drained(frontend);
}

static void drain(struct frontend *frontend)
{
    int64_t left_ms = frontend->is_draining ? 0 : json_get_integer(frontend->settings, "drain");
    const struct timeval timeout = as_timeval(left_ms), half = as_timeval(left_ms / 2);
    struct tenant *tenant;
    frontend->is_draining = true;
    event_base_once(frontend->base, -1, EV_TIMEOUT, on_half_drain, frontend, &half);
    event_base_once(frontend->base, -1, EV_TIMEOUT, cancel_everything, frontend, &timeout);
    ports_drain(frontend);
    TAILQ_FOREACH (tenant, &frontend->tenants, in_frontend) {
        pools_reset(tenant);
        cells_drain(tenant, false);
    }
    frontend_stop_if_drained(frontend);
}

static void on_accept(struct evconnlistener *listener, int socket, struct sockaddr *peer, int size,
                      void *frontend)
{
    (void)listener, (void)size;
    http_conn_accept(frontend, socket, peer);
}

static void resume_accepting(int unused, short what, void *listener)
{
    (void)unused, (void)what;
    evconnlistener_enable(listener);
}

/* When descriptors run out the listener stays readable, so pause it to avoid a busy loop. */
static void on_accept_error(struct evconnlistener *listener, void *context)
{
    const struct frontend *frontend = context;
    const struct timeval pause = as_timeval(ACCEPT_PAUSE_MS);
    evconnlistener_disable(listener);
    event_base_once(frontend->base, -1, EV_TIMEOUT, resume_accepting, listener, &pause);
}

static void fail(struct frontend *frontend, const char *why)
{
    frontend_say("%s", why);
    frontend->exit_status = EXIT_FAILURE;
    event_base_loopbreak(frontend->base);
}

static void listen_on(struct frontend *frontend, struct ipc_msg *ipc_msg)
{
    for (size_t i = 0; i < COUNT_OF(ipc_msg->fds) && ipc_msg->fds[i] >= 0; i++) {
        struct evconnlistener *listener =
            evconnlistener_new(frontend->base, on_accept, frontend, LEV_OPT_CLOSE_ON_EXEC, 0,
                               fd_take(&ipc_msg->fds[i]));
        if (!listener) {
            fail(frontend, "cannot listen");
            return;
        }
        evconnlistener_set_error_cb(listener, on_accept_error);
    }
    ipc_msg_send(frontend->control, IPC_MSG_READY, NULL, 0, NULL);
    queue_advance(frontend);
}

static void take_certificate(struct frontend *frontend, const struct ipc_msg *ipc_msg)
{
    struct error err;
    if (tls_load(frontend, ipc_msg->fds[0], ipc_msg->fds[1], &err) == 0)
        return;
    frontend->failed_reloads++;
    if (frontend->tls)
        frontend_say("the old certificate stays: %s", err.message);
    else
        fail(frontend, err.message);
}

static void take_settings(struct frontend *frontend, const struct ipc_msg *ipc_msg)
{
    bool is_reload = frontend->settings;
    tenants_configure(frontend, ipc_msg_json(ipc_msg));
    frontend->reloads += is_reload;
    if (is_reload)
        ipc_msg_send(frontend->control, IPC_MSG_SETTINGS, NULL, 0, NULL);
}

static void on_control(int control, short what, void *context)
{
    (void)what;
    struct frontend *frontend = context;
    AUTO_IPC_MSG struct ipc_msg ipc_msg = IPC_MSG_NONE;
    int received = ipc_msg_receive(control, &ipc_msg);
    if (received < 0 && errno == EAGAIN)
        return;
    if (received <= 0)
        fail(frontend, "the service's first process has gone, so its tasks are cancelled");
    else if (ipc_msg.kind == IPC_MSG_SETTINGS)
        take_settings(frontend, &ipc_msg);
    else if (ipc_msg.kind == IPC_MSG_CERTIFICATE)
        take_certificate(frontend, &ipc_msg);
    else if (ipc_msg.kind == IPC_MSG_SANDBOX_KEY && ipc_msg.body.length == SANDBOX_KEY_SIZE)
        memcpy(frontend->sandbox_key, ipc_msg.body.data, SANDBOX_KEY_SIZE);
    else if (ipc_msg.kind == IPC_MSG_ASSIGNMENT)
        queue_restore(frontend, &ipc_msg.body);
    else if (ipc_msg.kind == IPC_MSG_LISTEN)
        listen_on(frontend, &ipc_msg);
    else if (ipc_msg.kind == IPC_MSG_REFUSAL)
        frontend->failed_reloads++;
    else if (ipc_msg.kind == IPC_MSG_REFUSED)
        refusals_resume(frontend);
    else if (ipc_msg.kind == IPC_MSG_HEALTH)
        health_take_verdict(frontend, text_equal(buffer_text(&ipc_msg.body), "true"));
    else if (ipc_msg.kind == IPC_MSG_GAUGES)
        report_take_gauges(frontend, buffer_text(&ipc_msg.body));
    else if (ipc_msg.kind == IPC_MSG_CLOSE)
        drain(frontend);
}

static int confine(struct frontend *frontend, struct error *err)
{
    struct resource_limit limits[] = {{RLIMIT_NOFILE, RLIM_INFINITY}, {RLIMIT_CORE, 0}};
    const struct confinement confinement = {
        .limits = limits, .limit_count = COUNT_OF(limits), .filter = &frontend_filter};
    if (confine_helper(&confinement, err) < 0)
        return -1;
    frontend->max_descriptors = limits[0].value;
    return 0;
}

static int set_up(struct frontend *frontend, struct error *err)
{
    TAILQ_INIT(&frontend->http_conns);
    TAILQ_INIT(&frontend->tenants);
    clock_timestamp(frontend->started);
    frontend->cpu_count = (int)sysconf(_SC_NPROCESSORS_ONLN);
    frontend->base = event_base_new();
    if (!frontend->base || event_add(event_new(frontend->base, frontend->control,
                                               EV_READ | EV_PERSIST, on_control, frontend),
                                     NULL) < 0)
        return error_set(err, "only 'sealcell serve' can start this program");
    frontend->refill = evtimer_new(frontend->base, pools_refill, frontend);
    health_prepare(frontend);
    return tls_prepare(err) < 0 ? -1 : confine(frontend, err);
}

int main(void)
{
    /* The server handles these and sends a message, even if the whole process group got one. */
    static const int ignored[] = {SIGPIPE, SIGTERM, SIGINT, SIGHUP};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    json_set_alloc_funcs(must_alloc, free);
    static struct frontend frontend = {.control = FRONTEND_CONTROL_FD};
    frontend.tokens = json_object();
    frontend.statuses = json_object();
    struct error err;
    if (set_up(&frontend, &err) < 0) {
        frontend_say(FRONTEND_PROGRAM ": %s", err.message);
        return EXIT_FAILURE;
    }
    event_base_dispatch(frontend.base);
    refusals_flush(&frontend);
    return frontend.exit_status;
}
