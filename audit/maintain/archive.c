#include "audit/maintain/archive.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/format/timestamp.h"
#include "audit/store/archived.h"
#include "audit/verify/source.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"

enum {
    WRITE_CHUNK = 256 * 1024
};

struct move {
    const struct archive_request *request;
    struct archived *range;
    char root[SHA256_HEX_SIZE]; /* of the tree at the range's end */
    struct record_facts facts;
    int fd;
    struct buffer pending;
    struct digest digest;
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

/* Verify first: otherwise the next signature would vouch for records that were tampered with. */
static int verify_live_log(struct store *store, uint64_t *size, struct error *err)
{
    AUTO_VERDICT struct verdict verdict = {.key = store->key};
    AUTO_CHAIN struct chain chain = {0};
    if (chain_start(&chain, &verdict, NULL, err) < 0 || verify_store(&chain, store, err) < 0)
        return refuse_damage(&verdict, "the log", err);
    *size = verdict.records;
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
    uint64_t size = 0;
    if (verify_live_log(store, &size, err) < 0 || store_first_live(store, &range->first, err) < 0)
        return -1;
    uint64_t keep = move->request->keep;
    range->end = size - range->first > keep ? size - keep : range->first;
    return move->request->before == INT64_MAX ? 0
                                              : store_each_line(store, stop_at_recent, move, err);
}

static int make_header(struct move *move, struct store *store, struct error *err)
{
    AUTO_SIGNING_KEY struct signing_key *key = NULL;
    struct segment start;
    struct merkle_tree at_end;
    struct hash last;
    seq_list seqs;
    if (store_segment(store, move->range->first, &start, err) < 0 ||
        store_tree_at(store, move->range->end, &at_end, &last, err) < 0 ||
        store_rotation_seqs(store, &seqs, err) < 0 || store_load_signing_key(store, &key, err) < 0)
        return -1;
    AUTO_JSON *rotations = json_array();
    LIST_EACH (seq, seqs) {
        AUTO_BUFFER struct buffer line = {0};
        if (store_line(store, *seq, &line, err) < 0)
            return -1;
        json_array_append_new(rotations, json_stringn(line.data, line.length));
    }
    AUTO_JSON *cosigned = NULL;
    if (cosigned_for_file(store, at_end.size, at_end.size, &cosigned, err) < 0)
        return -1;
    AUTO_JSON *header = segment_to_json(&start);
    if (cosigned)
        json_object_set(header, COSIGNED_MEMBER, cosigned);
    segment_sign(header, &at_end, rotations, key);
    segment_format_root(&at_end, move->root);
    json_append_canonical(&move->pending, header);
    buffer_putc(&move->pending, '\n');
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
    buffer_append(&move->pending, line, length);
    buffer_putc(&move->pending, '\n');
    return move->pending.length < WRITE_CHUNK ? 0 : flush(move, err);
}

static int write_and_verify(struct move *move, struct store *store, struct error *err)
{
    digest_begin(&move->digest);
    if (make_header(move, store, err) < 0 || store_each_line(store, write_line, move, err) < 0 ||
        flush(move, err) < 0)
        return -1;
    digest_end(&move->digest, move->range->sha256);
    if (fsync(move->fd) < 0 || lseek(move->fd, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot write the archive %s", move->request->path);
    posix_fadvise(move->fd, 0, 0, POSIX_FADV_DONTNEED); /* read back the disk, not the cache */
    AUTO_VERDICT struct verdict verdict = {.key = store->key};
    AUTO_CHAIN struct chain chain = {0};
    if (chain_start(&chain, &verdict, NULL, err) < 0 ||
        verify_export(&chain, move->fd, NULL, err) < 0)
        return refuse_damage(&verdict, "the file as written", err);
    return 0;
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
        .sync_dir = true};
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    if (publish_begin(&file, AT_FDCWD, path, options) < 0)
        return error_errno(err, "cannot create the archive %s", path);
    move->fd = file.fd;
    if (write_and_verify(move, &store, err) < 0) /* which syncs the file */
        return -1;
    if (publish_commit(&file) == 0)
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
    clock_timestamp(now);
    turn->record = json_pack(
        "{s:s, s:s, s:I, s:I, s:s, s:o, s:s, s:s, s:I, s:s}", "type", ARCHIVE_TYPE, "time", now,
        "first", (json_int_t)range->first, "end", (json_int_t)range->end, "root", root, "file",
        json_text(move->request->path), "sha256", range->sha256, "kept_sha256", rest.kept_sha256,
        "tasks", (json_int_t)tasks, "tasks_sha256", tasks_sha256);
    return 0;
}

int audit_archive(struct audit_log *log, const struct archive_request *request,
                  struct archived *out, struct error *err)
{
    struct move move = {.request = request, .range = out};
    struct stat status;
    *out = (struct archived){0};
    if (lstat(request->path, &status) == 0)
        return refuse_existing(request->path, err);
    int result = make_file(&move, err);
    record_facts_free(&move.facts);
    buffer_free(&move.pending);
    if (result < 0)
        return error_classify(err, ERROR_AUDIT_UNAVAILABLE);
    /* The file stays even so: a commit that reports a failure may yet have reached the disk. */
    if (out->first < out->end && audit_log_change(log, drop_records, &move, err) < 0)
        return error_remedy(err,
                            "%s is not needed unless 'sealcell audit verify' says that its "
                            "records are archived",
                            request->path);
    return 0;
}
