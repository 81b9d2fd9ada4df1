#include "audit/receipt/make.h"

#include <inttypes.h>

#include "audit/format/record.h"
#include "audit/format/rotation.h"
#include "audit/receipt/archived_task.h"
#include "audit/receipt/statement.h"
#include "audit/store/archived.h"
#include "base/text.h"

struct receipt_source {
    struct store *store;
    struct stored_tree tree;
    const struct archived_task *archived; /* empty unless the request names an archive */
    size_t line_bytes;                    /* of the entries so far */
};

static int read_subtree(void *store, uint64_t last, unsigned level, struct hash *out,
                        struct error *err)
{
    return store_subtree(store, last, level, out, err);
}

static int add_entry(struct receipt_source *source, uint64_t seq, json_t *entries,
                     struct error *err)
{
    AUTO_BUFFER struct buffer line = {0};
    struct merkle_proof proof;
    const char *archived = archived_task_line(source->archived, seq);
    if (archived)
        buffer_puts(&line, archived);
    if ((!archived && store_line(source->store, seq, &line, err) < 0) ||
        merkle_prove_inclusion(&source->tree, seq, &proof, err) < 0)
        return error_classify(err, ERROR_AUDIT_DAMAGED);
    /* A cell can have any number of records, so they must not all be read before the check. */
    source->line_bytes += line.length;
    if (source->line_bytes > MAX_RECEIPT_SIZE)
        return receipt_refuse_size(err);
    json_array_append_new(entries, json_pack("{s:o, s:o}", "line",
                                             json_bytes(buffer_text(&line), line.length), "proof",
                                             merkle_proof_to_json(&proof)));
    return 0;
}

static int add_records(struct receipt_source *source, const struct receipt_request *request,
                       json_t *entries, struct error *err)
{
    struct store *store = source->store;
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (store_check_not_archived(store, request->tenant, request->task, err) < 0)
        return -1;
    int found =
        sql_query(&store->sql,
                  "SELECT seq FROM task_records"
                  " WHERE task = ? AND tenant = ? ORDER BY task_seq",
                  SQL_VALUES(SQL_TEXT(request->task), SQL_TEXT(request->tenant)), &row, err);
    if (found == 0)
        return error_coded(
            err, ERROR_UNKNOWN_TASK,
            "the log has no task '%s' of tenant '%s'; 'sealcell audit log' lists the tasks",
            request->task, request->tenant);
    for (; found > 0; found = sql_next(&store->sql, row, err))
        if (add_entry(source, sql_integer(row, 0), entries, err) < 0)
            return -1;
    return found;
}

static int add_archived_records(struct receipt_source *source, json_t *entries, struct error *err)
{
    LIST_EACH (seq, source->archived->records)
        if (add_entry(source, *seq, entries, err) < 0)
            return -1;
    return 0;
}

static int add_rotations(struct receipt_source *source, json_t *entries, struct error *err)
{
    seq_list seqs = {0};
    if (store_rotation_seqs(source->store, &seqs, err) < 0)
        return -1;
    LIST_EACH (seq, seqs)
        if (add_entry(source, *seq, entries, err) < 0)
            return -1;
    return 0;
}

static int add_erasures(struct receipt_source *source, json_t *receipt, struct error *err)
{
    const json_t *records = json_object_get(receipt, "records");
    AUTO_JSON *entries = json_array();
    /* A task's later stubs are of the same erasure as its earlier ones, or of a later one. */
    uint64_t newest = 0;
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *line = json_object_get(json_array_get(records, i), "line");
        uint64_t seq = stub_erased_by(json_string_value(line), json_string_length(line));
        if (seq > newest && add_entry(source, newest = seq, entries, err) < 0)
            return -1;
    }
    if (newest == 0)
        return 0;
    json_object_set_new(receipt, "v", json_integer(NEWEST_RECEIPT_VERSION));
    json_object_set(receipt, "erasures", entries);
    if (json_string_length(json_object_get(receipt, "snapshot")) == 0)
        json_object_set_new(receipt, "snapshot", json_null());
    return 0;
}

static int add_snapshot(struct store *store, json_t *receipt, struct error *err)
{
    const json_t *entries = json_object_get(receipt, "records");
    const char *digest = NULL;
    AUTO_JSON *record = NULL;
    for (size_t i = 0; !digest && i < json_array_size(entries); i++) {
        const json_t *line = json_object_get(json_array_get(entries, i), "line");
        json_decref(record);
        record = record_parse(json_string_value(line), json_string_length(line));
        digest = json_get_string(json_object_get(record, "policy"), "sha256");
    }
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&store->sql, "SELECT body FROM snapshots WHERE sha256 = ?",
                          SQL_VALUES(SQL_TEXT(digest ? digest : "")), &row, err);
    json_object_set_new(receipt, "snapshot",
                        json_message(found > 0 ? sql_bytes(row, 0, NULL) : ""));
    return found;
}

static int gather(struct store *store, const struct receipt_request *request, json_t **out,
                  struct error *err)
{
    AUTO_BUFFER struct buffer note = {0};
    AUTO_ARCHIVED_TASK struct archived_task archived = {0};
    struct receipt_source source = {store, {.subtree = read_subtree, .context = store}, &archived};
    if (store_newest_checkpoint(store, &source.tree.size, &note, err) < 0 ||
        (request->archive && archived_task_read(store, request->archive, request->tenant,
                                                request->task, &archived, err) < 0))
        return -1;
    *out = json_pack("{s:s, s:i, s:o, s:o, s:o, s:[], s:[]}", "format", RECEIPT_FORMAT, "v",
                     RECEIPT_VERSION, "task", json_message(request->task), "tenant",
                     json_message(request->tenant), "checkpoint", json_message(buffer_text(&note)),
                     "records", "rotations");
    json_t *records = json_object_get(*out, "records");
    if ((request->archive ? add_archived_records(&source, records, err)
                          : add_records(&source, request, records, err)) < 0 ||
        add_rotations(&source, json_object_get(*out, "rotations"), err) < 0)
        return -1;
    return add_snapshot(store, *out, err) < 0 ? -1 : add_erasures(&source, *out, err);
}

/* The index only finds the records, so what it found goes through the reviewer's checks. */
static int write_checked(const struct store *store, const json_t *content, struct buffer *file,
                         struct receipt_verdict *verdict, struct error *err)
{
    buffer_set_length(file, 0);
    json_append_canonical(file, content);
    buffer_putc(file, '\n');
    receipt_verdict_free(verdict);
    if (receipt_verify(file->data, file->length, &store->key, verdict, err) < 0)
        return error_remedy(err, RECEIPT_SIZE_REMEDY);
    if (verdict->is_genuine)
        return 0;
    return error_coded(err, ERROR_AUDIT_DAMAGED,
                       "the receipt would not verify (%s): %s; run 'sealcell audit verify'",
                       verdict->damage, verdict->problem.message);
}

/* Only checking the receipt says which records the cosignatures must cover. */
static int add_cosignatures(struct store *store, json_t *receipt, struct buffer *file,
                            struct receipt_verdict *verdict, struct error *err)
{
    AUTO_JSON *cosigned = NULL;
    if (cosigned_for_file(store, verdict->checkpoint.size, verdict->end, &cosigned, err) < 0)
        return -1;
    if (!cosigned)
        return 0;
    json_object_set(receipt, COSIGNED_MEMBER, cosigned);
    json_object_set_new(receipt, "v", json_integer(NEWEST_RECEIPT_VERSION));
    return write_checked(store, receipt, file, verdict, err);
}

int receipt_make(struct store *store, const struct receipt_request *request, struct buffer *file,
                 struct receipt_verdict *verdict, struct error *err)
{
    AUTO_JSON *receipt = NULL;
    AUTO_SIGNING_KEY struct signing_key *key = NULL;
    *verdict = (struct receipt_verdict){0};
    if (gather(store, request, &receipt, err) < 0 ||
        write_checked(store, receipt, file, verdict, err) < 0 ||
        add_cosignatures(store, receipt, file, verdict, err) < 0)
        return -1;
    if (!request->wants_envelope)
        return 0;
    if (store_load_signing_key(store, &key, err) < 0)
        return error_context(err, "only the log's secret key can sign an envelope");
    AUTO_JSON *envelope = statement_sign(receipt, verdict, key);
    return write_checked(store, envelope, file, verdict, err);
}

int receipt_local_key(struct store *store, struct verifier_key *out, struct error *err)
{
    AUTO_KEY_CHAIN struct key_chain chain = {0};
    seq_list seqs = {0};
    if (store_check_key(store, err) < 0 || store_rotation_seqs(store, &seqs, err) < 0)
        return -1;
    LIST_EACH (seq, seqs) {
        AUTO_BUFFER struct buffer line = {0};
        if (store_line(store, *seq, &line, err) < 0 ||
            key_chain_add(&chain, buffer_text(&line), line.length, err) < 0)
            return error_classify(err, ERROR_AUDIT_DAMAGED);
    }
    const struct verifier_key *first = key_chain_signer(&chain, &store->key, 0);
    if (!first)
        return error_coded(err, ERROR_AUDIT_DAMAGED, "%s is damaged: no rotation leads to its key",
                           store->paths.database);
    *out = *first;
    return 0;
}

static int read_head(struct store *store, struct buffer *note, struct tree_head *out,
                     struct error *err)
{
    struct checkpoint newest;
    if (store_newest_checkpoint(store, &out->size, note, err) < 0)
        return -1;
    if (checkpoint_verify(buffer_text(note), &store->key, &newest, err) < 0) {
        error_context(err, "the newest checkpoint is damaged");
        return error_classify(err, ERROR_AUDIT_DAMAGED);
    }
    *out = (struct tree_head){newest.size, newest.root};
    return 0;
}

int prove_extension(struct store *store, const struct checkpoint *older, struct buffer *note,
                    struct merkle_proof *proof, struct error *err)
{
    struct tree_head head, old_head = {older->size, older->root};
    struct hash empty = merkle_root(&(struct merkle_tree){0});
    proof->count = 0;
    if (read_head(store, note, &head, err) < 0)
        return -1;
    if (!text_equal(older->origin, store->origin))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the checkpoint is of the log %s, and this is %s", older->origin,
                           store->origin);
    if (older->size > head.size)
        return error_coded(err, ERROR_NOT_EXTENDED,
                           "the checkpoint covers %" PRIu64 " records, but the log has %" PRIu64,
                           older->size, head.size);
    struct stored_tree tree = {head.size, read_subtree, store};
    if (older->size > 0 && merkle_prove_consistency(&tree, older->size, proof, err) < 0)
        return -1;
    if (older->size > 0 ? merkle_verify_consistency(proof, &old_head, &head)
                        : hash_equal(&older->root, &empty))
        return 0;
    return error_coded(err, ERROR_NOT_EXTENDED,
                       "the stored tree does not extend the checkpoint of %" PRIu64
                       " records; run 'sealcell audit verify --since' with it",
                       older->size);
}
