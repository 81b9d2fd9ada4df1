/*
 * An erased record counts as witnessed only once its erasure record is. Older records that an
 * archive repeats count only once the `archive` record that lists them is, so such an archive may
 * have to be joined with later files. Repeated `archive` and `key_rotation` records depend on the
 * log's key alone.
 *
 * After a theft, the records between the marked checkpoint and the rotation to the reviewer's key
 * may be the thief's. They are reported, and are damage if one of them vouches for older text: an
 * erasure, or a list of older records that the file repeats.
 */
#include "audit/witness/witnessed.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "audit/format/timestamp.h"
#include "base/text.h"

#define NO_SEQ UINT64_MAX

/* A checkpoint that has a quorum. */
struct witness_step {
    const char *note;
    uint64_t size;
    uint64_t covers; /* of the records at hand */
    int64_t time;
    uint64_t signers; /* a bit for each of the policy's witnesses, in order */
};

struct witness_pass {
    const struct witness_claim *claim;
    struct witnessed *out;
    struct arena *arena;
    LIST(struct witness_step) steps;
};

void witnessed_free(struct witnessed *witnessed)
{
    buffer_free(&witnessed->note);
    json_decref(witnessed->names);
    json_decref(witnessed->steps);
    json_decref(witnessed->stolen);
    *witnessed = (struct witnessed){0};
}

PRINTF(4)
static int damage(const struct witness_pass *pass, const char *kind, uint64_t record,
                  const char *format, ...)
{
    AUTO_BUFFER struct buffer message = {0};
    va_list args;
    va_start(args, format);
    buffer_vprintf(&message, format, args);
    va_end(args);
    pass->out->damage = kind;
    pass->out->bad_record = record;
    return error_set(&pass->out->problem, "%s", buffer_text(&message));
}

int trust_mark_stolen(struct arena *arena, struct trust *trust, const char *note, struct error *err)
{
    struct stolen_mark mark = {.note = note};
    struct witness_times times;
    if (checkpoint_parse(note, &mark.checkpoint, err) < 0 ||
        trust_policy_check_note(&trust->policy, note, &times, err) < 0)
        return -1;
    mark.time = trust_policy_quorum_time(&trust->policy, &times);
    if (mark.time == NEVER || trust->policy.quorum == NO_NODE)
        return error_set(err, "no quorum of witnesses cosigned that checkpoint");
    LIST_PUSH(arena, trust->stolen, mark);
    return 0;
}

/* Witnesses keep one history for each origin, so a cosignature under another name proves nothing.
 */
static int read_note(const struct witness_pass *pass, const char *note, struct checkpoint *out)
{
    struct error problem;
    if (strlen(note) > MAX_CHECKPOINT_SIZE)
        return damage(pass, "witness", NO_SEQ, "a cosigned checkpoint is over the cap of %d bytes",
                      MAX_CHECKPOINT_SIZE);
    if (checkpoint_parse(note, out, &problem) < 0)
        return damage(pass, "witness", NO_SEQ, "a cosigned checkpoint: %s", problem.message);
    if (text_equal(out->origin, pass->claim->trusted->name))
        return 0;
    return damage(pass, "witness", NO_SEQ,
                  "a checkpoint is of the log %s, but the trusted key is of %s", out->origin,
                  pass->claim->trusted->name);
}

static uint64_t signers_of(const struct trust_policy *policy, const struct witness_times *times)
{
    uint64_t signers = 0;
    unsigned place = 0;
    for (size_t i = 0; i < policy->nodes.count; i++)
        if (policy->nodes.items[i].threshold == 0)
            signers |= (uint64_t)(times->of[i] != NEVER) << place++;
    return signers;
}

/* Takes a checkpoint that is known to agree with the tree. */
static int count_cosignatures(struct witness_pass *pass, const char *note, uint64_t size)
{
    const struct witness_claim *claim = pass->claim;
    struct witness_times times;
    struct error problem;
    if (!claim->trust)
        return 0;
    const struct trust_policy *policy = &claim->trust->policy;
    if (trust_policy_check_note(policy, note, &times, &problem) < 0)
        return damage(pass, "witness", NO_SEQ, "the checkpoint of size %" PRIu64 ": %s", size,
                      problem.message);
    struct witness_step step = {.note = arena_strdup(pass->arena, note),
                                .size = size,
                                .covers = MIN(size, claim->head.size),
                                .time = trust_policy_quorum_time(policy, &times),
                                .signers = signers_of(policy, &times)};
    /* The tree holds a stub's hash, but only its erasure record vouches for its text. */
    if (claim->erasures)
        step.covers = MIN(step.covers, erasures_first_stub_from(claim->erasures, step.covers));
    if (claim->first_unproven && claim->unproven_listed_by >= MIN(size, claim->head.size))
        step.covers = MIN(step.covers, *claim->first_unproven);
    if (step.time != NEVER)
        LIST_PUSH(pass->arena, pass->steps, step);
    return 0;
}

static int report_other_history(const struct witness_pass *pass, uint64_t size)
{
    return damage(pass, "witness", NO_SEQ,
                  "the cosigned checkpoint of size %" PRIu64
                  " is of another history than these records",
                  size);
}

static int take_entry(struct witness_pass *pass, const json_t *entry)
{
    const struct tree_head *head = &pass->claim->head;
    const char *note = record_name(entry, "checkpoint");
    struct merkle_proof proof;
    struct checkpoint checkpoint = {0};
    if (!note || !merkle_proof_from_json(json_object_get(entry, "proof"), &proof) ||
        json_object_size(entry) != 2)
        return damage(pass, "witness", NO_SEQ,
                      "a cosigned entry is not a \"checkpoint\" with a \"proof\" of base64 hashes");
    if (read_note(pass, note, &checkpoint) < 0)
        return -1;
    const struct tree_head cosigned = {checkpoint.size, checkpoint.root};
    bool is_older = cosigned.size <= head->size;
    if (!merkle_verify_consistency(&proof, is_older ? &cosigned : head,
                                   is_older ? head : &cosigned))
        return report_other_history(pass, checkpoint.size);
    return count_cosignatures(pass, note, checkpoint.size);
}

static int take_entries(struct witness_pass *pass, const json_t *entries)
{
    size_t count = json_array_size(entries);
    if (count == 0 || count > MAX_COSIGNED_ENTRIES)
        return damage(pass, "witness", NO_SEQ,
                      "\"" COSIGNED_MEMBER "\" is not a list of 1 to %d entries",
                      MAX_COSIGNED_ENTRIES);
    for (size_t i = 0; i < count; i++)
        if (take_entry(pass, json_array_get(entries, i)) < 0)
            return -1;
    return 0;
}

static int take_row(struct witness_pass *pass, uint64_t size, const char *note, struct error *err)
{
    struct checkpoint checkpoint = {0};
    struct merkle_tree tree;
    struct hash last_leaf;
    if (read_note(pass, note, &checkpoint) < 0)
        return -1;
    if (checkpoint.size != size || size > pass->claim->head.size)
        return report_other_history(pass, checkpoint.size);
    if (store_tree_at(pass->claim->store, size, &tree, &last_leaf, err) < 0)
        return -1;
    struct hash root = merkle_root(&tree);
    return hash_equal(&root, &checkpoint.root) ? count_cosignatures(pass, note, size)
                                               : report_other_history(pass, size);
}

static int take_rows(struct witness_pass *pass, struct store *store, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    if (!cosigned_are_stored(store))
        return 0;
    int found =
        sql_query(&store->sql, "SELECT size, note FROM cosigned ORDER BY size", NULL, &row, err);
    for (; found > 0; found = sql_next(&store->sql, row, err))
        if (take_row(pass, sql_integer(row, 0), sql_bytes(row, 1, NULL), err) < 0)
            return -1;
    return found;
}

static int take_own_note(struct witness_pass *pass, const char *note)
{
    struct checkpoint checkpoint = {0};
    return read_note(pass, note, &checkpoint) < 0 ? -1
                                                  : count_cosignatures(pass, note, checkpoint.size);
}

/* Its place among the log's keys, or -1. */
static ssize_t place_of(const struct witness_claim *claim, const struct verifier_key *key)
{
    for (size_t i = 0; i < claim->keys->keys.count; i++)
        if (verifier_key_equal(&claim->keys->keys.items[i].key, key))
            return (ssize_t)i;
    return verifier_key_equal(claim->trusted, key) ? 0 : -1;
}

static int check_log_is_listed(const struct witness_pass *pass)
{
    const verifier_key_list logs = pass->claim->trust->policy.logs;
    LIST_EACH (key, logs)
        if (place_of(pass->claim, key) >= 0)
            return 0;
    return logs.count == 0
               ? 0
               : damage(pass, "key", NO_SEQ, "the trust file lists none of this log's keys");
}

/* NULL if the file does not have the key that signed the mark. */
static const struct verifier_key *marked_key(const struct witness_claim *claim,
                                             const struct stolen_mark *mark)
{
    struct checkpoint checkpoint = {0};
    struct error not_this_one;
    const struct verifier_key *key =
        key_chain_signer(claim->keys, claim->trusted, mark->checkpoint.size);
    return key && checkpoint_verify(mark->note, key, &checkpoint, &not_this_one) == 0 ? key : NULL;
}

/* The time matters too: a witness that lagged behind the mark would cosign a shorter fork. */
static bool was_witnessed_before(const struct witness_pass *pass, const struct stolen_mark *mark)
{
    LIST_EACH (step, pass->steps)
        if (step->covers >= pass->claim->needed && step->size <= mark->checkpoint.size &&
            step->time <= mark->time)
            return true;
    return false;
}

static bool is_vouched_for(const struct witness_claim *claim, const struct verifier_key *key)
{
    LIST_EACH (other, claim->also_trusted)
        if (verifier_key_equal(other, key))
            return true;
    return verifier_key_equal(claim->trusted, key);
}

/* The keys between the marked one and the next that the reviewer gave may all be the thief's. */
static uint64_t end_of_theft(const struct witness_claim *claim, size_t marked)
{
    const struct key_chain *chain = claim->keys;
    for (size_t i = marked + 1; i < chain->keys.count; i++)
        if (is_vouched_for(claim, &chain->keys.items[i].key))
            return chain->keys.items[i].first_size - 1;
    return NO_SEQ;
}

/* The thief's records from `first` to `end` must not vouch for the text of older ones. */
static int check_past_is_untouched(const struct witness_pass *pass, uint64_t first, uint64_t end)
{
    const struct witness_claim *claim = pass->claim;
    for (size_t i = 0; claim->erasures && i < claim->erasures->spans.count; i++) {
        uint64_t record = claim->erasures->spans.items[i].record;
        if (record >= first && record < end)
            return damage(pass, "stolen", record,
                          "this erasure was signed after the theft, and before the key that you "
                          "gave; give the first key that the operator made after the theft");
    }
    if (claim->first_unproven && claim->unproven_listed_by >= first &&
        claim->unproven_listed_by < end)
        return damage(pass, "stolen", claim->unproven_listed_by,
                      "the older records that this file repeats rest on that record, which the "
                      "thief may have added; put the archives in front of the file");
    return 0;
}

/* The thief can rotate too, so a later key counts only if it is the one that the reviewer gave. */
static int check_mark(struct witness_pass *pass, const struct stolen_mark *mark)
{
    const struct witness_claim *claim = pass->claim;
    const struct verifier_key *key = marked_key(claim, mark);
    uint64_t first = mark->checkpoint.size;
    ssize_t place = key ? place_of(claim, key) : -1;
    bool is_replaced =
        key && place_of(claim, claim->trusted) > place && place_of(claim, claim->signer) > place;
    if (!is_replaced && !was_witnessed_before(pass, mark))
        return damage(pass, "stolen", NO_SEQ,
                      "the key was stolen after %" PRIu64
                      " records, and these were not witnessed by then; "
                      "get the key that replaced it from the operator, and a file that it signed",
                      first);
    if (!key)
        return 0;
    uint64_t end = end_of_theft(claim, (size_t)place);
    if (check_past_is_untouched(pass, first, end) < 0)
        return -1;
    if (!pass->out->stolen)
        pass->out->stolen = json_array();
    json_array_append_new(pass->out->stolen,
                          json_pack("{s:o, s:I, s:o}", "key", key_to_json(key), "first",
                                    (json_int_t)first, "end",
                                    end != NO_SEQ ? json_integer((json_int_t)end) : json_null()));
    return 0;
}

static int check_marks(struct witness_pass *pass, struct error *err)
{
    const struct witness_claim *claim = pass->claim;
    LIST_EACH (mark, claim->trust->stolen) {
        bool is_ours = text_equal(mark->checkpoint.origin, claim->trusted->name);
        if (!is_ours && !claim->trust->is_for_many_logs)
            return error_coded(err, ERROR_INVALID_USAGE,
                               "the --stolen checkpoint is of the log %s, and this is %s",
                               mark->checkpoint.origin, claim->trusted->name);
        if (is_ours && check_mark(pass, mark) < 0)
            return -1;
    }
    return 0;
}

static int compare_steps(const void *left, const void *right)
{
    const struct witness_step *first = left, *second = right;
    if (first->size != second->size)
        return first->size < second->size ? -1 : 1;
    return (first->time > second->time) - (first->time < second->time);
}

/* The step that covers the most of what is needed, and of those the earliest. */
static const struct witness_step *best_step(const struct witness_pass *pass)
{
    const struct witness_step *best = NULL;
    uint64_t most = 0;
    LIST_EACH (step, pass->steps) {
        uint64_t covers = MIN(step->covers, pass->claim->needed);
        if (!best || covers > most || (covers == most && step->time < best->time)) {
            best = step;
            most = covers;
        }
    }
    return best;
}

static json_t *time_to_json(int64_t seconds)
{
    char text[TIMESTAMP_TEXT_SIZE];
    if (seconds == 0)
        return json_null();
    timestamp_format(seconds * MICROSECONDS_A_SECOND, text);
    text[strcspn(text, " ")] = 'T';
    return json_sprintf("%sZ", text);
}

static void summarise(const struct witness_pass *pass, const struct witness_step *best)
{
    struct witnessed *out = pass->out;
    size_t count = pass->steps.count;
    out->is_checked = true;
    out->needed = pass->claim->needed;
    out->names = json_array();
    out->steps = json_array();
    if (!best)
        return;
    out->records = best->covers;
    out->time = best->time;
    buffer_puts(&out->note, best->note);
    unsigned place = 0;
    LIST_EACH (node, pass->claim->trust->policy.nodes)
        if (node->threshold == 0 && best->signers >> place++ & 1)
            json_array_append_new(out->names, json_message(node->name));
    for (size_t i = count - MIN(count, MAX_LISTED_STEPS); i < count; i++) {
        const struct witness_step *step = &pass->steps.items[i];
        json_array_append_new(out->steps,
                              json_pack("{s:I, s:o}", "records", (json_int_t)step->covers, "time",
                                        time_to_json(step->time)));
    }
}

static int demand_quorum(struct witness_pass *pass)
{
    const struct trust *trust = pass->claim->trust;
    if (pass->steps.count > 1)
        qsort(pass->steps.items, pass->steps.count, sizeof *pass->steps.items, compare_steps);
    const struct witness_step *best = best_step(pass);
    summarise(pass, best);
    if (trust->policy.quorum == NO_NODE)
        return 0;
    if (!best)
        return damage(pass, "unwitnessed", 0,
                      "no checkpoint here has a quorum of cosignatures; check the trust file, or "
                      "ask for a copy made after 'sealcell audit witness'");
    if (best->covers >= pass->claim->needed || trust->allows_unwitnessed)
        return 0;
    if (best->size >= pass->claim->needed)
        return damage(pass, "unwitnessed", best->covers,
                      "this erased or repeated record rests on a later one that is not here; "
                      "verify the archive joined with the files that follow it");
    return damage(
        pass, "unwitnessed", best->covers,
        "no quorum vouches for the records from there on, so they are new or were rewritten; "
        "ask for a copy made after 'sealcell audit witness', or accept them with "
        "--allow-unwitnessed");
}

int witness_check(const struct witness_claim *claim, struct witnessed *out, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct witness_pass pass = {.claim = claim, .out = out, .arena = &arena};
    *out = (struct witnessed){.bad_record = NO_SEQ};
    if ((claim->trust && claim->note && take_own_note(&pass, claim->note) < 0) ||
        (claim->cosigned && take_entries(&pass, claim->cosigned) < 0) ||
        (claim->store && take_rows(&pass, claim->store, err) < 0))
        return -1;
    if (!claim->trust)
        return 0;
    return check_log_is_listed(&pass) < 0 || check_marks(&pass, err) < 0 ? -1
                                                                         : demand_quorum(&pass);
}

void witnessed_add_to_json(const struct witnessed *witnessed, json_t *verdict)
{
    if (witnessed->is_checked)
        json_object_set_new(verdict, "witnessed",
                            json_pack("{s:I, s:o, s:O, s:O, s:O*}", "records",
                                      (json_int_t)witnessed->records, "time",
                                      time_to_json(witnessed->time), "witnesses", witnessed->names,
                                      "steps", witnessed->steps, "stolen", witnessed->stolen));
}
