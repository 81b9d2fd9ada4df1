/*
 * `sealcell audit report`. The verifier copies each record to a nameless file, which is read only
 * after a good verdict: the page shows the verified bytes, and forged ones take up no memory.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "audit/format/timestamp.h"
#include "audit/query/snapshots.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/sealcell/audit/fleet.h"
#include "programs/sealcell/audit/query.h"
#include "programs/sealcell/audit/report/report.h"
#include "programs/sealcell/audit/trust.h"
#include "programs/sealcell/cli/output.h"

enum {
    USUAL_TASKS = 100,
    MAX_TASKS = 2000
};

/* --since is a time, as for `log`, or a path, as for `verify`; or each in turn. */
static int read_since(const struct invocation *invocation, struct filter *filter, const char **path,
                      struct error *err)
{
    string_list times = {0};
    string_list values = option_values(invocation, "since");
    LIST_EACH (value, values) {
        int64_t timestamp = 0;
        bool is_time = timestamp_parse(*value, false, &timestamp);
        if (is_time && access(*value, F_OK) == 0)
            return error_set(err, "--since %s is both a time and a file; write ./%s for the file",
                             *value, *value);
        if (is_time ? times.count > 0 : *path != NULL)
            return error_set(err, "--since takes at most one time and one checkpoint or folder");
        if (is_time)
            LIST_PUSH(invocation->arena, times, *value);
        else
            *path = *value;
    }
    return audit_read_filter(invocation, times, filter, err);
}

static int read_max_tasks(const char *given, size_t *out, struct error *err)
{
    *out = given ? strtoul(given, NULL, 10) : USUAL_TASKS;
    if (given && (!*given || given[strspn(given, "0123456789")] || *out > MAX_TASKS))
        return error_set(err, "--max-tasks takes a number from 0 to %d", MAX_TASKS);
    return 0;
}

static int read_options(const struct invocation *invocation, struct report *report,
                        struct verify_request *request, struct error *err)
{
    struct invocation alone = {.arena = invocation->arena, .command = invocation->command};
    const char *since = NULL;
    if (read_since(invocation, &report->filter, &since, err) < 0)
        return -1;
    LIST_PUSH(alone.arena, alone.options, {"since", since});
    if (audit_read_checkpoint(&alone, "since", &report->since, err) < 0)
        return error_remedy(err, "it takes a checkpoint's file, or a time such as 24h");
    if (read_max_tasks(option_value(invocation, "max-tasks"), &report->max_tasks, err) < 0 ||
        audit_read_request(invocation, request, err) < 0)
        return -1;
    request->since = report->since;
    report->checkpoint = request->checkpoint;
    report->is_of_export = verify_request_is_for_file(request);
    report->is_of_archive = request->is_archive;
    report->trusted_local_key = !request->key;
    return 0;
}

static int open_copy(struct error *err)
{
    const char *dir = getenv("TMPDIR");
    dir = dir && *dir ? dir : "/tmp";
    int fd = open(dir, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    return fd < 0 ? error_errno(err, "cannot make a temporary file in %s", dir) : fd;
}

static int copy_line(void *context, uint64_t seq, const char *line, size_t length,
                     struct error *err)
{
    (void)seq;
    const int *copy = context;
    if (fd_write_all(*copy, line, length) == 0 && fd_write_all(*copy, "\n", 1) == 0)
        return 0;
    error_errno(err, "cannot copy the records to a temporary file");
    return error_remedy(err, "set TMPDIR to a folder with room for them");
}

static int gather_policies(struct report *report, struct store *store, struct error *err)
{
    const char *digest = NULL;
    json_t *policy = NULL;
    report_finish(report);
    json_object_foreach (report->snapshots, digest, policy) {
        AUTO_SNAPSHOT_SEARCH struct snapshot_search search = {0};
        if (store && snapshot_search_for(&search, digest) &&
            snapshot_search_store(&search, store, err) < 0)
            return -1;
        if (text_equal(search.digest, digest))
            json_object_set_new(policy, "snapshot", json_message(buffer_text(&search.body)));
    }
    return 0;
}

static int gather_tasks(struct report *report, int copy, struct error *err)
{
    AUTO_SUMMARIES struct summaries summaries = {report_add_task, report, report_add_event,
                                                 policies_see_created};
    if (lseek(copy, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot read the temporary file");
    if (audit_each_exported_line(copy, summaries_take_line, &summaries, err) < 0)
        return -1;
    summaries_finish(&summaries);
    return 0;
}

static int keep_if_wanted(void *snapshots, const struct buffer *body, struct error *err)
{
    (void)err;
    char digest[SHA256_HEX_SIZE];
    sha256_hex(buffer_text(body), body->length, digest);
    json_t *policy = json_object_get(snapshots, digest);
    if (policy)
        json_object_set_new(policy, "snapshot", json_message(buffer_text(body)));
    return 0;
}

/* A tenant's export carries its snapshots, and the verifier has copied their lines too. */
static int add_exported_snapshots(struct report *report, int copy, struct error *err)
{
    if (lseek(copy, 0, SEEK_SET) < 0)
        return error_errno(err, "cannot read the temporary file");
    return snapshots_each_exported(copy, keep_if_wanted, report->snapshots, err) < 0 ? -1 : 0;
}

static int verify_and_gather(const struct invocation *invocation, struct verify_request request,
                             struct verdict *verdict, struct report *report, struct error *err)
{
    AUTO_STORE struct store store = {0};
    AUTO_FD int copy = open_copy(err);
    request.visit = copy_line;
    request.context = &copy;
    if (copy < 0 || audit_verify_request(&request, verdict, err) < 0)
        return -1;
    if (verdict->damage != DAMAGE_NONE)
        return 0;
    if (gather_tasks(report, copy, err) < 0)
        return -1;
    if (request.is_tenant_export) {
        report->checkpoint = verdict->checkpoint.data;
        return gather_policies(report, NULL, err) < 0 ? -1
                                                      : add_exported_snapshots(report, copy, err);
    }
    if (!report->is_of_export) {
        report->checkpoint = verdict->checkpoint.data;
        if (audit_open_store(invocation, &store, err) < 0)
            return -1;
    }
    return gather_policies(report, report->is_of_export ? NULL : &store, err);
}

static void print_page(const struct invocation *invocation, const struct report *report,
                       bool is_sound)
{
    AUTO_BUFFER struct buffer page = {0};
    report_append_page(report, &page);
    if (invocation->json) {
        AUTO_JSON *reply =
            json_pack("{s:b, s:o}", "verified", is_sound, "html", json_message(page.data));
        cli_print_json(reply);
    } else {
        fputs(page.data, stdout);
    }
}

static int verify_and_gather_fleet(struct fleet *fleet, struct report *report, struct error *err)
{
    LIST_EACH (node, fleet->nodes) {
        AUTO_FD int copy = open_copy(err);
        if (copy < 0)
            return -1;
        fleet_verify_node(fleet, node, copy_line, &copy);
        report->node = node;
        if (node->status == NODE_SOUND && gather_tasks(report, copy, err) < 0)
            return error_context(err, "node %s", node->name);
    }
    return gather_policies(report, NULL, err);
}

static int report_on_fleet(const struct invocation *invocation)
{
    AUTO_FLEET struct fleet fleet = {0};
    AUTO_REPORT struct report report = {.arena = invocation->arena, .fleet = &fleet};
    struct error err;
    if (read_since(invocation, &report.filter, &fleet.earlier_dir, &err) < 0 ||
        read_max_tasks(option_value(invocation, "max-tasks"), &report.max_tasks, &err) < 0 ||
        audit_read_fleet(invocation, &fleet, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    if (verify_and_gather_fleet(&fleet, &report, &err) < 0)
        return cli_fail(invocation, &err);
    print_page(invocation, &report, fleet_is_sound(&fleet));
    LIST_EACH (node, fleet.nodes)
        if (node->status != NODE_SOUND)
            cli_print_line(stderr, "sealcell: NOT VERIFIED: node %s is %s: %s", node->name,
                           node_status_words(node->status),
                           fleet_node_note(invocation->arena, node));
    return audit_fleet_exit_status(&fleet);
}

static int run_report(const struct invocation *invocation)
{
    AUTO_VERDICT struct verdict verdict = {0};
    AUTO_REPORT struct report report = {.arena = invocation->arena, .verdict = &verdict};
    struct verify_request request = {.export_fd = -1};
    struct error err;
    if (audit_wants_fleet(invocation))
        return report_on_fleet(invocation);
    if (read_options(invocation, &report, &request, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    int result = verify_and_gather(invocation, request, &verdict, &report, &err);
    fd_close(&request.export_fd);
    if (result < 0)
        return cli_fail(invocation, &err);
    bool is_sound = verdict.damage == DAMAGE_NONE;
    print_page(invocation, &report, is_sound);
    if (!is_sound)
        cli_print_line(stderr, "sealcell: NOT VERIFIED (%s): %s", damage_name(verdict.damage),
                       verdict.problem.message);
    return is_sound ? EXIT_YES : EXIT_NO;
}

const struct command audit_report_command = {
    .name = "report",
    .summary = "Verify the log, and print it as one HTML page",
    .details =
        "Exits 0 if the log is sound, 1 on damage, and 2 if it could not tell. The whole\n"
        "log is verified, whatever the filters. They are those of 'sealcell audit log'.\n"
        "With --fleet, the page covers every node, and --since also takes an earlier folder.\n"
        "With --json it prints {verified, html}.",
    .example = "sealcell audit report --key key.txt --since 30d > report.html",
    .options =
        (const struct option_spec[]){
            {"key", "VKEY", "the public key to trust, or a file of it (default: the local key)"},
            {"export", "FILE", "use this export ('-' for stdin) instead of the local log"},
            {"checkpoint", "FILE", "the checkpoint that signs the export"},
            {"archive", "FILE", "use this archive ('-' for stdin), which needs no checkpoint"},
            {"tenant-export", "FILE", "use this export of one tenant ('-' for stdin) instead"},
            {"since", "TIME|FILE", "tasks from this time on; or a checkpoint to extend", true},
            TRUST_OPTIONS,
            FLEET_OPTIONS,
            FILTER_OPTIONS,
            {"max-tasks", "100", "the most tasks to show in full, up to 2000"},
            {0},
        },
    .run = run_report,
};
