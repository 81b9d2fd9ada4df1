/* `sealcell audit archive`. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "audit/format/timestamp.h"
#include "audit/maintain/archive.h"
#include "base/fs/path.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/state/state_dir.h"

enum {
    WIPE_WAIT_MS = 5000
};

static int read_request(const struct invocation *invocation, struct archive_request *request,
                        struct error *err)
{
    const char *before = option_value(invocation, "before");
    const char *keep = option_value(invocation, "keep");
    const char *file = invocation->operands.items[0];
    if (!before && !keep)
        return error_set(err, "say which records to move, with --before, --keep or both");
    if (before && !timestamp_parse(before, false, &request->before))
        return error_set(err,
                         "--before: '%s' is not a time such as 2030-01-02, "
                         "2030-01-02T03:04:05Z or 90d",
                         before);
    if (keep && (!*keep || keep[strspn(keep, "0123456789")]))
        return error_set(err, "--keep: '%s' is not a number of records", keep);
    if (!*file || strcmp(file, "-") == 0)
        return error_set(err, "an archive needs a file's name, since it is read back and synced");
    request->keep = keep ? strtoull(keep, NULL, 10) : 0;
    request->path = path_from_here(invocation->arena, file);
    return state_dir_path(invocation->arena, &request->state_dir, err);
}

static void print_result(const struct invocation *invocation, const char *path,
                         const struct archived *moved, bool is_wiped)
{
    bool any = moved->first < moved->end;
    AUTO_JSON *reply = json_pack(
        "{s:I, s:I, s:I, s:o, s:s?, s:b}", "records", (json_int_t)(moved->end - moved->first),
        "first", (json_int_t)moved->first, "end", (json_int_t)moved->end, "file",
        json_text(any ? path : NULL), "sha256", any ? moved->sha256 : NULL, "wiped", is_wiped);
    if (invocation->json)
        cli_print_json(reply);
    else if (any)
        cli_print_line(stdout, "Moved records %" PRIu64 " to %" PRIu64 " to %s, and verified it.",
                       moved->first, moved->end - 1, path);
    else
        puts("No record is old enough, so no archive was made.");
}

static int run_archive(const struct invocation *invocation)
{
    struct archive_request request = {.before = INT64_MAX};
    struct audit_log *log = NULL;
    struct archived moved;
    struct error err;
    if (read_request(invocation, &request, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    bool is_done = audit_open_log(invocation, &log, &err) == 0 &&
                   audit_archive(log, &request, &moved, &err) == 0;
    bool is_wiped = is_done && audit_log_wipe(log, WIPE_WAIT_MS, &err) == 0;
    audit_log_close(log);
    if (!is_done)
        return cli_fail(invocation, &err);
    audit_ship_in_background(invocation->arena);
    if (!is_wiped)
        cli_print_line(stderr,
                       "sealcell: the freed space is not wiped yet: %s; any later 'audit archive' "
                       "or 'audit erase' wipes it",
                       err.message);
    print_result(invocation, request.path, &moved, is_wiped);
    return EXIT_YES;
}

const struct command audit_archive_command = {
    .name = "archive",
    .summary = "Move the oldest records to a new, verified file",
    .operands = "FILE",
    .fewest_operands = 1,
    .max_operands = 1,
    .details = "The live log still verifies, extends old checkpoints and refuses used task ids.\n"
               "Check the file later with 'sealcell audit verify --archive FILE'.\n"
               "With --json it prints {records, first, end, file, sha256, wiped}. 'wiped' is\n"
               "false if a reader kept the old records from being zeroed; the next archive or\n"
               "erase does it.",
    .example = "sealcell audit archive --before 90d 2030-q1.jsonl",
    .options =
        (const struct option_spec[]){
            {"before", "TIME", "only records older than this date, time or age (90d)"},
            {"keep", "N", "leave at least the newest N records"},
            {0},
        },
    .run = run_archive,
};
