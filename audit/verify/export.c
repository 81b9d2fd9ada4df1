/* Verifying an export against one checkpoint, archives, or both in a row. */
#include <inttypes.h>
#include <string.h>

#include "audit/format/export_lines.h"
#include "audit/format/record.h"
#include "audit/format/tenant_export.h"
#include "audit/verify/source.h"
#include "base/text.h"

/* Archives and an export may follow each other, each with its own header. */
struct export_check {
    struct chain *chain;
    struct verdict *verdict;
    const struct checkpoint *checkpoint; /* may be NULL */
    struct segment segment;              /* the latest header */
    bool is_superseded;                  /* an earlier header had a newer key than that one */
    uint64_t kept_to_come;
    struct verifier_key first_signer; /* of the first archive; its name is empty without one */
};

static int report_retired_signer(const struct export_check *check)
{
    return verdict_damage(check->verdict, DAMAGE_SIGNATURE, NO_RECORD,
                          "the archive is not signed by the key that its own rotations lead to");
}

/* Otherwise a retired key could copy in its own rotation record, and pose as its successor. */
static int check_archive_end(const struct export_check *check)
{
    const struct segment *segment = &check->segment;
    char root[SHA256_HEX_SIZE];
    segment_format_root(&check->chain->tree, root);
    if (!text_equal(root, segment->root))
        return verdict_damage(check->verdict, DAMAGE_ARCHIVE, NO_RECORD,
                              "the records are not those that the archive's first line signs");
    if (!check->is_superseded && !key_chain_ends_with(&check->chain->keys, &segment->key))
        return report_retired_signer(check);
    return 0;
}

static int check_root(const struct export_check *check)
{
    const struct merkle_tree *tree = &check->chain->tree;
    if (check->segment.end > 0 && tree->size == check->segment.end && check_archive_end(check) < 0)
        return -1;
    if (!check->checkpoint || tree->size != check->checkpoint->size)
        return 0;
    struct hash root = merkle_root(tree);
    if (hash_equal(&root, &check->checkpoint->root))
        return 0;
    return verdict_damage(check->verdict, DAMAGE_ROOT, NO_RECORD,
                          "the %" PRIu64 " records are not those that the checkpoint signs: the "
                          "last one was changed, or the chain was rewritten",
                          tree->size);
}

static int check_segment_is_whole(const struct export_check *check)
{
    uint64_t size = check->chain->tree.size;
    if (size >= check->segment.end && check->kept_to_come == 0)
        return 0;
    return verdict_damage(check->verdict, DAMAGE_TRUNCATED, size,
                          "it is missing: the file is shorter than its first line says");
}

static int end_kept_lines(struct export_check *check)
{
    struct chain *chain = check->chain;
    char root[SHA256_HEX_SIZE];
    chain_end_cut(chain);
    segment_format_root(&check->segment.before, root);
    chain->cut.is_signed_for = check->segment.end > 0;
    if (text_equal(chain->cut.kept_sha256, check->segment.kept_sha256) &&
        text_equal(chain->cut.root, root) &&
        hash_equal(&chain->completed.roots[0], &check->segment.prev))
        return 0;
    return verdict_damage(check->verdict, DAMAGE_ARCHIVE, NO_RECORD,
                          "the line that stands for the first %" PRIu64 " records disagrees with "
                          "them",
                          chain->cut.size);
}

/*
 * An erasure signs its archive again, perhaps with a newer key than that of the archives after it.
 * Their signatures then count for nothing, so a later file or a checkpoint must cover them.
 */
static int read_header(struct export_check *check, const char *line, size_t length,
                       struct error *err)
{
    AUTO_KEY_CHAIN struct key_chain own = {0};
    struct key_chain *keys = &check->chain->keys;
    struct segment *segment = &check->segment;
    struct erasures *erasures = &check->verdict->erasures;
    check->is_superseded = erasures->carried &&
                           segment_read(line, length, &own, segment, err) == 0 &&
                           segment->end > 0 && key_chain_has(keys, &segment->key) &&
                           !key_chain_ends_with(keys, &segment->key);
    if (check->is_superseded)
        return 0;
    if (segment_read(line, length, keys, segment, err) < 0)
        return -1;
    AUTO_JSON *lines = segment_erasures(line, length);
    return lines ? erasures_carry(erasures, lines, &segment->key, err) : 0;
}

static int take_header(struct export_check *check, const char *line, size_t length,
                       struct error *err)
{
    struct chain *chain = check->chain;
    const struct segment *segment = &check->segment;
    if (check_segment_is_whole(check) < 0)
        return -1;
    if (read_header(check, line, length, err) < 0)
        return err->code
                   ? -1
                   : verdict_damage(check->verdict, DAMAGE_ARCHIVE, NO_RECORD, "%s", err->message);
    if (segment->end == 0 && segment->before.size == 0)
        return verdict_damage(check->verdict, DAMAGE_FORMAT, chain->tree.size, "it is no record");
    if (segment->end > 0 && !check->first_signer.name[0])
        check->first_signer = segment->key;
    if (segment->end > 0 && chain->keys.keys.count == 0 &&
        !verifier_key_equal(&segment->key, &check->first_signer))
        return verdict_damage(check->verdict, DAMAGE_SIGNATURE, NO_RECORD,
                              "the archives are not of one log");
    if (chain->tree.size == 0 && segment->before.size > 0 && chain_skip_to(chain, segment, err) < 0)
        return -1;
    if (segment->before.size != chain->tree.size)
        return verdict_damage(check->verdict, DAMAGE_SEQUENCE, chain->tree.size,
                              "it is missing or moved: the next file starts at record %" PRIu64,
                              segment->before.size);
    if (chain_begin_cut(chain, segment->before.size) < 0)
        return -1;
    AUTO_JSON *header = record_parse_small(line, length);
    json_decref(chain->cosigned);
    chain->cosigned = json_incref(json_object_get(header, COSIGNED_MEMBER));
    check->kept_to_come = segment->kept;
    return segment->kept == 0 ? end_kept_lines(check) : 0;
}

/* Any other line could mislead: even with no task, a stub can vouch for the stubs that follow. */
static bool is_bookkeeping(const struct record_facts *record)
{
    return record->task.length == 0 && (text_equal(record->type.data, ROTATION_TYPE) ||
                                        text_equal(record->type.data, ARCHIVE_TYPE));
}

static void note_unproven(const struct export_check *check)
{
    struct unproven_lines *unproven = &check->chain->unproven;
    const struct record_facts *record = &check->chain->record;
    if (is_bookkeeping(record) || unproven->are_present)
        return;
    *unproven =
        (struct unproven_lines){.are_present = true, .first = record->seq, .listed_by = NO_RECORD};
    memcpy(unproven->sha256, check->segment.kept_sha256, sizeof unproven->sha256);
}

static int take_line(struct export_check *check, const char *line, size_t length, struct error *err)
{
    struct chain *chain = check->chain;
    if (segment_is_header(line, length))
        return take_header(check, line, length, err);
    if (check->kept_to_come > 0) {
        bool is_new = check->verdict->archived == chain->tree.size;
        if (chain_kept_line(chain, line, length, is_new, err) < 0)
            return -1;
        if (is_new)
            note_unproven(check);
        return --check->kept_to_come == 0 ? end_kept_lines(check) : 0;
    }
    if (tenant_line_kind(line, length) == TENANT_LINE_HEADER)
        return verdict_damage(check->verdict, DAMAGE_FORMAT, chain->tree.size,
                              "it begins one tenant's export; verify that with --tenant-export");
    const struct hash leaf = record_leaf(line, length);
    return chain_line(chain, line, length, &leaf, err);
}

static int take_lines(struct export_check *check, int fd, struct error *err)
{
    AUTO_EXPORT_LINES struct export_lines lines = {.source.fd = fd};
    while (check_root(check) == 0) {
        uint64_t size = check->chain->tree.size;
        int more = export_lines_next(&lines, size == 0 || size == check->segment.end, err);
        if (more <= 0)
            return more < 0 ? -1 : check_segment_is_whole(check);
        if (take_line(check, lines.line, lines.length, err) < 0)
            break;
    }
    return -1;
}

static int check_archive_signers(const struct export_check *check)
{
    const struct key_chain *keys = &check->chain->keys;
    const struct verifier_key *trusted = &check->verdict->key;
    if (!check->first_signer.name[0])
        return 0;
    if (keys->keys.count == 0
            ? !verifier_key_equal(&check->first_signer, trusted)
            : !key_chain_has(keys, &check->first_signer) || !key_chain_has(keys, trusted))
        return verdict_damage(check->verdict, DAMAGE_SIGNATURE, NO_RECORD,
                              "the archive is not signed by the trusted key; if the key was "
                              "rotated since, pass an earlier one");
    /* An archive names later keys too, and they vouch for nothing past its end. */
    uint64_t size = check->chain->tree.size;
    if (size > check->segment.end && keys->keys.count > 0 &&
        size < keys->keys.items[keys->keys.count - 1].first_size)
        return verdict_damage(
            check->verdict, DAMAGE_TRUNCATED, size,
            "it is missing: the log ends before a rotation that the archive names");
    return 0;
}

static int finish_archive(const struct export_check *check, struct error *err)
{
    struct chain *chain = check->chain;
    if (check->segment.end == 0)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the file is not an archive, or does not end with one; verify an export "
                           "with --export and --checkpoint");
    if (chain->since_note && chain->since.size > check->segment.end)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the archive ends before the --since checkpoint does; put the rest of "
                           "the log after it");
    if (check->is_superseded)
        return report_retired_signer(check);
    /* Only the newest key may vouch for stubs: an older one could alter what that one signed. */
    struct erasures *erasures = &check->verdict->erasures;
    if (key_chain_ends_with(&chain->keys, &erasures->carrier) &&
        erasures_take_carried(erasures, chain->tree.size, err) < 0)
        return verdict_erasure_damage(check->verdict, err);
    return chain_finish(chain, check->segment.end, err);
}

static int bad_signature(const struct chain *chain, const struct error *err)
{
    return verdict_damage(chain->verdict, DAMAGE_SIGNATURE, NO_RECORD, "the checkpoint: %s",
                          err->message);
}

/* A cut may have taken the rotation that brought in the checkpoint's key. */
static int maybe_cut_short(const struct chain *chain, const struct error *err)
{
    return verdict_damage(chain->verdict, DAMAGE_SIGNATURE, chain->tree.size,
                          "the export ends there, short of its checkpoint, perhaps before a "
                          "rotation; the checkpoint: %s",
                          err->message);
}

/* Which key must have signed is known only once the rotations have been read. */
int verify_export(struct chain *chain, int fd, const char *note, struct error *err)
{
    struct checkpoint checkpoint = {0};
    struct export_check check = {chain, chain->verdict, note ? &checkpoint : NULL};
    if (note && checkpoint_parse(note, &checkpoint, err) < 0)
        return bad_signature(chain, err);
    int result = take_lines(&check, fd, err);
    if (result < 0 && chain->verdict->damage != DAMAGE_ROOT)
        return -1;
    if (note &&
        key_chain_verify_checkpoint(&chain->keys, &chain->verdict->key, note, &checkpoint, err) < 0)
        return chain->tree.size < checkpoint.size ? maybe_cut_short(chain, err)
                                                  : bad_signature(chain, err);
    if (result < 0 || check_archive_signers(&check) < 0)
        return -1;
    return note ? chain_finish(chain, checkpoint.size, err) : finish_archive(&check, err);
}
