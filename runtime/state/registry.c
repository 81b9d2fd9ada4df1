#include "runtime/state/registry.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>

#include "backends/backend.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "runtime/request/request.h"
#include "runtime/state/state_dir.h"

int registry_open(const char *state_dir, struct error *err)
{
    return state_dir_open_dir(state_dir, "tasks", err);
}

const char *registry_name(struct arena *arena, const char *tenant, const char *task)
{
    return arena_printf(arena, "%s:%s", tenant, task);
}

bool registry_split_name(struct arena *arena, const char *name, const char **tenant,
                         const char **task)
{
    const char *colon = strchr(name, ':');
    struct error invalid;
    if (!colon || request_check_task_id(colon + 1, &invalid) < 0)
        return false;
    *tenant = arena_strndup(arena, name, (size_t)(colon - name));
    *task = colon + 1;
    return request_check_task_id(*tenant, &invalid) == 0;
}

int registry_names(struct arena *arena, int dir, string_list *out, struct error *err)
{
    string_list names;
    if (dir_list(arena, dir, ".", &names) < 0)
        return error_errno(err, "cannot list the ledgers in the state folder");
    LIST_EACH (name, names) {
        const char *tenant;
        const char *task;
        if (registry_split_name(arena, *name, &tenant, &task))
            LIST_PUSH(arena, *out, *name);
    }
    return 0;
}

static json_t *describe(const struct ledger *ledger)
{
    const json_t *created = json_object_get(ledger->header, "created");
    pid_t owner = ledger_supervisor(ledger);
    enum task_state state = ledger->state == STATE_NONE ? STATE_CREATED : ledger->state;
    if (owner < 0 && backend_check_orphaned(ledger, &(struct error){0}) == 0)
        state = ledger->quarantined ? STATE_QUARANTINED : STATE_CRASHED;
    return json_pack("{s:s?, s:s?, s:s, s:s?, s:s?, s:O?, s:s?, s:o}", "task_id",
                     json_get_string(created, "task"), "tenant", json_get_string(created, "tenant"),
                     "state", state_name(state), "backend", json_get_string(created, "backend"),
                     "policy", json_get_string(json_object_get(created, "policy"), "name"),
                     "command", json_object_get(created, "command"), "started",
                     json_get_string(created, "time"), "supervisor",
                     owner > 0 ? json_integer(owner) : json_null());
}

int registry_list(const char *state_dir, json_t **out, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int dir = registry_open(state_dir, err);
    string_list names = {0};
    if (dir < 0 || registry_names(&arena, dir, &names, err) < 0)
        return -1;
    *out = json_array();
    LIST_EACH (name, names) {
        AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
        if (ledger_open(dir, *name, &ledger, err) < 0 || ledger_read(&ledger, err) < 0) {
            if (err->errnum != ENOENT)
                return -1;
        } else if (json_object_get(ledger.header, "created")) {
            json_array_append_new(*out, describe(&ledger));
        }
    }
    return 0;
}

int registry_cancel(const char *state_dir, const char *tenant, const char *task, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int dir = registry_open(state_dir, err);
    AUTO_LEDGER struct ledger ledger = LEDGER_NONE;
    if (dir < 0)
        return -1;
    if (ledger_open(dir, registry_name(&arena, tenant, task), &ledger, err) < 0)
        return err->errnum == ENOENT ? 0 : -1;
    pid_t owner = ledger_supervisor(&ledger);
    if (owner == 0)
        return error_set(err, "the supervisor of %s is in another pid namespace", task);
    AUTO_FD int supervisor = owner < 0 ? -1 : pidfd_open(owner, 0);
    /* Still holding the lock, the pid is the process that we opened. */
    if (owner < 0 || ledger_supervisor(&ledger) != owner)
        return 0;
    if (supervisor < 0 || pidfd_send_signal(supervisor, SIGTERM, NULL, 0) < 0)
        return error_errno(err, "cannot signal the supervisor of %s", task);
    pidfd_send_signal(supervisor, SIGCONT, NULL, 0);
    ledger_claim(&ledger, true);
    return 1;
}
