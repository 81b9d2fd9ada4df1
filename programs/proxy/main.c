/*
 * sealcell-proxy: a task's only way out. runtime/egress/proxy_protocol.h says how it is driven.
 *
 * It has no capabilities and can open no file, but holds the task's credentials. Its hostile input
 * is the task's DNS, TLS and HTTP, and the servers' replies.
 */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "programs/proxy/connection.h"
#include "runtime/egress/proxy_protocol.h"

/* libevent would print the names that it looks up. */
static void discard_log(int severity, const char *message)
{
    (void)severity, (void)message;
}

static int answer(const json_t *message)
{
    AUTO_BUFFER struct buffer line = {0};
    json_append_canonical(&line, message);
    buffer_putc(&line, '\n');
    return fd_write_all(PROXY_CONTROL_FD, line.data, line.length);
}

static int obey(struct proxy *proxy, const struct proxy_command *command, int file)
{
    AUTO_JSON *refusals = NULL;
    switch (command->kind) {
    case PROXY_LIST_REFUSALS:
        refusals = evidence_list_refusals(&proxy->evidence);
        return answer(refusals);
    case PROXY_BEGIN_EXEC:
    case PROXY_END_EXEC:
        proxy->evidence.has_command = command->kind == PROXY_BEGIN_EXEC;
        proxy->evidence.command = command->number;
        return 0;
    case PROXY_REPLACE_SECRET:
        return proxy_replace_secret(proxy, command->number, command->length, &(struct error){0});
    case PROXY_READ_HOSTS:
        resolver_read_hosts(&proxy->resolver, file);
        return 0;
    case PROXY_READ_NAME_SERVERS:
        return resolver_read_name_servers(&proxy->resolver, file);
    default:
        return -1;
    }
}

/* It takes all that wait, so that a request which follows one of them cannot overtake it. */
static void on_control(evutil_socket_t fd, short what, void *context)
{
    struct proxy *proxy = context;
    (void)what;
    for (;;) {
        struct proxy_command command;
        int files[MAX_PASSED_FDS];
        ssize_t count = receive_with_fds(fd, &command, sizeof command, files);
        AUTO_FD int file = files[0];
        if (count < 0 && errno == EAGAIN)
            return;
        if (count != sizeof command || obey(proxy, &command, file) < 0)
            break;
    }
    event_base_loopbreak(proxy->base);
}

static int start(struct proxy *proxy, json_t *ready, struct error *err)
{
    /* The terminal's signals are for the task. Only the end of the lease ends the proxy. */
    static const int ignored[] = {SIGPIPE, SIGXFSZ, SIGINT, SIGQUIT, SIGHUP, SIGTSTP};
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        signal(ignored[i], SIG_IGN);
    closefrom(PROXY_TAPE_FD + 1);
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(err, "cannot hide its memory");
    event_set_log_callback(discard_log);
    if (proxy_set_up(proxy, ready, err) < 0 || proxy_await_egress_listeners(proxy, err) < 0)
        return -1;
    struct event *control =
        event_new(proxy->base, PROXY_CONTROL_FD, EV_READ | EV_PERSIST, on_control, proxy);
    if (!control || event_add(control, NULL) < 0)
        return error_set(err, "cannot watch the control socket");
    return proxy_confine(proxy, err);
}

static int start_and_answer(struct proxy *proxy)
{
    struct error err = {0};
    AUTO_JSON *ready = json_pack("{s:b}", "ready", true);
    if (start(proxy, ready, &err) == 0)
        return answer(ready);
    error_classify(&err, ERROR_PROXY_FAILED);
    AUTO_JSON *failure = json_pack("{s:o}", "error", json_from_error(&err));
    answer(failure);
    return -1;
}

int main(void)
{
    static struct proxy proxy;
    for (int fd = PROXY_CONTROL_FD; fd <= PROXY_EVIDENCE_FD; fd++) {
        if (fcntl(fd, F_GETFD) < 0) {
            fputs(PROXY_PROGRAM ": only sealcell starts this program\n", stderr);
            return 2;
        }
    }
    if (start_and_answer(&proxy) < 0)
        return 1;
    int result = event_base_dispatch(proxy.base);
    connections_reset_all(&proxy);
    result |= evidence_finish(&proxy.evidence);
    result |= tape_io_finish(&proxy.tape_io);
    evidence_free(&proxy.evidence);
    scrub_set_free(&proxy.credential_set.secrets);
    scrub_set_free(&proxy.credential_set.basic_values);
    return result == 0 ? 0 : 1;
}
