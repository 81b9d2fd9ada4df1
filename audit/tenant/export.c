#include "audit/tenant/export.h"

#include "audit/format/erasure.h"
#include "audit/format/tenant_export.h"
#include "audit/store/archived.h"
#include "audit/store/tenant_index.h"
#include "audit/tenant/selection.h"
#include "audit/verify/tenant_export.h"
#include "audit/witness/cosigned.h"
#include "base/clock.h"
#include "base/text.h"

enum {
    WRITE_CHUNK = 256 * 1024
};

struct export_job {
    const struct tenant_export_request *request;
    struct selection *selection;
    uint64_t archived_records, omitted;
    uint64_t numbered_from, size; /* of the log, with the export's own record */
    struct buffer checkpoint;
    /* While the file is written: */
    struct store *store;
    struct tenant_reader *reader;
    struct buffer pending;
};

static int overtaken(const char *change, struct error *err)
{
    return error_coded(err, ERROR_AUDIT_UNAVAILABLE, "%s while the export began; try again",
                       change);
}

static int check_not_archived_since(const struct export_job *job, struct store *store,
                                    struct error *err)
{
    uint64_t first_live = 0;
    if (store_first_live(store, &first_live, err) < 0)
        return -1;
    return first_live == job->selection->first_live ? 0 : overtaken("records were archived", err);
}

static int read_archived_part(struct export_job *job, struct error *err)
{
    const struct tenant_export_request *request = job->request;
    AUTO_STORE struct store store = {0};
    if (store_open_for_reading(&store, request->state_dir, err) < 0 ||
        selection_open(job->selection, &store, request->state_dir, request->archives, err) < 0)
        return -1;
    return selection_count_archived(job->selection, &store, &job->archived_records, &job->omitted,
                                    err);
}

static int make_record(void *context, struct log_turn *turn, struct error *err)
{
    struct export_job *job = context;
    char now[TIMESTAMP_SIZE];
    if (check_not_archived_since(job, turn->store, err) < 0 ||
        tenant_index_numbered_from(turn->store, &job->numbered_from, err) < 0)
        return -1;
    clock_timestamp(now);
    job->size = turn->seq + 1;
    turn->record = json_pack(
        "{s:s, s:s, s:s, s:O*, s:I, s:{s:I, s:I, s:I}}", "type", TENANT_EXPORT_TYPE, "time", now,
        "tenant_name", job->request->tenant, "caller", job->request->caller, "numbered_from",
        (json_int_t)job->numbered_from, "archived", "before", (json_int_t)job->selection->archived,
        "records", (json_int_t)job->archived_records, "omitted", (json_int_t)job->omitted);
    return 0;
}

static int commit_record(struct export_job *job, struct error *err)
{
    struct audit_log *log = NULL;
    if (audit_log_open(job->request->state_dir, &log, err) < 0)
        return error_context(err, "a tenant's export adds a record to the log");
    int result = audit_log_change(log, make_record, job, err);
    audit_log_close(log);
    return result;
}

/* A busy log soon drops old checkpoints, so this comes before any wait for witnesses. */
static int read_checkpoint(struct export_job *job, struct error *err)
{
    AUTO_STORE struct store store = {0};
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (store_open_for_reading(&store, job->request->state_dir, err) < 0)
        return -1;
    int found = sql_query(&store.sql, "SELECT note FROM checkpoints WHERE size = ?",
                          SQL_VALUES(SQL_INTEGER(job->size)), &row, err);
    if (found <= 0)
        return found < 0 ? -1 : overtaken("the log dropped its checkpoint", err);
    buffer_puts(&job->checkpoint, sql_bytes(row, 0, NULL));
    return 0;
}

static int flush(struct export_job *job, struct error *err)
{
    const struct tenant_export_request *request = job->request;
    int result = request->write(request->context, job->pending.data, job->pending.length, err);
    buffer_set_length(&job->pending, 0);
    return result;
}

/* The last line stays pending until the whole file has verified. */
static int put_line(struct export_job *job, const char *line, size_t length, struct error *err)
{
    if ((job->pending.length >= WRITE_CHUNK && flush(job, err) < 0) ||
        tenant_reader_line(job->reader, line, length, err) < 0)
        return -1;
    buffer_append(&job->pending, line, length);
    buffer_putc(&job->pending, '\n');
    return 0;
}

static int put_json(struct export_job *job, json_t *owned, struct error *err)
{
    AUTO_JSON *value = owned;
    AUTO_BUFFER struct buffer line = {0};
    json_append_canonical(&line, value);
    return put_line(job, line.data, line.length, err);
}

static int put_header(struct export_job *job, struct error *err)
{
    json_t *cosigned = NULL;
    if (cosigned_for_file(job->store, job->size, job->size, &cosigned, err) < 0)
        return -1;
    return put_json(job,
                    json_pack("{s:i, s:I, s:o, s:s, s:o*}", TENANT_HEADER_MEMBER,
                              TENANT_EXPORT_VERSION, "archived",
                              (json_int_t)job->selection->archived, "checkpoint",
                              json_message(job->checkpoint.data), "tenant", job->request->tenant,
                              COSIGNED_MEMBER, cosigned),
                    err);
}

static int put_gap(struct export_job *job, uint64_t end, struct error *err)
{
    AUTO_JSON *hashes = json_array();
    for (uint64_t next = job->reader->chain->tree.size; next < end;) {
        unsigned level = tenant_gap_level(next, end);
        struct hash root;
        next += UINT64_C(1) << level;
        if (store_subtree(job->store, next - 1, level, &root, err) < 0)
            return -1;
        json_array_append_new(hashes, json_base64(&root, HASH_SIZE));
    }
    return put_json(job, json_pack("{s:O, s:I}", TENANT_GAP_MEMBER, hashes, "end", (json_int_t)end),
                    err);
}

/* Whether a snapshot may be absent is for the verifier to say. */
static int put_policy(struct export_job *job, const char *digest, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int has_it = tenant_reader_has_policy(job->reader, digest, err);
    if (has_it != 0)
        return has_it < 0 ? -1 : 0;
    int found = sql_query(&job->store->sql, "SELECT body FROM snapshots WHERE sha256 = ?",
                          SQL_VALUES(SQL_TEXT(digest)), &row, err);
    if (found <= 0)
        return found;
    return put_json(
        job, json_pack("{s:o}", TENANT_POLICY_MEMBER, json_message(sql_bytes(row, 0, NULL))), err);
}

static int put_record(void *context, uint64_t seq, const char *line, size_t length,
                      struct error *err)
{
    struct export_job *job = context;
    struct record_facts *facts = &job->selection->facts;
    if (stub_erased_by(line, length) >= job->size)
        return overtaken("a task was erased", err);
    if (seq > job->reader->chain->tree.size && put_gap(job, seq, err) < 0)
        return -1;
    /* A record that cannot be read goes on to the verifier, which says why. */
    if (record_read(line, length, facts, err) == 0 && facts->policy_digest.length > 0 &&
        text_equal(facts->tenant.data, job->request->tenant) &&
        put_policy(job, facts->policy_digest.data, err) < 0)
        return -1;
    return put_line(job, line, length, err);
}

static int write_file(struct export_job *job, struct verdict *verdict, struct error *err)
{
    AUTO_KEY_CHAIN struct key_chain keys = {0};
    struct store *store = job->store;
    if (store_open_for_reading(store, job->request->state_dir, err) < 0 ||
        check_not_archived_since(job, store, err) < 0 || store_keys(store, &keys, err) < 0 ||
        selection_add_live(job->selection, store, job->numbered_from, job->size, err) < 0)
        return -1;
    /* A rotation may have followed the export's record, and the file knows nothing of that key. */
    verdict->key = keys.keys.count > 0 ? keys.keys.items[0].key : store->key;
    if (chain_start(job->reader->chain, verdict, NULL, err) < 0 || put_header(job, err) < 0 ||
        selection_each_line(job->selection, store, put_record, job, err) < 0 ||
        tenant_reader_finish(job->reader, err) < 0)
        return -1;
    return flush(job, err);
}

int tenant_export(const struct tenant_export_request *request, struct verdict *out,
                  struct error *err)
{
    AUTO_SELECTION struct selection selection = {request->tenant};
    AUTO_STORE struct store store = {0};
    AUTO_CHAIN struct chain chain = {0};
    AUTO_TENANT_READER struct tenant_reader reader = {&chain};
    struct export_job job = {request, &selection, .store = &store, .reader = &reader};
    *out = (struct verdict){.bad_record = NO_RECORD};
    bool is_done = read_archived_part(&job, err) == 0 && commit_record(&job, err) == 0 &&
                   read_checkpoint(&job, err) == 0 &&
                   (!request->after_commit || request->after_commit(request->context, err) == 0) &&
                   write_file(&job, out, err) == 0;
    buffer_free(&job.checkpoint);
    buffer_free(&job.pending);
    /* The verdict's message may name another tenant, and this one may reach the tenant. */
    if (out->damage != DAMAGE_NONE)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "the export would not verify (%s); run 'sealcell audit verify'",
                           damage_name(out->damage));
    return is_done ? 0 : error_classify(err, ERROR_AUDIT_UNAVAILABLE);
}
