#include "programs/sealcell/audit/feed.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "audit/feed/backup.h"
#include "audit/feed/metrics.h"
#include "audit/feed/ocsf.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/state/state_dir.h"

struct feed_output {
    bool is_ocsf, is_terminal;
};

/* One write for each record, so that a signal seldom cuts a line. */
static int print_record(void *context, const struct followed_record *record, struct error *err)
{
    const struct feed_output *output = context;
    AUTO_BUFFER struct buffer text = {0};
    if (!output->is_ocsf) {
        buffer_append(&text, record->line, record->length);
        buffer_putc(&text, '\n');
    } else if (ocsf_append_events(&text, record, err) < 0) {
        return -1;
    }
    if (output->is_terminal)
        cli_print_document(text.data);
    else if (fd_write_all(STDOUT_FILENO, text.data, text.length) < 0)
        return error_errno(err, "cannot write record %" PRIu64, record->seq);
    return 0;
}

static int read_start(const struct invocation *invocation, struct follow_request *request,
                      struct hash *prev, struct error *err)
{
    const char *from = option_value(invocation, "from");
    const char *hex = option_value(invocation, "prev");
    bool is_number = from && *from && !from[strspn(from, "0123456789")] &&
                     strtoull(from, NULL, 10) <= JSON_MAX_INTEGER;
    if (from && !is_number && !text_equal(from, "now"))
        return error_set(err, "--from: '%s' is not a record's seq, or 'now'", from);
    request->from = is_number ? strtoull(from, NULL, 10)
                    : from    ? FOLLOW_FROM_NOW
                              : FOLLOW_FROM_START;
    if (!hex)
        return 0;
    if (!is_number)
        return error_set(err, "--prev needs --from SEQ");
    if (strlen(hex) != 2 * sizeof prev->bytes ||
        sodium_hex2bin(prev->bytes, HASH_SIZE, hex, strlen(hex), NULL, NULL, NULL) < 0)
        return error_set(err, "--prev: '%s' is not a hash of 64 hex digits", hex);
    request->prev = prev;
    return 0;
}

static int read_format(const struct invocation *invocation, struct feed_output *output,
                       struct error *err)
{
    const char *format = option_value(invocation, "format");
    output->is_ocsf = text_equal(format, "ocsf");
    if (format && !output->is_ocsf && !text_equal(format, "jsonl"))
        return error_set(err, "--format: '%s' is not jsonl or ocsf", format);
    return 0;
}

static int run_follow(const struct invocation *invocation)
{
    struct feed_output output = {.is_terminal = isatty(STDOUT_FILENO)};
    struct follow_request request = {.archives = option_values(invocation, "archive"),
                                     .waits = !option_value(invocation, "no-wait"),
                                     .output = STDOUT_FILENO,
                                     .deliver = print_record,
                                     .context = &output};
    struct hash prev;
    struct error err;
    if (read_start(invocation, &request, &prev, &err) < 0 ||
        read_format(invocation, &output, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    if (state_dir_path(invocation->arena, &request.state_dir, &err) < 0 ||
        audit_follow(&request, &err) < 0)
        return cli_fail(invocation, &err);
    return EXIT_YES;
}

static int run_backup(const struct invocation *invocation)
{
    struct backup_request request = {.dir = invocation->operands.items[0],
                                     .with_key = option_value(invocation, "with-key") != NULL};
    AUTO_VERDICT struct verdict verdict = {0};
    struct error err;
    if (!*request.dir) {
        error_coded(&err, ERROR_INVALID_USAGE, "the folder's name is empty");
        return cli_fail(invocation, &err);
    }
    if (state_dir_path(invocation->arena, &request.state_dir, &err) < 0 ||
        audit_backup(&request, &verdict, &err) < 0)
        return cli_fail(invocation, &err);
    AUTO_JSON *reply =
        json_pack("{s:o, s:I, s:o, s:b}", "dir", json_text(request.dir), "records",
                  (json_int_t)verdict.records, "checkpoint",
                  json_message(buffer_text(&verdict.checkpoint)), "signing_key", request.with_key);
    if (invocation->json) {
        cli_print_json(reply);
        return EXIT_YES;
    }
    cli_print_line(stdout, "Copied the log to %s, and verified it. Records: %" PRIu64 ".",
                   request.dir, verdict.records);
    if (request.with_key)
        puts("The copy has the signing key. Keep it secret, and where no task can read it.");
    else
        cli_print_line(stdout,
                       "The copy has no signing key. A restore also needs %s/audit/signing.key.",
                       request.state_dir);
    return EXIT_YES;
}

static int run_metrics(const struct invocation *invocation)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *state_dir = NULL;
    struct error err;
    if (state_dir_path(invocation->arena, &state_dir, &err) < 0 ||
        audit_metrics(state_dir, &text, &err) < 0)
        return cli_fail(invocation, &err);
    AUTO_JSON *reply = json_pack("{s:s}", "metrics", text.data);
    if (invocation->json)
        cli_print_json(reply);
    else
        fputs(text.data, stdout);
    return EXIT_YES;
}

const struct command audit_follow_command = {
    .name = "follow",
    .summary = "Print the records, and then each new one as it is committed",
    .details = "To resume, pass --from the seq after the last one that you stored. No record is\n"
               "ever skipped: if one is archived or missing, the command fails and says so.\n"
               "Discard a last line that has no newline.",
    .example = "sealcell audit follow --from 1200 --format ocsf",
    .options =
        (const struct option_spec[]){
            {"from", "SEQ", "start at this record, or 'now'; by default at the oldest"},
            {"prev", "HASH", "fail unless the record before SEQ has this hash"},
            {"format", "NAME", "jsonl, the records as signed (the default), or ocsf"},
            {"archive", "FILE", "first take the records that are in this archive", true},
            {"no-wait", NULL, "stop at the end of the log"},
            {0},
        },
    .run = run_follow,
};

const struct command audit_backup_command = {
    .name = "backup",
    .summary = "Copy the log to a folder, and verify the copy",
    .operands = "DIR",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "It is safe while tasks run. To restore, copy DIR/audit into the state folder, add\n"
               "the log's signing.key to it, and run 'sealcell recover'.\n"
               "DIR must be outside the state folder. With --json it prints {dir, records,\n"
               "checkpoint, signing_key}.",
    .example = "sealcell audit backup /srv/backups/2030-01-02",
    .options =
        (const struct option_spec[]){
            {"with-key", NULL, "copy the secret signing key too"},
            {0},
        },
    .run = run_backup,
};

const struct command audit_metrics_command = {
    .name = "metrics",
    .summary = "Print the log's size, free space and witness lag for Prometheus",
    .details = "With --json it prints {metrics}.",
    .example = "sealcell audit metrics > sealcell.prom",
    .run = run_metrics,
};
