#include "runtime/egress/egress.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/version.h"
#include "base/ipc/fd_passing.h"
#include "base/text.h"
#include "compiler/policy/agent.h"
#include "runtime/egress/placeholder.h"
#include "runtime/egress/proxy_protocol.h"
#include "runtime/egress/secret.h"

enum {
    READY_TIMEOUT_MS = 60000,
    REFUSALS_TIMEOUT_MS = 10000,
    RESOLVER_FILES_INTERVAL_MS = 1000,
    MAX_ANSWER_SIZE = 16 * 1024 * 1024,
    READ_SIZE = 64 * 1024
};

static const char *const proxy_variables[] = {
    "SSL_CERT_FILE", "SSL_CERT_DIR", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY",
    "http_proxy",    "ALL_PROXY",    "all_proxy",   "NO_PROXY",    "no_proxy",
};

static const struct {
    const char *path;
    enum proxy_command_kind command;
} resolver_files[RESOLVER_FILES] = {{HOSTS_FILE, PROXY_READ_HOSTS},
                                    {NAME_SERVERS_FILE, PROXY_READ_NAME_SERVERS}};

static int start_proxy(struct egress *egress, const struct journal *journal,
                       struct sandbox_spec *spec, struct error *err)
{
    struct arena *arena = spec->plan->arena;
    const char *program = spawn_find_helper(arena, PROXY_PROGRAM, err);
    int evidence = egress->evidence = program ? leases_open_evidence(journal, err) : -1;
    AUTO_FD int control = -1;
    AUTO_FD int egress_listeners = -1;
    if (evidence < 0)
        return -1;
    if (fd_socket_pair(SOCK_STREAM, &egress->control, &control) < 0 ||
        fd_socket_pair(SOCK_SEQPACKET, &spec->egress_listeners, &egress_listeners) < 0)
        return error_errno(err, "cannot make the channel to the egress proxy");
    struct spawn spawn = {
        .argv = {&program, 1},
        .fds = {-1, -1,
                -1, [PROXY_CONTROL_FD] = control, [PROXY_EGRESS_LISTENERS_FD] = egress_listeners,
                [PROXY_EVIDENCE_FD] = evidence, [PROXY_TAPE_FD] = egress->tape.file},
        .fd_count = (egress->tape.placeholders ? PROXY_TAPE_FD : PROXY_EVIDENCE_FD) + 1,
    };
    for (size_t i = 0; i < COUNT_OF(proxy_variables); i++) {
        const char *value = getenv(proxy_variables[i]);
        if (value)
            LIST_PUSH(arena, spawn.variables,
                      arena_printf(arena, "%s=%s", proxy_variables[i], value));
    }
    /*
     * It gets no configuration until it is in the ledger, and exits when the control socket closes.
     */
    pid_t proxy = spawn_start(&spawn, true, err);
    if (proxy < 0)
        return -1;
    egress->proxy = proxy;
    return leases_add_proxy(journal, proxy, err);
}

static const char *choose_placeholder(struct arena *arena, const struct egress *egress,
                                      const struct journal *journal,
                                      const struct credential *credential, struct error *err)
{
    json_t *recorded = egress->tape.placeholders;
    const char *placeholder = json_get_string(recorded, credential->name);
    if (placeholder)
        return placeholder;
    placeholder = credential->has_stable_placeholder
                      ? placeholder_stable(arena, journal, credential->name,
                                           egress->project ? egress->project : "", err)
                      : placeholder_random(arena);
    if (recorded && placeholder)
        json_object_set_new(recorded, credential->name, json_string(placeholder));
    return placeholder;
}

static void give_placeholder(struct sandbox_spec *spec, const struct credential *credential,
                             const char *placeholder)
{
    struct arena *arena = spec->plan->arena;
    char *variable = arena_printf(arena, "SEALCELL_CREDENTIAL_%s", credential->name);
    for (char *letter = variable; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    LIST_PUSH(arena, spec->variables, {variable, placeholder});
    if (text_equal(credential->source.kind, "env"))
        LIST_PUSH(arena, spec->variables, {credential->source.words.items[0], placeholder});
    if (!spec->plan->policy->agent)
        return;
    LIST_EACH (key, spec->plan->policy->agent->keys)
        if (text_equal(key->credential, credential->name))
            LIST_EACH (name, key->variables)
                LIST_PUSH(arena, spec->variables, {*name, placeholder});
}

/* A ceiling's own ceilings bind the task too. */
static void add_ceilings(json_t *list, const struct policy *policy)
{
    LIST_EACH (ceiling, policy->within) {
        if (!ceiling->policy)
            continue;
        AUTO_JSON *snapshot = json_loads(ceiling->policy->snapshot, 0, NULL);
        json_array_append(list, json_object_get(snapshot, "network"));
        add_ceilings(list, ceiling->policy);
    }
}

/* The snapshot lists the credentials in the policy's order. */
static json_t *make_configuration(const struct egress *egress, struct sandbox_spec *spec,
                                  const struct secret *secrets, const char **placeholders)
{
    const struct plan *plan = spec->plan;
    AUTO_JSON *snapshot = json_loads(plan->policy->snapshot, 0, NULL);
    json_t *credentials = json_array();
    json_array_extend(credentials, json_object_get(snapshot, "credentials"));
    for (size_t i = 0; i < plan->policy->credentials.count; i++)
        json_object_update_new(json_array_get(credentials, i),
                               json_pack("{s:s, s:I}", "placeholder", placeholders[i],
                                         "secret_length", (json_int_t)secrets[i].length));
    json_t *names = json_object();
    LIST_EACH (named, plan->network.names)
        json_object_set_new(names, named->name,
                            json_string(inet_ntoa((struct in_addr){htonl(named->address)})));
    json_t *ceilings = json_array();
    add_ceilings(ceilings, plan->policy);
    const struct egress_tape *tape = &egress->tape;
    json_t *tape_settings = tape->placeholders
                                ? json_pack("{s:b, s:I}", "replays", tape->replays, "most_bytes",
                                            (json_int_t)tape->max_bytes)
                                : NULL;
    return json_pack("{s:O, s:o, s:o, s:o, s:o*, s:b}", "network",
                     json_object_get(snapshot, "network"), "ceilings", ceilings, "credentials",
                     credentials, "names", names, "tape", tape_settings, "learns",
                     spec->trace && spec->trace->is_learning);
}

/* Everything that leaves the task is searched for each secret that the proxy has ever held. */
static int tell_scans(const struct egress *egress, const struct secret *secret, struct error *err)
{
    struct secret_scan *spelled[] = {egress->log_secrets, egress->tape.secrets};
    for (size_t i = 0; i < COUNT_OF(spelled); i++)
        if (spelled[i] &&
            secret_scan_add_spellings(spelled[i], secret->bytes, secret->length, err) < 0)
            return -1;
    return egress->secret_scan
               ? secret_scan_add(egress->secret_scan, secret->bytes, secret->length, err)
               : 0;
}

static int obtain_secret(struct egress *egress, const struct journal *journal,
                         const struct plan *plan, const struct credential *credential,
                         int interrupt, struct secret *out, struct error *err)
{
    if (egress->tape.replays)
        return secret_make_up(out, err);
    struct refresh *refresh = &egress->refreshes[egress->refresh_count++];
    refresh_init(refresh, plan, journal, credential);
    if (secret_fetch(journal, credential, interrupt, out, err) < 0)
        return -1;
    refresh_start(refresh, out);
    return tell_scans(egress, out, err);
}

static int obtain_placeholder(const struct egress *egress, const struct journal *journal,
                              struct sandbox_spec *spec, const struct credential *credential,
                              const char **out, struct error *err)
{
    *out = choose_placeholder(spec->plan->arena, egress, journal, credential, err);
    if (!*out)
        return -1;
    give_placeholder(spec, credential, *out);
    return egress->secret_scan ? secret_scan_add(egress->secret_scan, *out, strlen(*out), err) : 0;
}

/* If the proxy has given up, its answer says why, so a failure to send is not reported. */
static int configure(struct egress *egress, const struct journal *journal, int interrupt,
                     struct sandbox_spec *spec, struct error *err)
{
    const struct plan *plan = spec->plan;
    size_t count = plan->policy->credentials.count;
    struct secret *secrets = arena_alloc(plan->arena, count * sizeof *secrets);
    const char **placeholders = arena_alloc(plan->arena, count * sizeof *placeholders);
    egress->refreshes = arena_alloc(plan->arena, count * sizeof *egress->refreshes);
    int result = 0;
    for (size_t i = 0; i < count && result == 0; i++) {
        const struct credential *credential = &plan->policy->credentials.items[i];
        if (obtain_placeholder(egress, journal, spec, credential, &placeholders[i], err) < 0 ||
            obtain_secret(egress, journal, plan, credential, interrupt, &secrets[i], err) < 0)
            result = -1;
    }
    if (result == 0) {
        AUTO_JSON *configuration = make_configuration(egress, spec, secrets, placeholders);
        AUTO_FREE char *line = json_dumps(configuration, JSON_COMPACT);
        bool sent = line && fd_write_all(egress->control, line, strlen(line)) == 0 &&
                    fd_write_all(egress->control, "\n", 1) == 0;
        for (size_t i = 0; i < count && sent; i++)
            sent = fd_write_all(egress->control, secrets[i].bytes, secrets[i].length) == 0;
    }
    for (size_t i = 0; i < count; i++)
        secret_free(&secrets[i]);
    return result;
}

static json_t *read_answer(const struct egress *egress, uint64_t timeout_ms)
{
    AUTO_BUFFER struct buffer line = {0};
    uint64_t deadline = clock_now_ms() + timeout_ms;
    while (line.length == 0 || line.data[line.length - 1] != '\n') {
        if (line.length > MAX_ANSWER_SIZE || fd_wait(egress->control, POLLIN, deadline) <= 0)
            return NULL;
        ssize_t got = read(egress->control, buffer_reserve(&line, READ_SIZE), READ_SIZE);
        if (got <= 0)
            return NULL;
        buffer_set_length(&line, line.length + (size_t)got);
    }
    return json_loadb(line.data, line.length, JSON_ALLOW_NUL, NULL);
}

static int add_trust_file(struct sandbox_spec *spec, const char *name, const json_t *encoded)
{
    AUTO_BUFFER struct buffer bytes = {0};
    if (!json_bytes_decode(encoded, &bytes))
        return -1;
    struct arena *arena = spec->plan->arena;
    LIST_PUSH(arena, spec->files,
              {name, arena_strndup(arena, buffer_text(&bytes), bytes.length), bytes.length});
    return 0;
}

static int await_ready(const struct egress *egress, struct sandbox_spec *spec, struct error *err)
{
    AUTO_JSON *answer = read_answer(egress, READY_TIMEOUT_MS);
    const char *complaint = json_get_string(json_object_get(answer, "error"), "message");
    const char *program = answer ? NULL : spawn_find_helper(spec->plan->arena, PROXY_PROGRAM, err);
    if (program && spawn_check_libraries(program, err) < 0)
        return -1;
    if (!json_is_true(json_object_get(answer, "ready")))
        return error_coded(err, ERROR_PROXY_FAILED, "the egress proxy did not start: %s",
                           complaint ? complaint : "it gave no answer");
    if (spec->plan->network.has_trust_store &&
        (add_trust_file(spec, PEM_BUNDLE, json_object_get(answer, "pem_bundle")) < 0 ||
         add_trust_file(spec, JAVA_STORE, json_object_get(answer, "java_store")) < 0))
        return error_coded(err, ERROR_PROXY_FAILED, "the egress proxy gave no trust store");
    return 0;
}

int egress_start(struct egress *egress, const struct journal *journal, int interrupt,
                 struct sandbox_spec *spec, struct error *err)
{
    if (!spec->plan->network.is_on)
        return 0;
    egress->plan = egress->tape.replays ? NULL : spec->plan;
    for (size_t i = 0; i < RESOLVER_FILES; i++)
        stat(resolver_files[i].path, &egress->resolver_files[i]);
    if (start_proxy(egress, journal, spec, err) < 0 ||
        configure(egress, journal, interrupt, spec, err) < 0)
        return -1;
    return await_ready(egress, spec, err);
}

/*
 * A proxy that has stopped reading would act on a stale secret, or record the wrong command. So the
 * socket is then shut down, which the supervisor takes for the proxy's death.
 */
static int send_command(const struct egress *egress, struct proxy_command command, char *bytes)
{
    struct iovec parts[] = {{&command, sizeof command}, {bytes, command.length}};
    const struct msghdr message = {.msg_iov = parts, .msg_iovlen = COUNT_OF(parts)};
    if (egress->control < 0)
        return -1;
    if (sendmsg(egress->control, &message, MSG_NOSIGNAL | MSG_DONTWAIT) ==
        (ssize_t)(sizeof command + command.length))
        return 0;
    shutdown(egress->control, SHUT_RDWR);
    return -1;
}

json_t *egress_list_refusals(const struct egress *egress)
{
    if (send_command(egress, (struct proxy_command){.kind = PROXY_LIST_REFUSALS}, NULL) < 0)
        return NULL;
    return read_answer(egress, REFUSALS_TIMEOUT_MS);
}

void egress_begin_exec(const struct egress *egress, uint64_t number)
{
    send_command(egress, (struct proxy_command){.kind = PROXY_BEGIN_EXEC, .number = number}, NULL);
}

void egress_end_exec(const struct egress *egress)
{
    send_command(egress, (struct proxy_command){.kind = PROXY_END_EXEC}, NULL);
}

/* `failure` is NULL if it succeeded. */
static void record_refresh(struct egress *egress, const char *credential,
                           const struct error *failure)
{
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    AUTO_JSON *entry =
        json_pack("{s:s, s:s, s:s, s:o*}", "kind", "refresh", "time", now, "credential", credential,
                  "error", failure ? json_message(failure->message) : NULL);
    AUTO_BUFFER struct buffer line = {0};
    json_append_canonical(&line, entry);
    buffer_putc(&line, '\n');
    egress->lost_evidence |= fd_write_all(egress->evidence, line.data, line.length) < 0;
}

static int hand_over(const struct egress *egress, size_t index, const struct secret *secret,
                     struct error *err)
{
    const struct proxy_command command = {PROXY_REPLACE_SECRET, (uint32_t)secret->length, index};
    if (tell_scans(egress, secret, err) < 0)
        return -1;
    return send_command(egress, command, secret->bytes) < 0
               ? error_set(err, "the egress proxy did not take the new secret")
               : 0;
}

/* A task that could replace the file would choose where its allowed names lead. */
static int send_resolver_file(const struct egress *egress, size_t index)
{
    AUTO_ARENA struct arena arena = {0};
    struct plan plan = *egress->plan;
    plan.arena = &arena;
    if (plan_could_replace(&plan, resolver_files[index].path))
        return 0;
    const struct proxy_command command = {.kind = resolver_files[index].command};
    AUTO_FD int file = open(resolver_files[index].path, O_RDONLY | O_CLOEXEC);
    return file < 0 ? -1
                    : send_with_fds(egress->control, &command, sizeof command, (int[]){file, -1},
                                    MSG_DONTWAIT);
}

/* A laptop's name servers change with its network, and the proxy can open no file to see that. */
static uint64_t refresh_resolver(struct egress *egress)
{
    if (!egress->plan || egress->control < 0)
        return NO_DEADLINE;
    if (clock_now_ms() < egress->resolver_files_due)
        return egress->resolver_files_due;
    for (size_t i = 0; i < RESOLVER_FILES; i++) {
        struct stat now;
        if (stat(resolver_files[i].path, &now) == 0 && S_ISREG(now.st_mode) &&
            !is_same_file_version(&now, &egress->resolver_files[i]) &&
            send_resolver_file(egress, i) == 0)
            egress->resolver_files[i] = now;
    }
    return egress->resolver_files_due = clock_now_ms() + RESOLVER_FILES_INTERVAL_MS;
}

uint64_t egress_refresh(struct egress *egress)
{
    uint64_t next = refresh_resolver(egress);
    for (size_t i = 0; i < egress->refresh_count && egress->control >= 0; i++) {
        struct refresh *refresh = &egress->refreshes[i];
        struct secret secret = {0};
        struct error err;
        int result = refresh_move(refresh, &secret, &err);
        if (result > 0 && hand_over(egress, i, &secret, &err) < 0)
            result = -1;
        if (result != 0)
            record_refresh(egress, refresh->credential->name, result < 0 ? &err : NULL);
        secret_free(&secret);
        uint64_t its_next = refresh_next_move(refresh);
        next = MIN(next, its_next);
    }
    return next;
}

void egress_revoke(struct egress *egress, const struct journal *journal)
{
    fd_close(&egress->control);
    if (egress->proxy == 0)
        return;
    leases_end_proxy(journal);
    int status = -1;
    waitpid(egress->proxy, &status, WNOHANG);
    egress->ended_badly = status != 0;
    egress->proxy = 0;
}

void egress_finish(struct egress *egress)
{
    for (size_t i = 0; i < egress->refresh_count; i++)
        refresh_finish(&egress->refreshes[i]);
    fd_close(&egress->evidence);
}
