#include "audit/receipt/check.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "audit/format/merkle_proof.h"
#include "audit/format/record.h"
#include "audit/format/rotation.h"
#include "base/text.h"

struct receipt {
    const char *task, *tenant, *checkpoint;
    const char *snapshot; /* NULL where it was erased */
    json_t *records, *rotations, *erasures;
};

/* Nothing signs the file as a whole, so an unknown member could only mislead its reader. */
static int unpack(json_t *file, struct receipt *out, struct receipt_verdict *verdict,
                  struct error *err)
{
    json_error_t problem;
    uint64_t version = 0;
    if (!text_equal(json_get_string(file, "format"), RECEIPT_FORMAT) ||
        !record_count(file, "v", &version))
        return receipt_damage(verdict, "format", NO_RECORD,
                              "not a receipt, as 'sealcell audit receipt' prints one");
    if (version < RECEIPT_VERSION || version > NEWEST_RECEIPT_VERSION)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the receipt is of version %" PRIu64
                           ", and this release knows only 1 to %d",
                           version, NEWEST_RECEIPT_VERSION);
    json_t *checked = NULL, *snapshot = NULL, *cosigned = NULL;
    if (json_unpack_ex(file, &problem, JSON_STRICT,
                       "{s:o, s:o, s:s, s:s, s:s, s:o, s:o, s:o, s?o, s?o}", "format", &checked,
                       "v", &checked, "task", &out->task, "tenant", &out->tenant, "checkpoint",
                       &out->checkpoint, "snapshot", &snapshot, "records", &out->records,
                       "rotations", &out->rotations, "erasures", &out->erasures, COSIGNED_MEMBER,
                       &cosigned) < 0)
        return receipt_damage(verdict, "format", NO_RECORD, "not a receipt: %s", problem.text);
    if (!json_is_array(out->records) || !json_is_array(out->rotations))
        return receipt_damage(verdict, "format", NO_RECORD,
                              "not a receipt: \"records\" and \"rotations\" must be arrays");
    if (out->erasures && (version == RECEIPT_VERSION || json_array_size(out->erasures) == 0))
        return receipt_damage(verdict, "format", NO_RECORD,
                              "not a receipt: \"erasures\" needs version 2 and a list of records");
    if (cosigned && version == RECEIPT_VERSION)
        return receipt_damage(verdict, "format", NO_RECORD,
                              "not a receipt: \"" COSIGNED_MEMBER "\" needs version 2");
    out->snapshot = json_string_value(snapshot);
    if (!out->snapshot && !(out->erasures && json_is_null(snapshot)))
        return receipt_damage(verdict, "format", NO_RECORD,
                              "not a receipt: \"snapshot\" must be a string");
    if (json_array_size(out->rotations) > MAX_ROTATIONS)
        return receipt_damage(verdict, "format", NO_RECORD,
                              "it has more than the cap of %d key rotations", MAX_ROTATIONS);
    return 0;
}

/* Reads one {line, proof}, and requires that the checkpoint covers the line. */
static int read_entry(const json_t *entry, struct record_facts *record,
                      struct receipt_verdict *verdict)
{
    const char *line = json_get_string(entry, "line");
    struct merkle_proof proof;
    struct error problem;
    if (!line || !merkle_proof_from_json(json_object_get(entry, "proof"), &proof) ||
        json_object_size(entry) != 2)
        return receipt_damage(verdict, "format", NO_RECORD,
                              "a record is not a \"line\" with a \"proof\" of base64 hashes");
    if (record_read(line, strlen(line), record, &problem) < 0)
        return receipt_damage(verdict, "format", NO_RECORD, "a record: %s", problem.message);
    struct hash leaf = record_leaf(line, strlen(line));
    struct tree_head tree = {verdict->checkpoint.size, verdict->checkpoint.root};
    if (!merkle_verify_inclusion(&proof, record->seq, &leaf, &tree))
        return receipt_damage(verdict, "inclusion", record->seq,
                              "the checkpoint does not sign it: it or its proof was changed");
    return 0;
}

static int check_checkpoint(const struct receipt *receipt, const struct verifier_key *key,
                            struct receipt_verdict *verdict)
{
    struct key_chain *chain = &verdict->keys;
    AUTO_RECORD_FACTS struct record_facts record = {0};
    struct error problem;
    for (size_t i = 0; i < json_array_size(receipt->rotations); i++) {
        const char *line = json_get_string(json_array_get(receipt->rotations, i), "line");
        if (key_chain_add(chain, line ? line : "", line ? strlen(line) : 0, &problem) < 0)
            return receipt_damage(verdict, "key", NO_RECORD, "rotation %zu: %s", i + 1,
                                  problem.message);
    }
    if (key_chain_verify_checkpoint(chain, key, receipt->checkpoint, &verdict->checkpoint,
                                    &problem) < 0)
        return receipt_damage(verdict, "signature", NO_RECORD, "the checkpoint: %s",
                              problem.message);
    verdict->signer = *key_chain_signer(chain, key, verdict->checkpoint.size);
    for (size_t i = 0; i < json_array_size(receipt->rotations); i++) {
        uint64_t previous = record.seq;
        if (read_entry(json_array_get(receipt->rotations, i), &record, verdict) < 0)
            return -1;
        if (i > 0 && record.seq <= previous)
            return receipt_damage(verdict, "key", record.seq, "rotation %zu is repeated or moved",
                                  i + 1);
    }
    return 0;
}

static int check_place(const struct receipt *receipt, const struct record_facts *record,
                       struct receipt_verdict *verdict)
{
    if (record->task.length == 0 || !text_equal(record->task.data, receipt->task) ||
        !text_equal(record->tenant.data, receipt->tenant))
        return receipt_damage(verdict, "foreign", record->seq,
                              "it is not a record of task %s of tenant %s", receipt->task,
                              receipt->tenant);
    if (record->task_seq != verdict->records)
        return receipt_damage(verdict, "task_seq", record->seq,
                              "a record is missing, repeated or moved: its \"task_seq\" is %" PRIu64
                              ", but %" PRIu64 " come before it",
                              record->task_seq, verdict->records);
    verdict->records++;
    return 0;
}

static void note_artifacts(const char *line, struct receipt_verdict *verdict)
{
    AUTO_JSON *record = record_parse(line, strlen(line));
    json_t *artifacts = json_object_get(record, "artifacts");
    if (json_array_size(artifacts) == 0)
        return; /* a repeated `destroying` does not take back the files of the first */
    json_decref(verdict->artifacts);
    verdict->artifacts = json_incref(artifacts);
}

static int follow_transition(const struct record_facts *record, const char *line,
                             struct receipt_verdict *verdict)
{
    if (!state_may_follow(verdict->state, record->state))
        return receipt_damage(verdict, "transition", record->seq, "task %s cannot go from %s to %s",
                              record->task.data, state_name(verdict->state),
                              record->state_name.length ? record->state_name.data : "no state");
    if (record->gap_in_proof)
        return receipt_damage(verdict, "proof", record->seq,
                              "task %s is called destroyed, but cleanup.%s does not prove it",
                              record->task.data, record->gap_in_proof);
    verdict->state = record->state;
    verdict->is_weakened |= record->is_weakened;
    if (record->state == STATE_CREATED) {
        buffer_puts(&verdict->policy_digest, buffer_text(&record->policy_digest));
        verdict->is_creation_erased = erasure_is_stub(line, strlen(line));
    }
    if (record->state == STATE_DESTROYING)
        note_artifacts(line, verdict);
    return 0;
}

static int check_lifecycle(const struct receipt *receipt, struct receipt_verdict *verdict)
{
    AUTO_RECORD_FACTS struct record_facts record = {0};
    uint64_t earliest = 0;
    for (size_t i = 0; i < json_array_size(receipt->records); i++) {
        const json_t *entry = json_array_get(receipt->records, i);
        if (read_entry(entry, &record, verdict) < 0 || check_place(receipt, &record, verdict) < 0)
            return -1;
        if (record.seq < earliest)
            return receipt_damage(verdict, "task_seq", record.seq,
                                  "the log has it before the record that it follows");
        verdict->end = earliest = record.seq + 1;
        if (record.is_transition &&
            follow_transition(&record, json_get_string(entry, "line"), verdict) < 0)
            return -1;
    }
    if (verdict->state == STATE_NONE)
        return receipt_damage(verdict, "task_seq", NO_RECORD,
                              "the record that created task %s is missing", receipt->task);
    return 0;
}

/* A receipt is of one task, so no other task's erasure belongs in it. */
static int check_erasure_entries(const struct receipt *receipt, struct receipt_verdict *verdict)
{
    AUTO_RECORD_FACTS struct record_facts record = {0};
    for (size_t i = 0; i < json_array_size(receipt->erasures); i++) {
        const json_t *entry = json_array_get(receipt->erasures, i);
        uint64_t previous = record.seq;
        if (read_entry(entry, &record, verdict) < 0)
            return -1;
        verdict->end = MAX(verdict->end, record.seq + 1);
        const char *line = json_get_string(entry, "line");
        AUTO_JSON *erasure = record_parse_small(line, strlen(line));
        if (record.seq <= previous || !text_equal(record.type.data, ERASURE_TYPE) ||
            !text_equal(record_name(erasure, "erased_task"), receipt->task) ||
            !text_equal(record_name(erasure, "tenant_name"), receipt->tenant))
            return receipt_damage(verdict, "erasure", record.seq,
                                  "it is repeated, moved or not an erasure of task %s",
                                  receipt->task);
    }
    return 0;
}

static int check_erasures(const struct receipt *receipt, struct receipt_verdict *verdict)
{
    AUTO_RECORD_FACTS struct record_facts record = {0};
    const json_t *lists[] = {receipt->rotations, receipt->records, receipt->erasures};
    struct erasures *erasures = &verdict->erasures;
    struct error problem;
    if (check_erasure_entries(receipt, verdict) < 0)
        return -1;
    int result = 0;
    for (size_t list = 0; list < COUNT_OF(lists); list++) {
        for (size_t i = 0; result == 0 && i < json_array_size(lists[list]); i++) {
            const char *line = json_get_string(json_array_get(lists[list], i), "line");
            if (record_read(line, strlen(line), &record, &problem) < 0 ||
                erasures_line(erasures, &record, line, strlen(line), &problem) < 0)
                result = -1;
        }
    }
    if (result < 0 || erasures_finish(erasures, &problem) < 0)
        return receipt_damage(verdict, "erasure", erasures->bad_record, "%s", problem.message);
    return 0;
}

static int check_snapshot(const struct receipt *receipt, struct receipt_verdict *verdict)
{
    char digest[SHA256_HEX_SIZE];
    const char *snapshot = receipt->snapshot ? receipt->snapshot : "";
    if (!receipt->snapshot && verdict->is_creation_erased)
        return 0;
    sha256_hex(snapshot, strlen(snapshot), digest);
    if (text_equal(digest, buffer_text(&verdict->policy_digest)))
        return 0;
    return receipt_damage(verdict, "snapshot", NO_RECORD,
                          "the policy snapshot is not the one that task %s ran under",
                          receipt->task);
}

int receipt_check(json_t *file, const struct verifier_key *key, struct receipt_verdict *verdict,
                  struct error *err)
{
    struct receipt receipt = {.snapshot = ""};
    if (unpack(file, &receipt, verdict, err) < 0 || check_checkpoint(&receipt, key, verdict) < 0 ||
        check_lifecycle(&receipt, verdict) < 0 || check_erasures(&receipt, verdict) < 0 ||
        check_snapshot(&receipt, verdict) < 0)
        return -1;
    verdict->receipt = json_incref(file);
    buffer_puts(&verdict->task, receipt.task);
    buffer_puts(&verdict->tenant, receipt.tenant);
    return 0;
}
