#include "tests/fuzz/sample_log.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "audit/maintain/archive.h"
#include "audit/maintain/rotate.h"
#include "audit/receipt/make.h"
#include "audit/tenant/export.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"

#define SNAPSHOT "{}"
#define TIME "2030-01-02T03:04:05.000Z"

/* The linker puts these two in place of the clock and of chance, so a kept corpus stays signed. */
void __wrap_clock_timestamp(char *out);
void __wrap_randombytes_buf(void *out, size_t size);

void __wrap_clock_timestamp(char *out)
{
    memcpy(out, TIME, sizeof TIME);
}

void __wrap_randombytes_buf(void *out, size_t size)
{
    static int calls;
    memset(out, ++calls, size);
}

static void add_task(struct audit_log *log, const char *task, enum task_state last)
{
    static const enum task_state states[] = {STATE_CREATED, STATE_PREPARING, STATE_FAILED,
                                             STATE_DESTROYING, STATE_DESTROYED};
    char digest[SHA256_HEX_SIZE];
    sha256_hex(SNAPSHOT, strlen(SNAPSHOT), digest);
    AUTO_JSON *records = json_array();
    for (size_t i = 0; i == 0 || states[i - 1] != last; i++) {
        json_t *record =
            json_pack("{ssssssssss}", "type", "transition", "state", state_name(states[i]), "task",
                      task, "tenant", "a", "time", TIME);
        if (states[i] == STATE_CREATED)
            json_object_set_new(record, "policy", json_pack("{ss}", "sha256", digest));
        if (states[i] == STATE_DESTROYING)
            json_object_set_new(
                record, "artifacts",
                json_pack("[{sssssi}]", "path", "out", "sha256", digest, "size", 2));
        if (states[i] == STATE_DESTROYED)
            json_object_set_new(record, "cleanup",
                                json_pack("{sisisbsbsbs[{ss}]}", "processes_remaining", 0,
                                          "mounts_remaining", 0, "network_lease_revoked", 1,
                                          "credential_lease_revoked", 1, "workspace_removed", 1,
                                          "checks", "found", "gone"));
        json_array_append_new(records, record);
    }
    struct audit_position position = {0};
    struct error err;
    REQUIRE(audit_log_commit(log, &(struct audit_commit){records, SNAPSHOT}, &position, &err) == 0);
    buffer_free(&position.checkpoint);
}

static int keep_line(void *lines, uint64_t seq, const char *line, size_t length, struct error *err)
{
    (void)seq, (void)err;
    buffer_append(lines, line, length);
    buffer_putc(lines, '\n');
    return 0;
}

static void read_back(const char *state_dir, struct sample_log *out)
{
    struct store store = {0};
    struct error err;
    uint64_t size;
    REQUIRE(store_open_for_reading(&store, state_dir, &err) == 0);
    REQUIRE(store_each_line(&store, keep_line, &out->lines, &err) == 0);
    REQUIRE(store_newest_checkpoint(&store, &size, &out->checkpoint, &err) >= 0);
    for (size_t i = 0; i < COUNT_OF(out->receipts); i++) {
        AUTO_RECEIPT_VERDICT struct receipt_verdict verdict = {0};
        const struct receipt_request request = {"a", "done", .wants_envelope = i};
        REQUIRE(receipt_make(&store, &request, &out->receipts[i], &verdict, &err) == 0);
    }
    store_close(&store);
}

static void move_to_archive(struct audit_log *log, const char *path, struct buffer *out)
{
    const struct archive_request request = {scratch_dir(), path, INT64_MAX};
    struct error err;
    REQUIRE(audit_archive(log, &request, &(struct archived){0}, &err) == 0);
    REQUIRE(file_read(AT_FDCWD, path, 1 << 20, out, &err) == 0);
}

static int keep_piece(void *file, const char *bytes, size_t length, struct error *err)
{
    (void)err;
    buffer_append(file, bytes, length);
    return 0;
}

static void export_tenant(const char *archive, struct buffer *out)
{
    AUTO_VERDICT struct verdict verdict = {0};
    struct tenant_export_request request = {scratch_dir(), "a", .write = keep_piece,
                                            .context = out};
    request.archives = (string_list){.items = &archive, .count = 1};
    REQUIRE(tenant_export(&request, &verdict, &(struct error){0}) == 0);
}

void sample_log_make(struct sample_log *out)
{
    AUTO_ARENA struct arena arena = {0};
    const char *state_dir = scratch_dir();
    struct audit_log *log;
    struct error err;
    REQUIRE(signing_key_create(path_join(&arena, state_dir, "first.key"), "example.org/log",
                               &out->first_key, &err) == 0);
    REQUIRE(audit_log_create(state_dir, out->first_key, &err) == 1);
    REQUIRE(audit_log_open(state_dir, &log, &err) == 0);
    add_task(log, "done", STATE_DESTROYED);
    REQUIRE(audit_rotate(log, &(struct rotated){0}, &err) == 0);
    add_task(log, "open", STATE_CREATED);
    read_back(state_dir, out);
    move_to_archive(log, path_join(&arena, state_dir, "1.jsonl"), &out->archives);
    out->second_archive = out->archives.length;
    add_task(log, "late", STATE_CREATED);
    move_to_archive(log, path_join(&arena, state_dir, "2.jsonl"), &out->archives);
    audit_log_close(log);
    export_tenant(path_join(&arena, state_dir, "2.jsonl"), &out->tenant_export);
}
