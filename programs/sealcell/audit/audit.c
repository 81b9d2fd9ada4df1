/* `sealcell audit`, and its commands that print what is stored: export and checkpoint. */
#include "programs/sealcell/audit/audit.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "audit/format/record.h"
#include "audit/format/saved_text.h"
#include "audit/store/archived.h"
#include "base/text.h"
#include "programs/sealcell/audit/feed.h"
#include "programs/sealcell/audit/policy.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/audit/tenant.h"
#include "programs/sealcell/audit/trust.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/state/state_dir.h"

int audit_open_store(const struct invocation *invocation, struct store *store, struct error *err)
{
    const char *state_dir = NULL;
    if (state_dir_path(invocation->arena, &state_dir, err) < 0)
        return -1;
    return store_open_for_reading(store, state_dir, err);
}

int audit_open_log(const struct invocation *invocation, struct audit_log **log, struct error *err)
{
    AUTO_STORE struct store existing = {0};
    const char *state_dir = NULL;
    if (state_dir_path(invocation->arena, &state_dir, err) < 0 ||
        store_open_for_reading(&existing, state_dir, err) < 0)
        return -1;
    return audit_log_open(state_dir, log, err);
}

int audit_open_store_if_any(const struct invocation *invocation, struct store *store,
                            struct error *err)
{
    if (audit_open_store(invocation, store, err) == 0)
        return 1;
    if (err->code != ERROR_NO_AUDIT_LOG)
        return -1;
    if (!invocation->json)
        cli_print_line(stderr, "sealcell: %s", err->message);
    return 0;
}

int audit_read_checkpoint(const struct invocation *invocation, const char *option,
                          const char **note, struct error *err)
{
    const char *path = option_value(invocation, option);
    struct checkpoint checkpoint;
    *note = NULL;
    if (!path)
        return 0;
    if (saved_text_read(invocation->arena, path, MAX_CHECKPOINT_SIZE, note, err) < 0)
        error_context(err, "--%s", option);
    else if (checkpoint_parse(*note, &checkpoint, err) < 0)
        error_context(err, "--%s %s", option, path);
    else
        return 0;
    return error_classify(err, ERROR_INVALID_USAGE);
}

int audit_open_input(const struct invocation *invocation, const char *option, struct error *err)
{
    const char *path = option_value(invocation, option);
    int fd = text_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                   : open(path, O_RDONLY | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0)
        return fd;
    error_errno(err, "--%s: cannot read %s", option, path);
    return error_classify(err, ERROR_INVALID_USAGE);
}

static void print_canonical(const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, value);
    fwrite(text.data, 1, text.length, stdout);
}

void json_stream_add(struct json_stream *stream, const json_t *item)
{
    if (stream->count++ == 0)
        printf("{\"%s\":[", stream->name);
    else
        putchar(',');
    print_canonical(item);
}

int json_stream_end(const struct json_stream *stream, const struct error *err)
{
    if (stream->count == 0)
        printf("{\"%s\":[", stream->name);
    putchar(']');
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (stream->more, key, value) {
        printf(",\"%s\":", key);
        print_canonical(value);
    }
    if (err) {
        AUTO_JSON *error = json_from_error(err);
        fputs(",\"error\":", stdout);
        print_canonical(error);
    }
    puts("}");
    return err ? EXIT_CANNOT_TELL : EXIT_YES;
}

struct exporter {
    uint64_t end;
    struct json_stream *stream; /* NULL for plain lines */
};

static int export_line(void *context, uint64_t seq, const char *line, size_t length,
                       struct error *err)
{
    const struct exporter *exporter = context;
    if (seq >= exporter->end || ferror(stdout))
        return 1;
    if (!exporter->stream) {
        fwrite(line, 1, length, stdout);
        putchar('\n');
        return 0;
    }
    AUTO_JSON *record = record_parse(line, length);
    if (!record)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "record %" PRIu64 " is damaged; run 'sealcell audit verify'", seq);
    json_stream_add(exporter->stream, record);
    return 0;
}

/* A stub verifies only with its erasure record. */
static int check_has_erasures(struct store *store, uint64_t end, struct error *err)
{
    struct sql *sql = &store->sql;
    AUTO_ROW sqlite3_stmt *row = NULL;
    int found = sql_run(sql, "SELECT 1 FROM records WHERE seq >= ? AND instr(line, 'erased_task')",
                        SQL_VALUES(SQL_INTEGER(end)), err);
    if (found > 0)
        found = sql_query(sql, "SELECT line FROM records WHERE seq < ? AND line LIKE '{\"$erased%'",
                          SQL_VALUES(SQL_INTEGER(end)), &row, err);
    for (; found > 0; found = sql_next(sql, row, err)) {
        size_t length = 0;
        const char *line = sql_bytes(row, 0, &length);
        if (stub_erased_by(line, length) >= end)
            return error_coded(err, ERROR_INVALID_USAGE,
                               "the checkpoint is older than an erasure of its records; take a new "
                               "one, and pass the old one to 'verify --since'");
    }
    return found;
}

static int find_end(struct store *store, const char *note, uint64_t *end, struct error *err)
{
    struct checkpoint checkpoint;
    AUTO_BUFFER struct buffer newest = {0};
    uint64_t size = 0;
    if (checkpoint_parse(note, &checkpoint, err) < 0 ||
        store_newest_checkpoint(store, &size, &newest, err) < 0)
        return -1;
    if (!text_equal(checkpoint.origin, store->origin))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the checkpoint is of the log %s, and this is %s", checkpoint.origin,
                           store->origin);
    if (checkpoint.size > size)
        return error_coded(err, ERROR_AUDIT_DAMAGED,
                           "the checkpoint covers %" PRIu64 " records, but the log has %" PRIu64,
                           checkpoint.size, size);
    *end = checkpoint.size;
    return check_has_erasures(store, *end, err);
}

/* Once records are archived, a header stands for them, and a record up to `end` must sign for it.
 */
static int export_header(struct store *store, const struct exporter *exporter, struct error *err)
{
    AUTO_BUFFER struct buffer header = {0};
    uint64_t seq = 0;
    if (store_export_header(store, &header, err) < 0)
        return -1;
    if (header.length == 0)
        return 0;
    if (sql_number(&store->sql, "SELECT max(seq) FROM archives", &seq, err) < 0)
        return -1;
    if (seq >= exporter->end)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the checkpoint is older than the last archive; take a new one");
    if (!exporter->stream)
        fputs(header.data, stdout);
    return 0;
}

static int run_export(const struct invocation *invocation)
{
    AUTO_STORE struct store store = {0};
    struct json_stream stream = {.name = "records"};
    struct exporter exporter = {.end = UINT64_MAX, .stream = invocation->json ? &stream : NULL};
    struct error err;
    const char *note = NULL;
    if (option_value(invocation, "tenant") || option_value(invocation, "archive") ||
        option_value(invocation, "trust"))
        return audit_export_tenant(invocation);
    if (audit_read_checkpoint(invocation, "up-to", &note, &err) < 0)
        return cli_fail(invocation, &err);
    int result = audit_open_store_if_any(invocation, &store, &err);
    if (result < 0 || (note && (result == 0 || find_end(&store, note, &exporter.end, &err) < 0)))
        return cli_fail(invocation, &err);
    if (result > 0 && export_header(&store, &exporter, &err) < 0)
        return cli_fail(invocation, &err);
    if (result > 0)
        result = store_each_line(&store, export_line, &exporter, &err);
    if (invocation->json)
        return json_stream_end(&stream, result < 0 ? &err : NULL);
    return result < 0 ? cli_fail(invocation, &err) : EXIT_YES;
}

/* With its cosignatures, if it has any. 0 where a witnessed one is wanted, and there is none. */
static int read_checkpoint(struct store *store, bool wants_witnessed, struct buffer *note,
                           struct checkpoint *out, struct error *err)
{
    AUTO_KEY_CHAIN struct key_chain keys = {0};
    uint64_t size = 0;
    int found = 1;
    if (wants_witnessed)
        found = cosigned_newest(store, &size, note, err);
    else if (store_newest_checkpoint(store, &size, note, err) < 0 ||
             cosigned_extend(store, size, note, err) < 0)
        return -1;
    if (found <= 0)
        return found;
    if (wants_witnessed && store_keys(store, &keys, err) < 0)
        return -1;
    if (key_chain_verify_checkpoint(&keys, &store->key, buffer_text(note), out, err) == 0)
        return 1;
    error_context(err, "the newest checkpoint is damaged");
    return error_classify(err, ERROR_AUDIT_DAMAGED);
}

static int run_checkpoint(const struct invocation *invocation)
{
    AUTO_STORE struct store store = {0};
    AUTO_BUFFER struct buffer note = {0};
    struct checkpoint checkpoint;
    struct error err;
    if (audit_open_store(invocation, &store, &err) < 0)
        return cli_fail(invocation, &err);
    int found =
        read_checkpoint(&store, option_value(invocation, "witnessed"), &note, &checkpoint, &err);
    if (found < 0)
        return cli_fail(invocation, &err);
    if (found == 0) {
        error_coded(&err, ERROR_NO_QUORUM,
                    "no checkpoint has a quorum of cosignatures; run 'sealcell audit witness'");
        cli_fail(invocation, &err);
        return EXIT_NO;
    }
    if (invocation->json) {
        AUTO_JSON *reply =
            json_pack("{s:o, s:o, s:I, s:o}", "checkpoint", json_message(note.data), "origin",
                      json_message(checkpoint.origin), "size", (json_int_t)checkpoint.size, "root",
                      json_base64(&checkpoint.root, HASH_SIZE));
        cli_print_json(reply);
        return EXIT_YES;
    }
    audit_print_note(note.data);
    return EXIT_YES;
}

static const struct command export_command = {
    .name = "export",
    .summary = "Print the records exactly as they were signed, one a line",
    .details = "While tasks are running, save a checkpoint first and pass it to --up-to, so that\n"
               "the export and the checkpoint cover the same records.\n"
               "With --tenant, the file verifies alone, and the log gains a record of the export.\n"
               "Without --tenant, --json prints {records}.",
    .example = "sealcell audit export > log.jsonl",
    .options =
        (const struct option_spec[]){
            {"up-to", "CHECKPOINT", "only the records that the checkpoint in this file covers"},
            {"tenant", "NAME", "only this tenant's records, with their policies and proofs"},
            {"trust", "FILE", "with --tenant: have this file's witnesses cosign the export"},
            {"archive", "FILE", "with --tenant: add its records from this archive; oldest first",
             true},
            {0},
        },
    .run = run_export,
};

static const struct command checkpoint_command = {
    .name = "checkpoint",
    .summary = "Print the newest signed checkpoint",
    .details = "Keep it on another machine: 'verify --since' then shows a rollback or a rewrite.\n"
               "With --json it prints {checkpoint, origin, size, root}.",
    .example = "sealcell audit checkpoint > checkpoint.txt",
    .options =
        (const struct option_spec[]){
            {"witnessed", NULL, "the newest that a quorum of witnesses cosigned"},
            {0},
        },
    .run = run_checkpoint,
};

const struct command audit_command = {
    .name = "audit",
    .summary = "Read, export and verify the signed record of every task",
    .details = "Commands that only read work while tasks run, and on a read-only copy. Until the\n"
               "first task creates the log, 'log' and 'export' list nothing, 'follow' waits, and\n"
               "the other readers exit 2.",
    .example = "sealcell audit verify",
    .subcommands = (const struct command *const[]){&audit_log_command,     &audit_show_command,
                                                   &audit_policy_command,  &audit_report_command,
                                                   &audit_verify_command,  &audit_verifier_command,
                                                   &audit_receipt_command, &audit_prove_command,
                                                   &export_command,        &checkpoint_command,
                                                   &audit_ship_command,    &audit_witness_command,
                                                   &audit_key_command,     &audit_keygen_command,
                                                   &audit_init_command,    &audit_rotate_command,
                                                   &audit_archive_command, &audit_erase_command,
                                                   &audit_follow_command,  &audit_backup_command,
                                                   &audit_metrics_command, NULL},
};
