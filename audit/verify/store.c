/* Verifying the database: its records, and that everything stored beside them agrees. */
#include <inttypes.h>
#include <string.h>

#include "audit/format/record.h"
#include "audit/store/archived.h"
#include "audit/verify/page_check.h"
#include "audit/verify/source.h"
#include "audit/verify/task_index.h"
#include "base/text.h"

struct store_check {
    struct chain *chain;
    struct verdict *verdict;
    struct store *store;
    const struct verifier_key *first_key; /* provisional, until it leads to the trusted key */
    sqlite3_stmt *checkpoints;            /* at the next one to be reached, while has_checkpoint */
    bool has_checkpoint;
    sqlite3_stmt *hashes; /* at the row of the latest record */
    struct task_index_check *index;
    uint64_t signed_size;
    uint64_t task_records; /* rows that the index must have */
    uint64_t archives;
    char archived_snapshots[SHA256_HEX_SIZE]; /* as last signed; empty if it never was */
    json_t *absent_snapshots; /* by digest, the first stub that names each, until an erasure does */
};

static int check_checkpoint(struct store_check *check, struct error *err)
{
    const struct merkle_tree *tree = &check->chain->tree;
    if (!check->has_checkpoint || sql_integer(check->checkpoints, 0) != tree->size)
        return 0;
    struct checkpoint checkpoint;
    struct hash root = merkle_root(tree);
    const char *note = sql_bytes(check->checkpoints, 1, NULL);
    if (key_chain_verify_checkpoint(&check->chain->keys, check->first_key, note, &checkpoint, err) <
        0)
        return verdict_damage(check->verdict, DAMAGE_SIGNATURE,
                              tree->size > 0 ? check->signed_size : NO_RECORD,
                              "the checkpoint of size %" PRIu64 ": %s", tree->size, err->message);
    if (checkpoint.size != tree->size || !hash_equal(&root, &checkpoint.root))
        return verdict_damage(check->verdict, DAMAGE_ROOT, check->signed_size,
                              "the records from there to the checkpoint of size %" PRIu64
                              " are not those that it signs",
                              tree->size);
    if (!text_equal(checkpoint.origin, check->store->origin))
        return verdict_damage(check->verdict, DAMAGE_KEY, NO_RECORD,
                              "the database names the log %s, but a checkpoint names %s",
                              check->store->origin, checkpoint.origin);
    check->signed_size = tree->size;
    buffer_set_length(&check->verdict->checkpoint, 0);
    buffer_puts(&check->verdict->checkpoint, note);
    int more = sql_next(&check->store->sql, check->checkpoints, err);
    check->has_checkpoint = more > 0;
    return more < 0 ? -1 : 0;
}

static int expect_index_row(struct store_check *check, uint64_t seq, struct error *err)
{
    const char *task = check->chain->record.task.data;
    const char *tenant = check->chain->record.tenant.data;
    if (!task || !*task)
        return 0;
    const struct task_progress *progress = task_table_find(&check->chain->tasks, tenant, task, err);
    if (!progress)
        return -1;
    check->task_records++;
    task_index_expect(check->index, &(struct task_index_row){task, tenant, progress->records - 1,
                                                             seq, state_name(progress->state)});
    return 0;
}

static int report_absent_snapshot(struct store_check *check, uint64_t seq, const char *digest)
{
    return verdict_damage(check->verdict, DAMAGE_SNAPSHOT, seq,
                          "its policy snapshot %s is not stored", digest);
}

/* Only a stub's snapshot may be absent, and only if a later erasure record says that it went. */
static int check_policy(struct store_check *check, uint64_t seq, const char *line, size_t length,
                        struct error *err)
{
    const struct record_facts *facts = &check->chain->record;
    const char *digest = buffer_text(&facts->policy_digest);
    int found = *digest ? store_has_snapshot(check->store, digest, err) : 1;
    if (found != 0)
        return found;
    if (!erasure_is_stub(line, length))
        return report_absent_snapshot(check, seq, digest);
    if (!json_object_get(check->absent_snapshots, digest))
        json_object_set_new(check->absent_snapshots, digest, json_integer((json_int_t)seq));
    return 0;
}

/* Called for each seq in turn: 1 where the next row of the tree is that one's, 0 if not, or -1. */
static int step_to_hashes(struct store_check *check, uint64_t seq, struct error *err)
{
    struct sql *sql = &check->store->sql;
    int found = seq > 0 ? sql_next(sql, check->hashes, err)
                        : sql_query(sql, "SELECT seq, hashes FROM tree WHERE seq >= 0 ORDER BY seq",
                                    NULL, &check->hashes, err);
    return found <= 0 ? found
                      : sqlite3_column_type(check->hashes, 0) == SQLITE_INTEGER &&
                            sql_integer(check->hashes, 0) == seq;
}

/*
 * The stored leaf hash is checked first: it identifies the edited record exactly, whereas a broken
 * chain could blame either of two. An archived record has no line, so its leaf is taken as stored.
 */
static int chain_against_tree(struct store_check *check, const char *line, size_t length,
                              struct error *err)
{
    struct chain *chain = check->chain;
    uint64_t seq = chain->tree.size;
    int found = step_to_hashes(check, seq, err);
    if (found < 0)
        return -1;
    size_t stored_length = 0;
    const char *stored = found ? sql_bytes(check->hashes, 1, &stored_length) : "";
    struct hash leaf = line ? record_leaf(line, length) : (struct hash){0};
    if (stored_length < HASH_SIZE || (line && memcmp(stored, &leaf, HASH_SIZE) != 0))
        return verdict_damage(check->verdict, DAMAGE_HASH, seq,
                              "it does not match the hash stored for it");
    memcpy(&leaf, stored, HASH_SIZE);
    bool is_live = seq >= chain->cut.size;
    if (!is_live && line && chain_kept_line(chain, line, length, true, err) < 0)
        return -1;
    if ((is_live ? chain_line(chain, line, length, &leaf, err) : chain_leaf(chain, &leaf)) < 0)
        return -1;
    if (stored_length != chain->completed.count * HASH_SIZE ||
        memcmp(stored, chain->completed.roots, stored_length) != 0)
        return verdict_damage(check->verdict, DAMAGE_HASH, seq,
                              "a subtree that ends there does not match the hash stored for it");
    if (chain->tree.size == chain->cut.size)
        chain_end_cut(chain);
    return check_checkpoint(check, err);
}

static int check_archived_tasks(struct store_check *check, const json_t *record, struct error *err)
{
    char sha256[SHA256_HEX_SIZE];
    uint64_t tasks = 0;
    if (store_digest_archived_tasks(check->store, check->chain->cut.size, &tasks, sha256, err) < 0)
        return -1;
    check->task_records += tasks;
    if (text_equal(record_name(record, "tasks_sha256"), sha256))
        return 0;
    return verdict_damage(check->verdict, DAMAGE_INDEX, NO_RECORD,
                          "the index of archived tasks is not the one that was signed");
}

static int check_archive(struct store_check *check, uint64_t seq, const char *line, size_t length,
                         struct error *err)
{
    const struct record_facts *facts = &check->chain->record;
    if (facts->is_transition || !text_equal(facts->type.data, ARCHIVE_TYPE))
        return 0;
    AUTO_JSON *record = record_parse_small(line, length);
    uint64_t end = 0;
    int found = 0;
    if (record_count(record, "end", &end) && check->chain->cut.size > 0)
        found = sql_run(&check->store->sql, "SELECT 1 FROM archives WHERE end_size = ? AND seq = ?",
                        SQL_VALUES(SQL_INTEGER(end), SQL_INTEGER(seq)), err);
    if (found == 0)
        return verdict_damage(check->verdict, DAMAGE_INDEX, seq,
                              "the index of archives disagrees with it");
    check->archives++;
    return found > 0 && end == check->chain->cut.size ? check_archived_tasks(check, record, err)
                                                      : found;
}

/* An archive or an erasure says what it did to the stored snapshots and to their index. */
static void note_snapshot_changes(struct store_check *check, const char *line, size_t length)
{
    const char *type = check->chain->record.type.data;
    bool is_erasure = text_equal(type, ERASURE_TYPE);
    if (!is_erasure && !text_equal(type, ARCHIVE_TYPE))
        return;
    AUTO_JSON *record = record_parse_small(line, length);
    if (is_erasure)
        json_object_del(check->absent_snapshots, record_name(record, "snapshot"));
    const char *sha256 = record_name(record, ARCHIVED_SNAPSHOTS_MEMBER);
    if (sha256)
        snprintf(check->archived_snapshots, sizeof check->archived_snapshots, "%s", sha256);
}

/* Without one of its rows, an erasure would delete a policy that an archived task needs. */
static int check_archived_snapshots(struct store_check *check, struct error *err)
{
    char sha256[SHA256_HEX_SIZE];
    if (!*check->archived_snapshots)
        return 0;
    if (store_digest_archived_snapshots(check->store, sha256, err) < 0)
        return -1;
    if (text_equal(sha256, check->archived_snapshots))
        return 0;
    return verdict_damage(check->verdict, DAMAGE_INDEX, NO_RECORD,
                          "the index of archived tasks' policies is not the one that was signed");
}

static int check_record(void *context, uint64_t seq, const char *line, size_t length,
                        struct error *err)
{
    struct store_check *check = context;
    const struct chain *chain = check->chain;
    while (chain->tree.size < seq && chain->tree.size < chain->cut.size)
        if (chain_against_tree(check, NULL, 0, err) < 0)
            return -1;
    if (seq != chain->tree.size)
        return verdict_damage(check->verdict, DAMAGE_SEQUENCE, chain->tree.size,
                              "it is missing or moved: row %" PRId64 " is in its place",
                              (int64_t)seq);
    if (chain_against_tree(check, line, length, err) < 0 || expect_index_row(check, seq, err) < 0 ||
        check_policy(check, seq, line, length, err) < 0 ||
        check_archive(check, seq, line, length, err) < 0)
        return -1;
    note_snapshot_changes(check, line, length);
    return 0;
}

static int check_records(struct store_check *check, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(&check->store->sql, "SELECT size, note FROM checkpoints ORDER BY size",
                          NULL, &row, err);
    if (found < 0)
        return -1;
    if (!found)
        return verdict_damage(check->verdict, DAMAGE_UNSIGNED, NO_RECORD,
                              "the log has no checkpoint");
    check->checkpoints = row;
    check->has_checkpoint = true;
    int result = check_checkpoint(check, err);
    if (result == 0)
        result = store_each_line(check->store, check_record, check, err);
    check->checkpoints = NULL;
    sql_finish(&check->hashes);
    if (result < 0 || task_index_finish(check->index, check->store, check->verdict, err) < 0)
        return -1;
    return chain_finish(check->chain,
                        check->has_checkpoint ? sql_integer(row, 0) : check->signed_size, err);
}

static int check_snapshots(struct store_check *check, struct error *err)
{
    struct sql *sql = &check->store->sql;
    AUTO_ROW sqlite3_stmt *row = NULL;
    const char *absent = json_object_iter_key(json_object_iter(check->absent_snapshots));
    if (absent)
        return report_absent_snapshot(
            check, (uint64_t)json_get_integer(check->absent_snapshots, absent), absent);
    int found = sql_query(sql, "SELECT sha256, body FROM snapshots", NULL, &row, err);
    for (; found > 0; found = sql_next(sql, row, err)) {
        char digest[SHA256_HEX_SIZE];
        size_t length = 0;
        const char *body = sql_bytes(row, 1, &length);
        sha256_hex(body, length, digest);
        if (!text_equal(digest, sql_bytes(row, 0, NULL)))
            return verdict_damage(check->verdict, DAMAGE_SNAPSHOT, NO_RECORD,
                                  "the policy snapshot %s does not match its digest",
                                  sql_bytes(row, 0, NULL));
    }
    return found;
}

static int check_unfinished(struct store_check *check, struct error *err)
{
    struct sql *sql = &check->store->sql;
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_query(sql, "SELECT tenant, task FROM unfinished", NULL, &row, err);
    for (; found > 0; found = sql_next(sql, row, err)) {
        const char *task = sql_bytes(row, 1, NULL);
        const struct task_progress *progress =
            task_table_find(&check->chain->tasks, sql_bytes(row, 0, NULL), task, err);
        if (!progress)
            return -1;
        if (progress->state == STATE_NONE || progress->state == STATE_DESTROYED)
            return verdict_damage(check->verdict, DAMAGE_INDEX, NO_RECORD,
                                  "the index wrongly lists task %s as unfinished", task);
    }
    return found;
}

/* Every row that the records call for has been seen, so this finds the rest. */
static int check_row_counts(struct store_check *check, struct error *err)
{
    const struct task_list *concerns = check->verdict->concerns;
    const struct {
        const char *table, *query;
        uint64_t expected;
    } counts[] = {
        {"tree", "SELECT count(*) FROM tree", check->verdict->records},
        {"task_records", "SELECT count(*) FROM task_records", check->task_records},
        {"archives", check->archives ? "SELECT count(*) FROM archives" : "SELECT 0",
         check->archives},
        {"unfinished", "SELECT count(*) FROM unfinished",
         concerns[CONCERN_UNFINISHED].count + concerns[CONCERN_QUARANTINED].count},
    };
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        uint64_t rows = 0;
        if (sql_number(&check->store->sql, counts[i].query, &rows, err) < 0)
            return -1;
        if (rows != counts[i].expected)
            return verdict_damage(check->verdict, DAMAGE_INDEX, NO_RECORD,
                                  "the table %s has %" PRIu64
                                  " rows, but the records call for %" PRIu64,
                                  counts[i].table, rows, counts[i].expected);
    }
    return 0;
}

static int check_keys(const struct store_check *check, const struct key_chain *listed)
{
    const struct key_chain *chain = &check->chain->keys;
    const struct chained_key only = {check->verdict->key, 0};
    const struct chained_key *expected = chain->keys.count ? chain->keys.items : &only;
    bool is_same = listed->keys.count == (chain->keys.count ? chain->keys.count : 1);
    for (size_t i = 0; is_same && i < listed->keys.count; i++)
        is_same = listed->keys.items[i].first_size == expected[i].first_size &&
                  verifier_key_equal(&listed->keys.items[i].key, &expected[i].key);
    if (is_same && key_chain_has(chain, &check->verdict->key))
        return 0;
    return verdict_damage(check->verdict, DAMAGE_KEY, NO_RECORD,
                          "the database names a key other than the one that signed it");
}

int verify_store(struct chain *chain, struct store *store, struct error *err)
{
    AUTO_JSON *absent_snapshots = json_object();
    AUTO_TASK_INDEX_CHECK struct task_index_check index = {0};
    AUTO_PAGE_CHECK struct page_check pages = {0};
    struct store_check check = {.chain = chain,
                                .verdict = chain->verdict,
                                .store = store,
                                .index = &index,
                                .absent_snapshots = absent_snapshots};
    AUTO_KEY_CHAIN struct key_chain listed = {0};
    task_index_open(&index);
    page_check_start(&pages, store);
    if (store_keys(store, &listed, err) < 0 ||
        store_first_live(store, &check.verdict->archived, err) < 0 ||
        chain_begin_cut(chain, check.verdict->archived) < 0)
        return -1;
    check.first_key = key_chain_signer(&listed, &check.verdict->key, 0);
    if (!check.first_key)
        check.first_key = &check.verdict->key;
    if (check_records(&check, err) < 0 || check_snapshots(&check, err) < 0 ||
        check_unfinished(&check, err) < 0 || check_archived_snapshots(&check, err) < 0 ||
        check_row_counts(&check, err) < 0 ||
        tenant_check_index(&chain->tenants, store, check.verdict, err) < 0)
        return -1;
    if (chain->tree.size < store->size_reached)
        return verdict_damage(check.verdict, DAMAGE_TRUNCATED, chain->tree.size,
                              "it is missing: the log had %" PRIu64 " records; was %s lost?",
                              store->size_reached, store->paths.wal);
    if (check_keys(&check, &listed) < 0)
        return -1;
    return page_check_finish(&pages, store, check.verdict, err);
}
