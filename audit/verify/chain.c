#include "audit/verify/chain.h"

#include <inttypes.h>
#include <sys/param.h>

#include "audit/format/timestamp.h"
#include "base/text.h"

int verdict_damage(struct verdict *verdict, enum damage damage, uint64_t record, const char *format,
                   ...)
{
    AUTO_BUFFER struct buffer message = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    verdict->damage = damage;
    verdict->bad_record = record;
    return error_set(&verdict->problem, "%s", buffer_text(&message));
}

int verdict_erasure_damage(struct verdict *verdict, const struct error *err)
{
    return verdict_damage(verdict, DAMAGE_ERASURE, verdict->erasures.bad_record, "%s",
                          err->message);
}

static int report_fork(const struct chain *chain)
{
    return verdict_damage(chain->verdict, DAMAGE_FORK, NO_RECORD,
                          "the first %" PRIu64 " records are not those that the earlier "
                          "checkpoint signed",
                          chain->since.size);
}

static int verify_since(struct chain *chain, struct error *err)
{
    return key_chain_verify_checkpoint(&chain->keys, &chain->verdict->key, chain->since_note,
                                       &chain->since, err);
}

/* If the trusted key comes later in the log, only the log's end can tell a fork from a forgery. */
static int check_since(struct chain *chain)
{
    struct error not_yet;
    if (!chain->since_note || chain->tree.size != chain->since.size)
        return 0;
    struct hash root = merkle_root(&chain->tree);
    chain->differs_from_since = !hash_equal(&root, &chain->since.root);
    return chain->differs_from_since && verify_since(chain, &not_yet) == 0 ? report_fork(chain) : 0;
}

static int finish_since(struct chain *chain, struct error *err)
{
    uint64_t size = chain->tree.size;
    if (verify_since(chain, err) < 0)
        return verdict_damage(
            chain->verdict, DAMAGE_SIGNATURE, size < chain->since.size ? size : NO_RECORD,
            "the earlier checkpoint: %s%s", err->message,
            size < chain->since.size ? "; the log may be rolled back to before a rotation" : "");
    if (size < chain->since.size)
        return verdict_damage(chain->verdict, DAMAGE_ROLLBACK, size,
                              "it is missing: the log ends there, but the earlier checkpoint "
                              "signed %" PRIu64 " records",
                              chain->since.size);
    return chain->differs_from_since ? report_fork(chain) : 0;
}

/* Require every listed key. If one were enough, a stolen old key could undo its own rotation. */
static int check_required_keys(const struct chain *chain)
{
    LIST_EACH (key, chain->required_keys) {
        if (chain->keys.keys.count > 0 ? key_chain_has(&chain->keys, key)
                                       : verifier_key_equal(key, &chain->verdict->key))
            continue;
        AUTO_BUFFER struct buffer text = {0};
        verifier_key_format(key, &text);
        return verdict_damage(chain->verdict, DAMAGE_ROLLBACK, NO_RECORD,
                              "the log lacks the rotation to the trusted key %s", text.data);
    }
    return 0;
}

int chain_start(struct chain *chain, struct verdict *verdict, const char *since, struct error *err)
{
    chain->verdict = verdict;
    chain->since_note = since;
    if (since && checkpoint_parse(since, &chain->since, err) < 0)
        return verdict_damage(verdict, DAMAGE_SIGNATURE, NO_RECORD, "the earlier checkpoint: %s",
                              err->message);
    if (task_table_open(&chain->tasks, err) < 0 || tenant_check_open(&chain->tenants, err) < 0)
        return -1;
    return check_since(chain);
}

void chain_close(struct chain *chain)
{
    key_chain_free(&chain->keys);
    json_decref(chain->cosigned);
    task_table_close(&chain->tasks);
    tenant_check_close(&chain->tenants);
    record_facts_free(&chain->record);
}

static int check_link(const struct chain *chain)
{
    uint64_t seq = chain->tree.size;
    uint64_t claimed = chain->record.seq;
    if (claimed != seq)
        return verdict_damage(chain->verdict, DAMAGE_SEQUENCE, seq,
                              "it is missing or moved: record %" PRIu64 " is in its place",
                              claimed);
    char prev[SHA256_HEX_SIZE];
    record_format_hash(&chain->completed.roots[0], prev);
    if (chain->follows_gap || text_equal(chain->record.prev.data, prev))
        return 0;
    if (seq == 0)
        return verdict_damage(chain->verdict, DAMAGE_CHAIN, 0, "its \"prev\" is not all zeros");
    return verdict_damage(
        chain->verdict, DAMAGE_CHAIN, seq - 1,
        "its hash is not the \"prev\" of record %" PRIu64 ": one of the two was changed", seq);
}

static int follow_transition(const struct chain *chain, struct task_progress *progress)
{
    const struct record_facts *record = &chain->record;
    if (!state_may_follow(progress->state, record->state))
        return verdict_damage(chain->verdict, DAMAGE_TRANSITION, record->seq,
                              "task %s cannot go from %s to %s", record->task.data,
                              state_name(progress->state),
                              record->state_name.length ? record->state_name.data : "no state");
    if (record->gap_in_proof)
        return verdict_damage(chain->verdict, DAMAGE_PROOF, record->seq,
                              "task %s is called destroyed, but cleanup.%s does not prove it",
                              record->task.data, record->gap_in_proof);
    progress->state = record->state;
    progress->weakened |= record->is_weakened;
    return 0;
}

/*
 * A record is stamped when its event happens and committed later, so the times of different tasks
 * interleave. Two orders are certain: a task's own, and that a task goes on only once its `running`
 * record is committed, and with it every record before that one.
 */
static void follow_time(struct chain *chain, struct task_progress *progress)
{
    const struct record_facts *record = &chain->record;
    struct backward_times *backward = &chain->verdict->backward_times;
    int64_t time = 0;
    if (!timestamp_parse(record->time.data, false, &time))
        return;
    chain->latest_time = MAX(chain->latest_time, time);
    if (!progress)
        return;
    if (progress->records > 0 && time < progress->not_before) {
        if (backward->count++ == 0) {
            backward->first_record = record->seq;
            backward->first_microseconds = progress->not_before - time;
        }
        chain->latest_time = time;
    }
    bool waited_for_commit = record->state == STATE_RUNNING && !record->is_recovered;
    progress->not_before = waited_for_commit ? chain->latest_time : time;
}

static int follow_task(struct chain *chain, struct error *err)
{
    const struct record_facts *record = &chain->record;
    if (record->task.length == 0) {
        follow_time(chain, NULL);
        return 0;
    }
    struct task_progress *progress =
        task_table_find(&chain->tasks, record->tenant.data, record->task.data, err);
    if (!progress)
        return -1;
    if (record->task_seq != progress->records)
        return verdict_damage(chain->verdict, DAMAGE_TASK_SEQ, record->seq,
                              "its \"task_seq\" is %" PRIu64 ", but task %s has %" PRIu64
                              " records before it",
                              record->task_seq, record->task.data, progress->records);
    follow_time(chain, progress);
    progress->records++;
    progress->last_seq = record->seq;
    return record->is_transition ? follow_transition(chain, progress) : 0;
}

static int check_cut_is_signed_for(const struct chain *chain)
{
    if (chain->cut.size == 0 || chain->cut.is_signed_for)
        return 0;
    return verdict_damage(chain->verdict, DAMAGE_ARCHIVE, NO_RECORD,
                          "no record says that the first %" PRIu64 " were moved to an archive",
                          chain->cut.size);
}

static int follow_archive(struct chain *chain, const char *line, size_t length)
{
    struct chain_cut *cut = &chain->cut;
    AUTO_JSON *record = record_parse_small(line, length);
    uint64_t end = 0;
    if (!record_count(record, "end", &end) || end != cut->size || end == 0)
        return 0;
    bool has_root = text_equal(record_name(record, "root"), cut->root);
    bool has_kept = text_equal(record_name(record, "kept_sha256"), cut->kept_sha256);
    cut->is_signed_for |= has_root && has_kept;
    if (has_root && (has_kept || cut->has_stubs))
        return 0;
    return verdict_damage(chain->verdict, DAMAGE_ARCHIVE, NO_RECORD,
                          "what is left of the first %" PRIu64
                          " records is not what record %" PRIu64 " says was left",
                          end, chain->record.seq);
}

/* An erasure that changed kept lines signs for them in the archive record's place. */
static int follow_erasure(struct chain *chain, const char *line, size_t length, struct error *err)
{
    struct chain_cut *cut = &chain->cut;
    if (erasures_line(&chain->verdict->erasures, &chain->record, line, length, err) < 0)
        return verdict_erasure_damage(chain->verdict, err);
    if (!cut->has_stubs || !text_equal(chain->record.type.data, ERASURE_TYPE))
        return 0;
    AUTO_JSON *record = record_parse_small(line, length);
    const json_t *kept = json_object_get(record, "kept");
    cut->is_signed_for |= text_equal(record_name(kept, "root"), cut->root) &&
                          text_equal(record_name(kept, "sha256"), cut->kept_sha256);
    return 0;
}

static void prove_kept_lines(struct chain *chain, const char *line, size_t length)
{
    const char *type = chain->record.type.data;
    if (!chain->unproven.are_present || chain->unproven.listed_by != NO_RECORD ||
        (!text_equal(type, ARCHIVE_TYPE) && !text_equal(type, ERASURE_TYPE)))
        return;
    AUTO_JSON *record = record_parse_small(line, length);
    const char *digest = text_equal(type, ARCHIVE_TYPE)
                             ? record_name(record, "kept_sha256")
                             : record_name(json_object_get(record, "kept"), "sha256");
    if (text_equal(digest, chain->unproven.sha256))
        chain->unproven.listed_by = chain->record.seq;
}

static int follow_record(struct chain *chain, const char *line, size_t length, struct error *err)
{
    const struct record_facts *record = &chain->record;
    if (follow_erasure(chain, line, length, err) < 0)
        return -1;
    if (!record->is_transition && text_equal(record->type.data, ROTATION_TYPE) &&
        key_chain_add(&chain->keys, line, length, err) < 0)
        return verdict_damage(chain->verdict, DAMAGE_ROTATION, record->seq, "%s", err->message);
    if (!record->is_transition && text_equal(record->type.data, ARCHIVE_TYPE) &&
        follow_archive(chain, line, length) < 0)
        return -1;
    if (follow_task(chain, err) < 0 ||
        tenant_check_record(&chain->tenants, record, chain->verdict, err) < 0)
        return -1;
    return chain->visit ? chain->visit(chain->context, record->seq, line, length, err) : 0;
}

int chain_line(struct chain *chain, const char *line, size_t length, const struct hash *leaf,
               struct error *err)
{
    if (record_read(line, length, &chain->record, err) < 0)
        return verdict_damage(chain->verdict, DAMAGE_FORMAT, chain->tree.size, "%s", err->message);
    if (check_link(chain) < 0 || follow_record(chain, line, length, err) < 0)
        return -1;
    prove_kept_lines(chain, line, length);
    return chain_leaf(chain, leaf);
}

int chain_leaf(struct chain *chain, const struct hash *leaf)
{
    merkle_append(&chain->tree, leaf, &chain->completed);
    chain->follows_gap = false;
    return check_since(chain);
}

int chain_subtree(struct chain *chain, unsigned level, const struct hash *root, struct error *err)
{
    uint64_t start = chain->tree.size;
    merkle_append_subtree(&chain->tree, level, root);
    chain->follows_gap = true;
    /* Even at its very end: a gap there could hide all that the earlier export showed. */
    if (chain->since_note && chain->since.size > start && chain->since.size <= chain->tree.size)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the earlier checkpoint ends among records that are not in this file; "
                           "use that of an earlier export for the same tenant, and a file "
                           "made with --archive if that export's record is archived");
    return 0;
}

int chain_skip_to(struct chain *chain, const struct segment *segment, struct error *err)
{
    if (chain->since_note && chain->since.size > 0 && chain->since.size < segment->before.size)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the earlier checkpoint ends among the %" PRIu64 " records that were "
                           "archived before this file; put that archive in front of it",
                           segment->before.size);
    chain->tree = segment->before;
    chain->completed.roots[0] = segment->prev;
    chain->verdict->archived = segment->before.size;
    return check_since(chain);
}

int chain_begin_cut(struct chain *chain, uint64_t size)
{
    if (check_cut_is_signed_for(chain) < 0)
        return -1;
    chain->cut = (struct chain_cut){.size = size};
    digest_begin(&chain->cut.kept);
    return 0;
}

void chain_end_cut(struct chain *chain)
{
    digest_end(&chain->cut.kept, chain->cut.kept_sha256);
    segment_format_root(&chain->tree, chain->cut.root);
}

int chain_kept_line(struct chain *chain, const char *line, size_t length, bool is_new,
                    struct error *err)
{
    struct chain_cut *cut = &chain->cut;
    if (record_read(line, length, &chain->record, err) < 0)
        return verdict_damage(chain->verdict, DAMAGE_FORMAT, NO_RECORD,
                              "a record kept from the archived part: %s", err->message);
    if (chain->record.seq < cut->next_kept_seq || chain->record.seq >= cut->size)
        return verdict_damage(chain->verdict, DAMAGE_ARCHIVE, NO_RECORD,
                              "a record kept from the archived part is missing or moved");
    cut->next_kept_seq = chain->record.seq + 1;
    segment_digest_line(&cut->kept, line, length);
    bool is_stub = erasure_is_stub(line, length);
    cut->has_stubs |= is_stub;
    if (is_new)
        return follow_record(chain, line, length, err);
    /* The file before this one may have the same records whole, and the next stubs need these. */
    return is_stub ? follow_erasure(chain, line, length, err) : 0;
}

static void list_task(struct task_list *list, const char *tenant, const char *task,
                      enum task_state state)
{
    if (list->count++ < MAX_LISTED_TASKS)
        json_array_append_new(list->newest, json_pack("{s:s, s:s, s:s}", "tenant", tenant, "task",
                                                      task, "state", state_name(state)));
}

static void note_concerns(void *context, const char *tenant, const char *task,
                          const struct task_progress *progress)
{
    struct task_list *lists = context;
    enum task_state state = progress->state;
    if (state != STATE_DESTROYED)
        list_task(&lists[state == STATE_QUARANTINED ? CONCERN_QUARANTINED : CONCERN_UNFINISHED],
                  tenant, task, state);
    if (progress->weakened)
        list_task(&lists[CONCERN_WEAKENED], tenant, task, state);
}

int chain_finish(struct chain *chain, uint64_t signed_size, struct error *err)
{
    struct verdict *verdict = chain->verdict;
    uint64_t size = chain->tree.size;
    if (size < signed_size)
        return verdict_damage(verdict, DAMAGE_TRUNCATED, size,
                              "it is missing: the log ends there, but a checkpoint signs %" PRIu64
                              " records",
                              signed_size);
    if (size > signed_size)
        return verdict_damage(verdict, DAMAGE_UNSIGNED, signed_size,
                              "no checkpoint signs it: the log has %" PRIu64
                              " records, and the checkpoint covers %" PRIu64,
                              size, signed_size);
    if (erasures_finish(&verdict->erasures, err) < 0)
        return verdict_erasure_damage(verdict, err);
    if (check_cut_is_signed_for(chain) < 0 || check_required_keys(chain) < 0 ||
        (chain->since_note && finish_since(chain, err) < 0))
        return -1;
    verdict->records = size;
    for (size_t i = 0; i < CONCERN_COUNT; i++)
        verdict->concerns[i].newest = json_array();
    if (task_table_count(&chain->tasks, &verdict->tasks, err) < 0)
        return -1;
    return task_table_each_notable(&chain->tasks, note_concerns, verdict->concerns, err);
}
