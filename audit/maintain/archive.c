#include "audit/maintain/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/format/timestamp.h"
#include "audit/maintain/carried.h"
#include "audit/maintain/exclusion.h"
#include "audit/store/archived.h"
#include "audit/store/tenant_index.h"
#include "audit/verify/source.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"

enum {
    WRITE_CHUNK = 256 * 1024
};

struct snapshot_use {
    uint64_t seq;
    char prefix[SNAPSHOT_PREFIX_LENGTH + 1];
};

struct move {
    const struct archive_request *request;
    struct archived *range;
    char root[SHA256_HEX_SIZE]; /* of the tree at the range's end */
    struct record_facts facts;
    int fd;
    struct buffer pending;
    struct digest digest;
    struct verdict verdict; /* of the live log */
    struct store *store;
    json_t *carried;
    struct arena arena;
    LIST(struct snapshot_use) snapshot_uses;
};

static int refuse_existing(const char *path, struct error *err)
{
    return error_coded(err, ERROR_INVALID_USAGE, "%s exists, and an archive never replaces a file",
                       path);
}

static int refuse_damage(const struct verdict *verdict, const char *what, struct error *err)
{
    if (verdict->damage == DAMAGE_NONE)
        return -1;
    return error_coded(err, ERROR_AUDIT_DAMAGED,
                       "nothing was archived, since %s does not verify (%s): %s", what,
                       damage_name(verdict->damage), verdict->problem.message);
}

static int note_carried(void *context, uint64_t seq, const char *line, size_t length,
                        struct error *err)
{
    struct move *move = context;
    (void)err;
    if (seq < move->store->key_first_size)
        carried_note(move->carried, move->store, line, length);
    return 0;
}

/* Verify first: otherwise the next signature would vouch for records that were tampered with. */
static int verify_live_log(struct move *move, struct store *store, struct error *err)
{
    AUTO_CHAIN struct chain chain = {.visit = note_carried, .context = move};
    move->verdict.key = store->key;
    move->store = store;
    if (chain_start(&chain, &move->verdict, NULL, err) < 0 || verify_store(&chain, store, err) < 0)
        return refuse_damage(&move->verdict, "the log", err);
    return 0;
}

static int stop_at_recent(void *context, uint64_t seq, const char *line, size_t length,
                          struct error *err)
{
    struct move *move = context;
    int64_t timestamp = 0;
    if (seq < move->range->first)
        return 0;
    if (seq >= move->range->end)
        return 1;
    if (record_read(line, length, &move->facts, err) < 0)
        return -1;
    if (timestamp_parse(move->facts.time.data, false, &timestamp) &&
        timestamp < move->request->before)
        return 0;
    move->range->end = seq;
    return 1;
}

static int choose_range(struct move *move, struct store *store, struct error *err)
{
    struct archived *range = move->range;
    if (verify_live_log(move, store, err) < 0 || store_first_live(store, &range->first, err) < 0)
        return -1;
    uint64_t size = move->verdict.records;
    uint64_t keep = move->request->keep;
    range->end = size - range->first > keep ? size - keep : range->first;
    return move->request->before == INT64_MAX ? 0
                                              : store_each_line(store, stop_at_recent, move, err);
}

int archive_sign_header(struct store *store, json_t *header, uint64_t end, struct buffer *line,
                        struct error *err)
{
    AUTO_SIGNING_KEY struct signing_key *key = NULL;
    struct merkle_tree at_end;
    struct hash last;
    seq_list seqs;
    if (store_tree_at(store, end, &at_end, &last, err) < 0 ||
        store_rotation_seqs(store, &seqs, err) < 0 || store_load_signing_key(store, &key, err) < 0)
        return -1;
    AUTO_JSON *rotations = json_array();
    LIST_EACH (seq, seqs) {
        AUTO_BUFFER struct buffer rotation = {0};
        if (store_line(store, *seq, &rotation, err) < 0)
            return -1;
        json_array_append_new(rotations, json_stringn(rotation.data, rotation.length));
    }
    AUTO_JSON *cosigned = NULL;
    if (cosigned_for_file(store, at_end.size, at_end.size, &cosigned, err) < 0)
        return -1;
    if (cosigned)
        json_object_set(header, COSIGNED_MEMBER, cosigned);
    segment_sign(header, &at_end, rotations, key);
    json_append_canonical(line, header);
    buffer_putc(line, '\n');
    return 0;
}

static int add_erasures(struct move *move, struct store *store, json_t *header, struct error *err)
{
    bool has_stubs = false;
    LIST_EACH (span, move->verdict.erasures.spans) {
        AUTO_BUFFER struct buffer line = {0};
        if (span->first_stub >= move->range->end)
            continue;
        if (store_line(store, span->record, &line, err) < 0)
            return -1;
        json_array_append_new(move->carried, json_stringn(line.data, line.length));
        has_stubs = true;
    }
    AUTO_JSON *lines = carried_past(move->carried, move->range->end);
    if (has_stubs || json_array_size(lines) > 0)
        segment_add_erasures(header, lines);
    return 0;
}

static int make_header(struct move *move, struct store *store, struct error *err)
{
    struct segment start;
    if (store_segment(store, move->range->first, &start, err) < 0)
        return -1;
    AUTO_JSON *header = segment_to_json(&start);
    if (add_erasures(move, store, header, err) < 0 ||
        archive_sign_header(store, header, move->range->end, &move->pending, err) < 0)
        return -1;
    snprintf(move->root, sizeof move->root, "%s", json_get_string(header, "root"));
    return 0;
}

static int flush(struct move *move, struct error *err)
{
    digest_add(&move->digest, move->pending.data, move->pending.length);
    if (fd_write_all(move->fd, move->pending.data, move->pending.length) < 0)
        return error_errno(err, "cannot write the archive %s", move->request->path);
    buffer_set_length(&move->pending, 0);
    return 0;
}

static int write_line(void *context, uint64_t seq, const char *line, size_t length,
                      struct error *err)
{
    struct move *move = context;
    if (seq >= move->range->end)
        return 1;
    if (record_read(line, length, &move->facts, err) < 0)
        return -1;
    if (move->facts.state == STATE_CREATED && !erasure_is_stub(line, length)) {
        struct snapshot_use use = {seq};
        strncat(use.prefix, buffer_text(&move->facts.policy_digest), SNAPSHOT_PREFIX_LENGTH);
        LIST_PUSH(&move->arena, move->snapshot_uses, use);
    }
    buffer_append(&move->pending, line, length);
    buffer_putc(&move->pending, '\n');
    return move->pending.length < WRITE_CHUNK ? 0 : flush(move, err);
}

int archive_verify_written(int fd, const char *path, const struct verifier_key *key,
                           struct error *err)
{
    if (fsync(fd) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot write the archive %s", path);
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED); /* read back the disk, not the cache */
    AUTO_VERDICT struct verdict verdict = {.key = *key};
    AUTO_CHAIN struct chain chain = {0};
    if (chain_start(&chain, &verdict, NULL, err) < 0 || verify_export(&chain, fd, NULL, err) < 0)
        return refuse_damage(&verdict, "the file as written", err);
    return 0;
}

static int write_and_verify(struct move *move, struct store *store, struct error *err)
{
    digest_begin(&move->digest);
    if (make_header(move, store, err) < 0 || store_each_line(store, write_line, move, err) < 0 ||
        flush(move, err) < 0)
        return -1;
    digest_end(&move->digest, move->range->sha256);
    return archive_verify_written(move->fd, move->request->path, &store->key, err);
}

static int make_file(struct move *move, struct error *err)
{
    AUTO_STORE struct store store = {0};
    const char *path = move->request->path;
    if (store_open_for_reading(&store, move->request->state_dir, err) < 0 ||
        choose_range(move, &store, err) < 0)
        return -1;
    if (move->range->first == move->range->end)
        return 0;
    const struct publish_options options = {
        .temp_name = arena_printf(&store.arena, "%s.partial-XXXXXX", path_basename(path)),
        .no_replace = true,
        .sync_dir = true,
        .start_unnamed = true};
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, AT_FDCWD, path, options) < 0)
        return error_errno(err, "cannot create the archive %s", path);
    move->fd = file.fd;
    if (write_and_verify(move, &store, err) < 0) /* which syncs the file */
        return -1;
    /* Naming the file changes its link count, which a sync of its folder need not cover. */
    if (publish_commit(&file) == 0 && file_sync(AT_FDCWD, path) == 0)
        return 0;
    return errno == EEXIST ? refuse_existing(path, err)
                           : error_errno(err, "cannot create the archive %s", path);
}

static int drop_records(void *context, struct log_turn *turn, struct error *err)
{
    const struct move *move = context;
    const struct archived *range = move->range;
    struct segment rest;
    uint64_t first = 0;
    uint64_t tasks = 0;
    char tasks_sha256[SHA256_HEX_SIZE];
    char root[SHA256_HEX_SIZE];
    char now[TIMESTAMP_SIZE];
    if (store_first_live(turn->store, &first, err) < 0)
        return -1;
    if (first != range->first)
        return error_set(err, "another archive was made at the same time");
    if (store_drop_archived(turn->store, range->end, turn->seq, err) < 0 ||
        store_segment(turn->store, range->end, &rest, err) < 0 ||
        store_digest_archived_tasks(turn->store, range->end, &tasks, tasks_sha256, err) < 0)
        return -1;
    segment_format_root(&rest.before, root);
    if (!text_equal(root, move->root))
        return error_set(err, "the log was replaced while it was being archived");
    LIST_EACH (use, move->snapshot_uses)
        if (store_note_archived_snapshot(turn->store, use->prefix, range->end, use->seq, err) < 0)
            return -1;
    clock_timestamp(now);
    turn->record = json_pack(
        "{s:s, s:s, s:I, s:I, s:s, s:o, s:s, s:s, s:I, s:s}", "type", ARCHIVE_TYPE, "time", now,
        "first", (json_int_t)range->first, "end", (json_int_t)range->end, "root", root, "file",
        json_text(move->request->path), "sha256", range->sha256, "kept_sha256", rest.kept_sha256,
        "tasks", (json_int_t)tasks, "tasks_sha256", tasks_sha256);
    uint64_t numbered_from = 0;
    if (store_sign_archived_snapshots(turn->store, turn->record, err) < 0 ||
        tenant_index_numbered_from(turn->store, &numbered_from, err) < 0)
        return -1;
    return json_object_set_new(turn->record, "numbered_from",
                               json_integer((json_int_t)numbered_from));
}

static int make_and_drop(struct audit_log *log, struct move *move, struct error *err)
{
    if (make_file(move, err) < 0)
        return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
    /* The file stays even so: a commit that reports a failure may yet have reached the disk. */
    if (move->range->first < move->range->end && audit_log_change(log, drop_records, move, err) < 0)
        return error_remedy(err,
                            "%s is not needed unless 'sealcell audit verify' says that its "
                            "records are archived",
                            move->request->path);
    return 0;
}

int audit_archive(struct audit_log *log, const struct archive_request *request,
                  struct archived *out, struct error *err)
{
    struct stat status;
    *out = (struct archived){0};
    if (lstat(request->path, &status) == 0)
        return refuse_existing(request->path, err);
    AUTO_FD int lock = maintenance_lock(request->state_dir, LOCK_SH, err);
    if (lock < 0)
        return -1;
    AUTO_JSON *carried = json_array();
    struct move move = {.request = request, .range = out, .carried = carried};
    int result = make_and_drop(log, &move, err);
    record_facts_free(&move.facts);
    buffer_free(&move.pending);
    verdict_free(&move.verdict);
    arena_free(&move.arena);
    return result;
}
