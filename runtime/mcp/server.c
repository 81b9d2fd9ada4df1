/*
 * The end of stdin or SIGTERM cancels any call, saves the workspace and takes the artifacts. SIGHUP
 * and SIGINT cancel the cell, and the server dies of that signal. Without --workspace, the files
 * are in a hidden workspace that is removed with the server, or else by recovery.
 */
#include "runtime/mcp/server.h"

#include <errno.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "runtime/mcp/methods.h"

/* SIGTERM is how a client ends a server. Another signal is left pending, and so kills us later. */
static void hear_signal(int signals, struct mcp_client *client)
{
    struct signalfd_siginfo info;
    if (read(signals, &info, sizeof info) != sizeof info)
        return;
    client->rpc->has_ended = true;
    if (info.ssi_signo == SIGTERM)
        return;
    raise((int)info.ssi_signo);
    error_coded(client->runner->err, ERROR_CANCELLED, "the server was told to stop");
    client->runner->has_failed = true;
}

static void serve_once(int signals, struct mcp_client *client)
{
    struct call_runner *runner = client->runner;
    int wait_ms = calls_send_progress(&runner->queue);
    if (client->rpc->has_ended && !runner->is_closing)
        return;
    struct pollfd entries[] = {{signals, POLLIN},
                               {runner->supervisor.socket, POLLIN},
                               {runner->is_closing ? -1 : client->rpc->in, POLLIN},
                               {gathered_call_wants(&runner->call), POLLIN}};
    if (poll(entries, COUNT_OF(entries), wait_ms) < 0 && errno != EINTR) {
        error_errno(runner->err, "cannot wait for the client");
        runner->has_failed = true;
    }
    if (entries[0].revents) {
        hear_signal(signals, client);
        return;
    }
    if (entries[3].revents)
        runner_hear_call(runner);
    if (entries[1].revents)
        runner_hear_cell(runner);
    if (entries[2].revents && !runner->has_failed)
        rpc_read(client->rpc, methods_serve, client);
}

static void serve(int signals, struct mcp_client *client)
{
    struct call_runner *runner = client->runner;
    while (!client->rpc->has_ended && !runner->has_failed) {
        runner_advance(runner);
        serve_once(signals, client);
    }
    runner_close(runner);
    while (runner->supervisor.socket >= 0 && !runner->has_failed)
        serve_once(signals, client);
}

/* They stay pending, and take effect once `usual` is restored. One that is ignored stays so. */
static int defer_stop_signals(sigset_t *usual)
{
    static const int numbers[] = {SIGTERM, SIGHUP, SIGINT};
    sigset_t deferred;
    sigemptyset(&deferred);
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&deferred, numbers[i]);
    }
    sigprocmask(SIG_BLOCK, &deferred, usual);
    return signalfd(-1, &deferred, SFD_CLOEXEC);
}

int mcp_serve(int in, int out, const struct mcp_settings *given, struct error *err)
{
    struct rpc rpc = {in, out};
    struct call_runner runner = {.settings = *given,
                                 .queue = {.rpc = &rpc, .notes = json_array()},
                                 .supervisor.socket = -1,
                                 .call = GATHERED_CALL_NONE,
                                 .err = err};
    struct mcp_settings *settings = &runner.settings;
    settings->private_pin = TEMP_DIR_NONE;
    settings->protocol[0] = in;
    settings->protocol[1] = out;
    AUTO_FD int signals = defer_stop_signals(&settings->signal_mask);
    if (signals < 0)
        error_errno(err, "cannot watch for signals");
    runner.has_failed = signals < 0 || supervisor_check(settings, &runner.uses_bash, err) < 0;
    serve(signals, &(struct mcp_client){.rpc = &rpc, .runner = &runner});
    int result = runner_finish(&runner);
    buffer_free(&rpc.line);
    /* A client may send SIGTERM while we are ending anyway. It stays blocked. */
    sigaddset(&settings->signal_mask, SIGTERM);
    sigprocmask(SIG_SETMASK, &settings->signal_mask, NULL);
    return result;
}
