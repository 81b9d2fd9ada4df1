#include "tests/unit/support/audit.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "audit/format/record.h"
#include "audit/verify/verify.h"
#include "base/fs/path.h"

struct arena arena;
const char *state_dir;
struct error err;

int make_state_dir(void **state)
{
    (void)state;
    /* The name holds what a URI would misread. */
    state_dir = mkdtemp(arena_strdup(&arena, "/tmp/audit %41?#-XXXXXX"));
    return state_dir ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int remove_state_dir(void **state)
{
    (void)state;
    int result = nftw(state_dir, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    arena_free(&arena);
    return result;
}

const char *in_state(const char *name)
{
    return path_join(&arena, state_dir, name);
}

json_t *transitions(const char *task, const char *states)
{
    char digest[SHA256_HEX_SIZE];
    sha256_hex(SNAPSHOT, strlen(SNAPSHOT), digest);
    json_t *records = json_array();
    char *rest = arena_strdup(&arena, states);
    for (const char *state; (state = strsep(&rest, " "));) {
        json_t *record = json_pack("{ssssssssss}", "type", "transition", "state", state, "task",
                                   task, "tenant", "default", "time", "2030-01-02T03:04:05Z");
        if (state_from_name(state) == STATE_CREATED)
            json_object_set_new(record, "policy", json_pack("{ss}", "sha256", digest));
        if (state_from_name(state) == STATE_DESTROYED)
            json_object_set_new(record, "cleanup",
                                json_pack("{sisisbsbsbs[]}", "processes_remaining", 0,
                                          "mounts_remaining", 0, "network_lease_revoked", 1,
                                          "credential_lease_revoked", 1, "workspace_removed", 1,
                                          "checks"));
        json_array_append_new(records, record);
    }
    return records;
}

int commit_to(struct audit_log *log, json_t *owned)
{
    AUTO_JSON *records = owned;
    struct audit_position position;
    int result = audit_log_commit(log, &(struct audit_commit){records, SNAPSHOT}, &position, &err);
    buffer_free(&position.checkpoint);
    return result;
}

int commit_alone(json_t *owned)
{
    AUTO_JSON *records = owned;
    struct audit_log *log = NULL;
    int result =
        audit_log_open(state_dir, &log, &err) < 0 ? -1 : commit_to(log, json_incref(records));
    audit_log_close(log);
    return result;
}

int record_task(const char *task)
{
    struct audit_log *log = NULL;
    bool done = audit_log_open(state_dir, &log, &err) == 0 &&
                commit_to(log, transitions(task, STARTED)) == 0 &&
                commit_to(log, transitions(task, ENDED)) == 0;
    audit_log_close(log);
    return done ? 0 : -1;
}

uint64_t verified_records(void)
{
    AUTO_VERDICT struct verdict verdict = {0};
    assert_int_equal(audit_verify(&(struct verify_request){.state_dir = state_dir}, &verdict, &err),
                     0);
    assert_string_equal(verdict.problem.message, "");
    return verdict.records;
}

void assert_exits_cleanly(pid_t child)
{
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

off_t size_of(const char *name)
{
    struct stat status;
    assert_int_equal(stat(in_state(name), &status), 0);
    return status.st_size;
}
