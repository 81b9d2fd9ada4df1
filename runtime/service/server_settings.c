#include "runtime/service/server_settings.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "runtime/service/service_log.h"

#define SANDBOX_KEY_FILE "sandbox-tokens.key"

void server_say(const struct server *server, const char *format, ...)
{
    AUTO_BUFFER struct buffer line = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&line, format, args);
    va_end(args);
    server->options->say(buffer_text(&line));
}

json_t *server_describe_config(const struct service_config *config)
{
    return json_pack("{s:s?, s:o, s:O*, s:o*}", "config_sha256",
                     *config->sha256 ? config->sha256 : NULL, "settings", config_describe(config),
                     "stale", json_object_size(config->stale) > 0 ? config->stale : NULL,
                     "settings_error",
                     config->settings_error ? json_message(config->settings_error) : NULL);
}

int server_read_config(const struct server *server, struct service_config *out, struct error *err)
{
    const struct service_options *options = server->options;
    const char *const own_files[] = {options->config, options->socket, options->key};
    string_list given = {0};
    AUTO_ARENA struct arena arena = {0};
    for (size_t i = 0; i < COUNT_OF(own_files); i++)
        if (own_files[i])
            LIST_PUSH(&arena, given, own_files[i]);
    const struct service_config *previous = out == &server->config ? NULL : &server->config;
    return options->config ? config_read(options->config, given, previous, out, err)
                           : config_make_up(&options->sole, given, previous, out, err);
}

int server_open_certificate(const struct server *server, struct ipc_msg *files, struct error *err)
{
    const char *paths[] = {server->options->certificate, server->options->key};
    for (size_t i = 0; i < COUNT_OF(paths) && paths[0]; i++)
        if ((files->fds[i] = open(paths[i], O_RDONLY | O_NONBLOCK | O_CLOEXEC)) < 0)
            return error_errno(err, "cannot read %s", paths[i]);
    return 0;
}

/*
 * A frontend that missed either would serve in the clear, or honour old tokens; so it is stopped.
 */
void server_instruct_frontend(const struct server *server, const struct ipc_msg *certificate)
{
    int control = server->control;
    if ((certificate->fds[0] >= 0 &&
         ipc_msg_send(control, IPC_MSG_CERTIFICATE, NULL, 0, certificate->fds) < 0) ||
        ipc_msg_send_json(control, IPC_MSG_SETTINGS, json_incref(server->config.settings), NULL) <
            0) {
        server_say(server, "cannot send the settings to " FRONTEND_PROGRAM ": %s", strerror(errno));
        shutdown(control, SHUT_WR);
    }
}

/* Two services may share a state folder, so the first key to be stored is the one that counts. */
static int load_sandbox_key(const char *path, unsigned char *key, struct error *err)
{
    const struct publish_options once = {"." SANDBOX_KEY_FILE "-XXXXXXXX", .no_replace = true,
                                         .sync_file = true, .sync_dir = true,
                                         .start_unnamed = true};
    if (access(path, F_OK) < 0) {
        randombytes_buf(key, SANDBOX_KEY_SIZE);
        if (publish_bytes(AT_FDCWD, path, key, SANDBOX_KEY_SIZE, once) < 0 && errno != EEXIST)
            return error_errno(err, "cannot write %s", path);
    }
    AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = file < 0 ? -1 : read(file, key, SANDBOX_KEY_SIZE);
    if (got < 0)
        return error_errno(err, "cannot read %s", path);
    if (got < SANDBOX_KEY_SIZE)
        return error_set(err, "%s is damaged; remove it, and E2B sandboxes get new tokens", path);
    return 0;
}

/* It is wiped, since each worker starts as a copy of this process. */
int server_send_sandbox_key(const struct server *server, struct error *err)
{
    unsigned char key[SANDBOX_KEY_SIZE];
    int result =
        load_sandbox_key(path_join(server->arena, server->state_dir, SANDBOX_KEY_FILE), key, err);
    if (result == 0 &&
        ipc_msg_send(server->control, IPC_MSG_SANDBOX_KEY, key, sizeof key, NULL) < 0)
        result = error_errno(err, "cannot send a key to " FRONTEND_PROGRAM);
    sodium_memzero(key, sizeof key);
    return result < 0 ? error_classify(err, ERROR_STATE_UNAVAILABLE) : 0;
}

/* Returns whether there was anything to say. */
static bool say_what_is_stale(const struct server *server)
{
    const struct service_config *config = &server->config;
    const char *name;
    const json_t *why;
    json_object_foreach (config->stale, name, why)
        server_say(server, "tenant %s %s: %s", name,
                   config_tenant(config, name) ? "keeps its old policies and quotas"
                                               : "is left out",
                   json_string_value(why));
    if (config->settings_error)
        server_say(server, "the service's own settings have a fault: %s", config->settings_error);
    return config->settings_error || json_object_size(config->stale) > 0;
}

static void fail_reload(struct server *server, const struct service_config *rejected,
                        const char *why)
{
    AUTO_JSON *withdrawn = config_withdraw_tokens(&server->config, rejected);
    size_t count = json_array_size(withdrawn);
    service_log_add_event(server->records, "reload_failed",
                          json_pack("{s:o, s:O*}", "message", json_message(why), "withdrawn_tokens",
                                    count > 0 ? withdrawn : NULL));
    ipc_msg_send(server->control, IPC_MSG_REFUSAL, NULL, 0, NULL);
    if (count == 0) {
        server_say(server, "the reload failed, so nothing has changed, not even tokens: %s", why);
        return;
    }
    server_say(server,
               "the old settings stay, except for %zu token%s that the file no longer has: %s",
               count, count == 1 ? "" : "s", why);
    server_instruct_frontend(server, &IPC_MSG_NONE);
}

/* Running tasks keep the policies that they began with, since each worker has a copy. */
void server_reload(struct server *server)
{
    AUTO_IPC_MSG struct ipc_msg certificate = IPC_MSG_NONE;
    struct service_config next;
    struct error err;
    if (server_read_config(server, &next, &err) < 0) {
        fail_reload(server, &next, err.message);
        config_free(&next);
        return;
    }
    config_free(&server->config);
    server->config = next;
    server->next_sweep = 0;
    json_t *fields = server_describe_config(&next);
    bool is_partial = say_what_is_stale(server);
    if (server_open_certificate(server, &certificate, &err) < 0) {
        ipc_msg_free(&certificate);
        json_object_set_new(fields, "certificate_error", json_message(err.message));
        server_say(server, "the old certificate stays: %s", err.message);
        is_partial = true;
    }
    if (is_partial)
        ipc_msg_send(server->control, IPC_MSG_REFUSAL, NULL, 0, NULL);
    service_log_add_event(server->records, "reloaded", fields);
    server_instruct_frontend(server, &certificate);
}
