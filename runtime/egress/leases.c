#include "runtime/egress/leases.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/backend.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"

enum {
    PROXY_EXIT_TIMEOUT_MS = 2000,
    PROXY_KILL_TIMEOUT_MS = 10000,
    SAVER_KILL_TIMEOUT_MS = 60000, /* it may be the one to free a large tmpfs */
};

/* A spare's ledger is renamed when a task claims it, but its folder is not. */
static const char *dir_of(struct arena *arena, const struct journal *journal)
{
    const json_t *header = journal->ledger->header;
    const json_t *spare = json_object_get(header, "spare");
    const char *sandbox =
        json_get_string(spare ? spare : json_object_get(header, "created"), "sandbox");
    return arena_printf(arena, "%s/leases/%s", journal->state_dir,
                        sandbox ? sandbox : journal->ledger->name);
}

static const char *evidence_file(struct arena *arena, const struct journal *journal)
{
    return path_join(arena, dir_of(arena, journal), "evidence");
}

static const char *lease_file(struct arena *arena, const struct journal *journal, const char *lease)
{
    return arena_printf(arena, "%s/%s.lease", dir_of(arena, journal), lease);
}

/* `name` may be NULL, for any. */
static const json_t *find_lease(const struct journal *journal, const char *kind, const char *name)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (journal->ledger->resources, index, entry)
        if (text_equal(json_get_string(entry, "lease"), kind) &&
            (!name || text_equal(json_get_string(entry, "name"), name)))
            return entry;
    return NULL;
}

static int create_private_file(const char *path, struct error *err)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd >= 0)
        return fd;
    error_errno(err, "cannot create %s", path);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

int leases_open_evidence(const struct journal *journal, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    path_make_dirs(AT_FDCWD, dir_of(&arena, journal), 0700);
    return create_private_file(evidence_file(&arena, journal), err);
}

int leases_open_evidence_to_read(const struct journal *journal)
{
    AUTO_ARENA struct arena arena = {0};
    return open(evidence_file(&arena, journal), O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
}

bool leases_have_proxy(const struct journal *journal)
{
    return find_lease(journal, "proxy", NULL);
}

int leases_add_proxy(const struct journal *journal, pid_t proxy, struct error *err)
{
    json_t *lease = backend_name_helper(proxy, err);
    if (!lease)
        return error_context(err, "the egress proxy");
    json_object_update_new(lease, json_pack("{s:s, s:o}", "lease", "proxy", "name",
                                            json_sprintf("the egress proxy, process %d", proxy)));
    return ledger_add(journal->ledger, lease, err);
}

int leases_add_credential(const struct journal *journal, const struct credential *credential,
                          const char *lease, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int file = create_private_file(lease_file(&arena, journal, lease), err);
    if (file < 0)
        return -1;
    json_t *revoke = json_array();
    LIST_EACH (word, credential->revoke)
        json_array_append_new(revoke, json_text(*word));
    return ledger_add(journal->ledger,
                      json_pack("{s:s, s:s, s:o, s:o}", "lease", "credential", "name", lease,
                                "revoke", revoke, "folder", json_text(path_from_here(&arena, ""))),
                      err);
}

static int mark_revoked(const struct journal *journal, const char *lease, const char *method,
                        struct error *err)
{
    return ledger_add(
        journal->ledger,
        json_pack("{s:s, s:s, s:s}", "lease", "revoked", "name", lease, "method", method), err);
}

void leases_note_unissued(const struct journal *journal, const char *lease)
{
    AUTO_ARENA struct arena arena = {0};
    struct stat status;
    struct error ignored;
    if (stat(lease_file(&arena, journal, lease), &status) == 0 && status.st_size == 0)
        mark_revoked(journal, lease, "its source failed, so none was issued", &ignored);
}

struct spawn leases_command(struct arena *arena, const struct journal *journal, const char *lease,
                            string_list argv)
{
    struct spawn spawn = {.argv = argv, .inherits_environment = true};
    LIST_PUSH(arena, spawn.variables, arena_printf(arena, "SEALCELL_TASK=%s", journal->task));
    LIST_PUSH(arena, spawn.variables,
              arena_printf(arena, "SEALCELL_CREDENTIAL=%.*s", (int)strcspn(lease, "."), lease));
    LIST_PUSH(arena, spawn.variables,
              arena_printf(arena, "SEALCELL_LEASE_FILE=%s", lease_file(arena, journal, lease)));
    return spawn;
}

int leases_add_saver(const struct journal *journal, pid_t saver, const char *workspace,
                     struct error *err)
{
    json_t *lease = backend_name_helper(saver, err);
    if (!lease)
        return error_context(err, "the workspace's saver");
    json_object_update_new(lease,
                           json_pack("{s:s, s:o, s:s*}", "lease", "saver", "name",
                                     json_sprintf("the workspace's saver, process %d", saver),
                                     "workspace", workspace));
    return ledger_add(journal->ledger, lease, err);
}

static bool is_saver(const json_t *entry)
{
    return text_equal(json_get_string(entry, "lease"), "saver");
}

const char *leases_workspace(const struct journal *journal)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (journal->ledger->resources, index, entry)
        if (is_saver(entry) && json_get_string(entry, "workspace"))
            return json_get_string(entry, "workspace");
    return NULL;
}

void leases_end_savers(const struct journal *journal)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (journal->ledger->resources, index, entry) {
        if (!is_saver(entry) || journal->ledger->keeps_files)
            continue;
        AUTO_FD int pidfd = backend_open_helper(journal->ledger, entry, NULL);
        if (pidfd >= 0 && pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
            fd_wait(pidfd, POLLIN, clock_now_ms() + SAVER_KILL_TIMEOUT_MS);
    }
}

static enum finding verify_helper(const struct journal *journal, const json_t *helper,
                                  enum cleanup_part part, struct cleanup_proof *proof)
{
    const char *method;
    if (!helper)
        return FOUND_GONE;
    AUTO_FD int pidfd = backend_open_helper(journal->ledger, helper, &method);
    enum finding found = pidfd >= 0 ? FOUND_PRESENT : errno == ESRCH ? FOUND_GONE : FOUND_UNKNOWN;
    proof_add(proof, (struct cleanup_check){part, json_get_string(helper, "name"), method, found});
    return found;
}

void leases_end_proxy(const struct journal *journal)
{
    const json_t *proxy = find_lease(journal, "proxy", NULL);
    AUTO_FD int pidfd = proxy ? backend_open_helper(journal->ledger, proxy, NULL) : -1;
    if (pidfd >= 0 && fd_wait(pidfd, POLLIN, clock_now_ms() + PROXY_EXIT_TIMEOUT_MS) <= 0 &&
        pidfd_send_signal(pidfd, SIGKILL, NULL, 0) == 0)
        fd_wait(pidfd, POLLIN, clock_now_ms() + PROXY_KILL_TIMEOUT_MS);
}

static bool awaits_revocation(const struct journal *journal, const json_t *lease)
{
    return text_equal(json_get_string(lease, "lease"), "credential") &&
           json_array_size(json_object_get(lease, "revoke")) > 0 &&
           !find_lease(journal, "revoked", json_get_string(lease, "name"));
}

static const char *decode(struct arena *arena, const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    json_bytes_decode(value, &text);
    return arena_strdup(arena, buffer_text(&text));
}

static int run_revoke_command(const struct journal *journal, const json_t *lease, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *name = json_get_string(lease, "name");
    string_list argv = {0};
    size_t index;
    const json_t *word;
    json_array_foreach (json_object_get(lease, "revoke"), index, word)
        LIST_PUSH(&arena, argv, decode(&arena, word));
    /* Recovery may start anywhere, and a relative name must not find some other program. */
    struct spawn command = leases_command(&arena, journal, name, argv);
    command.dir = decode(&arena, json_object_get(lease, "folder"));
    if (spawn_run(command, CREDENTIAL_COMMAND_TIMEOUT_MS, -1, NULL, err) < 0)
        return error_context(err, "revoking credential %s", name);
    return mark_revoked(journal, name, "its revoke command succeeded", err);
}

/*
 * Refreshes leave up to a thousand leases. So once a credential's failures have taken as long as
 * one command may, its other leases are left to recovery. The newest, which lives longest, is
 * first.
 */
int leases_revoke(const struct journal *journal, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *wasted_ms = json_object(); /* by credential */
    for (size_t i = json_array_size(journal->ledger->resources); i-- > 0;) {
        const json_t *lease = json_array_get(journal->ledger->resources, i);
        if (!awaits_revocation(journal, lease))
            continue;
        const char *name = json_get_string(lease, "name");
        const char *credential = arena_strndup(&arena, name, strcspn(name, "."));
        uint64_t wasted = (uint64_t)json_get_integer(wasted_ms, credential), start = clock_now_ms();
        if (wasted < CREDENTIAL_COMMAND_TIMEOUT_MS && run_revoke_command(journal, lease, err) < 0)
            json_object_set_new(wasted_ms, credential,
                                json_integer((json_int_t)(wasted + clock_now_ms() - start)));
    }
    return json_object_size(wasted_ms) > 0 ? -1 : 0;
}

void leases_verify(const struct journal *journal, struct cleanup_proof *proof)
{
    AUTO_ARENA struct arena arena = {0};
    enum finding proxy_found =
        verify_helper(journal, find_lease(journal, "proxy", NULL), PART_NETWORK, proof);
    size_t index;
    const json_t *lease;
    json_array_foreach (journal->ledger->resources, index, lease) {
        if (is_saver(lease))
            verify_helper(journal, lease, PART_WORKSPACE, proof);
        if (!text_equal(json_get_string(lease, "lease"), "credential"))
            continue;
        const char *name = json_get_string(lease, "name");
        const json_t *revoked = find_lease(journal, "revoked", name);
        struct cleanup_check check = {PART_CREDENTIALS, arena_printf(&arena, "credential %s", name),
                                      "inferred: only the proxy held it", proxy_found};
        if (revoked)
            check.method = json_get_string(revoked, "method");
        if (awaits_revocation(journal, lease)) {
            check.method = "its revoke command has not succeeded";
            check.found = FOUND_PRESENT;
        }
        proof_add(proof, check);
    }
}

int leases_forget_with_ledger(const struct journal *journal, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    if (tree_remove(dir_of(&arena, journal), err) < 0 ||
        journal_file_remove(journal->state_dir, journal->ledger->name, err) < 0)
        return -1;
    return ledger_remove(journal->ledger, err);
}
