#include "audit/verify/tenant_export.h"

#include <inttypes.h>
#include <string.h>

#include "audit/format/erasure.h"
#include "audit/format/export_lines.h"
#include "audit/format/merkle_proof.h"
#include "audit/format/tenant_export.h"
#include "base/text.h"

void tenant_reader_free(struct tenant_reader *reader)
{
    json_decref(reader->header);
    json_decref(reader->closing);
    task_table_close(&reader->policies);
}

static json_t *parse_canonical(const char *line, size_t length)
{
    return length <= MAX_RECORD_SIZE && json_scan_object(line, length, NULL, 0)
               ? record_parse_small(line, length)
               : NULL;
}

static int bad_form(const struct tenant_reader *reader, const char *problem)
{
    return verdict_damage(reader->chain->verdict, DAMAGE_FORMAT, NO_RECORD, "%s", problem);
}

static int bad_signature(const struct tenant_reader *reader, const struct error *err)
{
    return verdict_damage(reader->chain->verdict, DAMAGE_SIGNATURE, NO_RECORD, "the checkpoint: %s",
                          err->message);
}

static int not_an_export(const struct tenant_reader *reader)
{
    return bad_form(reader, "the file does not begin as one from 'sealcell audit export --tenant'");
}

/* Nothing signs the header as a whole, so an unknown member could only mislead its reader. */
static int take_header(struct tenant_reader *reader, const char *line, size_t length,
                       struct error *err)
{
    static const char *const members[] = {TENANT_HEADER_MEMBER, "archived", "checkpoint",
                                          "cosigned",           "tenant",   NULL};
    json_t *header = reader->header = parse_canonical(line, length);
    const char *note = record_name(header, "checkpoint");
    uint64_t version = 0;
    if (record_count(header, TENANT_HEADER_MEMBER, &version) && version > TENANT_EXPORT_VERSION)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the file is in a format that this release does not know; use a newer "
                           "sealcell");
    if (version != TENANT_EXPORT_VERSION || !note || !record_name(header, "tenant") ||
        !record_count(header, "archived", &reader->chain->verdict->archived) ||
        json_check_fields(header, members, err) < 0)
        return not_an_export(reader);
    if (checkpoint_parse(note, &reader->checkpoint, err) < 0)
        return bad_signature(reader, err);
    reader->chain->cosigned = json_incref(json_object_get(header, COSIGNED_MEMBER));
    return task_table_open(&reader->policies, err);
}

static int take_gap(struct tenant_reader *reader, const char *line, size_t length,
                    struct error *err)
{
    struct chain *chain = reader->chain;
    AUTO_JSON *gap = parse_canonical(line, length);
    const json_t *hashes = json_object_get(gap, TENANT_GAP_MEMBER);
    uint64_t end = 0;
    size_t used = 0;
    if (json_object_size(gap) != 2 || !record_count(gap, "end", &end) || end <= chain->tree.size ||
        chain->follows_gap)
        return bad_form(reader, "a line that stands for others' records is not valid, or is moved");
    while (chain->tree.size < end) {
        struct hash root;
        if (!hash_from_json(json_array_get(hashes, used++), &root))
            break;
        if (chain_subtree(chain, tenant_gap_level(chain->tree.size, end), &root, err) < 0)
            return -1;
    }
    if (chain->tree.size == end && used == json_array_size(hashes))
        return 0;
    return bad_form(reader, "the hashes that stand for others' records do not fit their gap: they "
                            "were changed, or the line before them is missing");
}

int tenant_reader_has_policy(struct tenant_reader *reader, const char *digest, struct error *err)
{
    const struct task_progress *seen = task_table_find(&reader->policies, digest, digest, err);
    return seen ? seen->records > 0 : -1;
}

static int refuse_offered_policy(const struct tenant_reader *reader)
{
    return verdict_damage(reader->chain->verdict, DAMAGE_SNAPSHOT, NO_RECORD,
                          "the policy snapshot %s is changed, repeated or out of place",
                          reader->offered);
}

static int take_policy(struct tenant_reader *reader, const char *line, size_t length,
                       struct error *err)
{
    const struct chain *chain = reader->chain;
    AUTO_BUFFER struct buffer snapshot = {0};
    if (length > MAX_RECORD_SIZE || !tenant_line_policy(line, length, &snapshot))
        return bad_form(reader, "a policy's line is not valid");
    sha256_hex(buffer_text(&snapshot), snapshot.length, reader->offered);
    struct task_progress *seen =
        task_table_find(&reader->policies, reader->offered, reader->offered, err);
    if (!seen)
        return -1;
    if (seen->records++ > 0)
        return refuse_offered_policy(reader);
    return chain->visit ? chain->visit(chain->context, NO_RECORD, line, length, err) : 0;
}

/* An erasure may have deleted the snapshot that a stub names. */
static int check_policy(struct tenant_reader *reader, bool is_stub, struct error *err)
{
    const struct record_facts *record = &reader->chain->record;
    const char *digest = buffer_text(&record->policy_digest);
    if (reader->offered[0] && !text_equal(reader->offered, digest))
        return refuse_offered_policy(reader);
    reader->offered[0] = '\0';
    int found = *digest && !is_stub ? tenant_reader_has_policy(reader, digest, err) : 1;
    if (found == 0)
        return verdict_damage(reader->chain->verdict, DAMAGE_SNAPSHOT, record->seq,
                              "its policy snapshot %s is missing", digest);
    return found < 0 ? -1 : 0;
}

static void count_record(struct tenant_reader *reader, const struct record_facts *record)
{
    reader->records++;
    if (!record->has_tenant_seq || reader->has_live_record)
        return;
    reader->has_live_record = record->seq >= reader->chain->verdict->archived;
    if (reader->has_live_record)
        reader->first_live_number = record->tenant_seq;
    else
        reader->in_archived_part++;
}

static int take_record(struct tenant_reader *reader, const char *line, size_t length,
                       struct error *err)
{
    struct chain *chain = reader->chain;
    const struct record_facts *record = &chain->record;
    const char *tenant = record_name(reader->header, "tenant");
    const struct hash leaf = record_leaf(line, length);
    if (chain_line(chain, line, length, &leaf, err) < 0 ||
        check_policy(reader, erasure_is_stub(line, length), err) < 0)
        return -1;
    if (record->tenant.length == 0 && text_equal(record->type.data, ROTATION_TYPE))
        return 0;
    if (!text_equal(buffer_text(&record->tenant), tenant))
        return verdict_damage(chain->verdict, DAMAGE_FOREIGN, record->seq,
                              "it is not a record of tenant %s", tenant);
    count_record(reader, record);
    if (record->has_tenant_seq && text_equal(record->type.data, TENANT_EXPORT_TYPE))
        reader->closing = record_parse_small(line, length);
    return 0;
}

int tenant_reader_line(struct tenant_reader *reader, const char *line, size_t length,
                       struct error *err)
{
    enum tenant_line kind = tenant_line_kind(line, length);
    if (!reader->header)
        return take_header(reader, line, length, err);
    json_decref(reader->closing);
    reader->closing = NULL;
    if (kind == TENANT_LINE_HEADER)
        return bad_form(reader, "the file holds a second export");
    if (kind == TENANT_LINE_RECORD)
        return take_record(reader, line, length, err);
    if (reader->offered[0])
        return refuse_offered_policy(reader);
    return (kind == TENANT_LINE_GAP ? take_gap : take_policy)(reader, line, length, err);
}

/* The closing record has the tenant's last number, so nothing can be missing after the others. */
static int check_ending(struct tenant_reader *reader, struct error *err)
{
    const struct chain *chain = reader->chain;
    struct checkpoint *checkpoint = &reader->checkpoint;
    if (!reader->closing || chain->tree.size < checkpoint->size)
        return verdict_damage(chain->verdict, DAMAGE_TRUNCATED, NO_RECORD,
                              "the file does not end with the record of this export, so the "
                              "tenant's last records may be missing");
    if (key_chain_verify_checkpoint(&chain->keys, &chain->verdict->key,
                                    record_name(reader->header, "checkpoint"), checkpoint, err) < 0)
        return bad_signature(reader, err);
    struct hash root = merkle_root(&chain->tree);
    if (chain->tree.size == checkpoint->size && hash_equal(&root, &checkpoint->root))
        return 0;
    return verdict_damage(chain->verdict, DAMAGE_ROOT, NO_RECORD,
                          "the records and hashes are not those that the checkpoint signs");
}

/* Numbers may skip in the archived part, so the closing record says how many that part has. */
static int check_archived_part(const struct tenant_reader *reader, struct tenant_totals *totals)
{
    struct verdict *verdict = reader->chain->verdict;
    const json_t *archived = json_object_get(reader->closing, "archived");
    uint64_t before = 0;
    uint64_t records = 0;
    if (!record_count(reader->closing, "numbered_from", &totals->numbered_from) ||
        !record_count(archived, "before", &before) ||
        !record_count(archived, "records", &records) ||
        !record_count(archived, "omitted", &totals->omitted))
        return bad_form(reader, "the record of this export is not valid");
    if (before != verdict->archived)
        return verdict_damage(verdict, DAMAGE_ARCHIVE, NO_RECORD,
                              "the first line and the last disagree on what is archived");
    if (reader->has_live_record && reader->first_live_number == records &&
        reader->in_archived_part + totals->omitted == records)
        return 0;
    return verdict_damage(verdict, DAMAGE_TENANT_SEQ, NO_RECORD,
                          "the records left out are not the %" PRIu64 " that are archived",
                          totals->omitted);
}

int tenant_reader_finish(struct tenant_reader *reader, struct error *err)
{
    struct chain *chain = reader->chain;
    struct tenant_totals *totals = &chain->verdict->tenant_export;
    if (!reader->header)
        return not_an_export(reader);
    if (check_ending(reader, err) < 0 || check_archived_part(reader, totals) < 0)
        return -1;
    buffer_puts(&chain->verdict->checkpoint, record_name(reader->header, "checkpoint"));
    if (chain_finish(chain, reader->checkpoint.size, err) < 0)
        return -1;
    buffer_puts(&totals->tenant, record_name(reader->header, "tenant"));
    buffer_puts(&totals->time, chain->record.time.data);
    totals->records = reader->records;
    return 0;
}

int verify_tenant_export(struct chain *chain, int fd, struct error *err)
{
    AUTO_EXPORT_LINES struct export_lines lines = {.source.fd = fd};
    AUTO_TENANT_READER struct tenant_reader reader = {chain};
    for (;;) {
        int more = export_lines_next(&lines, !reader.header, err);
        if (more <= 0)
            return more < 0 ? -1 : tenant_reader_finish(&reader, err);
        if (tenant_reader_line(&reader, lines.line, lines.length, err) < 0)
            return -1;
    }
}
