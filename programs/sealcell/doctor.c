/* sealcell doctor */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "audit/store/store.h"
#include "backends/backend.h"
#include "base/fs/path.h"
#include "policy-lang/profiles.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/doctor/selftest.h"
#include "runtime/erase/unfinished.h"
#include "runtime/state/state_dir.h"

enum {
    STATUS_WIDTH = 11,
    NAME_WIDTH = 21
};

struct status_style {
    const char *word, *colour;
};

#define GREEN "\033[32m"
#define YELLOW "\033[33m"
#define RED "\033[31m"
#define DIM "\033[2m"

static const struct status_style diagnosis_styles[] = {
    [DIAGNOSIS_OK] = {"ok", GREEN},
    [DIAGNOSIS_LIMITED] = {"limited", YELLOW},
    [DIAGNOSIS_MISSING] = {"missing", RED},
};

static const struct status_style selftest_styles[] = {
    [SELFTEST_WORKS] = {"works", GREEN},
    [SELFTEST_WEAKENED] = {"weakened", YELLOW},
    [SELFTEST_REFUSED] = {"refused", RED},
    [SELFTEST_UNAVAILABLE] = {"unavailable", DIM},
};

struct doctor_report {
    diagnosis_list diagnoses;
    selftest_list selftests;
    bool is_ready;
};

static int check_writable(const char *path, struct error *err)
{
    if (faccessat(AT_FDCWD, path, W_OK, AT_EACCESS) == 0)
        return 0;
    error_errno(err, "cannot write %s", path);
    return error_remedy(err, "set SEALCELL_STATE to a folder that you can write");
}

/* Creates nothing. Returns what it found, or NULL. */
static const char *inspect_state(struct arena *arena, struct error *err)
{
    const char *path;
    if (state_dir_path(arena, &path, err) < 0)
        return NULL;
    path = path_from_here(arena, path);
    const char *existing = path;
    while (access(existing, F_OK) < 0 && errno == ENOENT && existing[1])
        existing = path_parent(arena, existing);
    bool exists = existing == path;
    if ((exists && state_dir_prepare(arena, &path, err) < 0) || check_writable(existing, err) < 0)
        return NULL;

    AUTO_STORE struct store store = {0};
    AUTO_SIGNING_KEY struct signing_key *key = NULL;
    if (store_open_for_reading(&store, path, err) < 0)
        return err->code == ERROR_NO_AUDIT_LOG
                   ? arena_printf(arena, "%s; the first task makes the log and its key", path)
                   : NULL;
    AUTO_BUFFER struct buffer newest = {0};
    uint64_t size = 0;
    if (check_writable(store.paths.database, err) < 0 ||
        store_newest_checkpoint(&store, &size, &newest, err) < 0 ||
        store_load_signing_key(&store, &key, err) < 0)
        return NULL;
    return arena_printf(arena, "%s, with a log and its key", path);
}

static bool check_state(struct arena *arena, diagnosis_list *diagnoses)
{
    struct error err;
    const char *found = inspect_state(arena, &err);
    if (found)
        LIST_PUSH(arena, *diagnoses, {"state folder", DIAGNOSIS_OK, found});
    else
        LIST_PUSH(arena, *diagnoses, diagnosis_from_error(arena, "state folder", &err));
    return found;
}

static bool selftest_ran(const struct selftest *selftest)
{
    return selftest->status == SELFTEST_WORKS || selftest->status == SELFTEST_WEAKENED;
}

static json_t *selftest_json(const struct selftest *selftest)
{
    json_t *works_with = json_array();
    json_t *weakened = json_array();
    LIST_EACH (line, selftest->works_with)
        json_array_append_new(works_with, json_string(*line));
    LIST_EACH (gap, selftest->weakened)
        json_array_append_new(weakened,
                              json_pack("{s:s, s:s}", "rule", gap->rule, "reason", gap->reason));
    return json_pack("{s:s, s:s, s:s*, s:s, s:o, s:o, s:o}", "profile", selftest->profile,
                     "backend", selftest->backend, "monitor", selftest->monitor, "status",
                     selftest_styles[selftest->status].word, "error",
                     selftest_ran(selftest) ? json_null() : json_from_error(&selftest->error),
                     "works_with", works_with, "weakened", weakened);
}

static void check_erasures(struct arena *arena, diagnosis_list *diagnoses)
{
    const char *state_dir = NULL;
    if (state_dir_path(arena, &state_dir, &(struct error){0}) < 0)
        return;
    string_list sentences = unfinished_erasures_describe(arena, state_dir);
    LIST_EACH (sentence, sentences)
        LIST_PUSH(arena, *diagnoses, {"erasure", DIAGNOSIS_LIMITED, *sentence, "run that command"});
}

static void print_json(const struct doctor_report *report)
{
    json_t *mechanisms = json_array();
    json_t *selftests = json_array();
    LIST_EACH (diagnosis, report->diagnoses)
        json_array_append_new(mechanisms,
                              json_pack("{s:s, s:s, s:o, s:o}", "name", diagnosis->name, "status",
                                        diagnosis_styles[diagnosis->status].word, "detail",
                                        json_message(diagnosis->detail), "remedy",
                                        json_message(diagnosis->remedy)));
    LIST_EACH (selftest, report->selftests)
        json_array_append_new(selftests, selftest_json(selftest));
    AUTO_JSON *reply = json_pack("{s:b, s:o, s:o}", "ready", report->is_ready, "mechanisms",
                                 mechanisms, "profiles", selftests);
    cli_print_json(reply);
}

static void print_row(struct status_style style, const char *name, const char *detail)
{
    bool colour = cli_wants_colour(stdout);
    printf("  %s%-*s%s ", colour ? style.colour : "", STATUS_WIDTH, style.word,
           colour ? "\033[0m" : "");
    if (detail)
        cli_print_line(stdout, "%-*s %s", NAME_WIDTH, name, detail);
    else
        cli_print_line(stdout, "%s", name);
}

static void print_note(const char *label, const char *text)
{
    cli_print_line(stdout, "  %*s   %s: %s", STATUS_WIDTH, "", label, text);
}

static void print_diagnoses(const diagnosis_list *diagnoses)
{
    const char *last_remedy = NULL;
    puts("Mechanisms");
    LIST_EACH (diagnosis, *diagnoses) {
        print_row(diagnosis_styles[diagnosis->status], diagnosis->name, diagnosis->detail);
        if (diagnosis->remedy && !text_equal(diagnosis->remedy, last_remedy))
            print_note("fix", diagnosis->remedy);
        last_remedy = diagnosis->remedy;
    }
}

static void print_selftest(struct arena *arena, const struct selftest *selftest)
{
    const char *name =
        arena_printf(arena, "%s on %s", selftest->profile, selftest->monitor ?: selftest->backend);
    struct diagnosis failure = diagnosis_from_error(arena, name, &selftest->error);
    print_row(selftest_styles[selftest->status], name,
              selftest_ran(selftest) ? NULL : failure.detail);
    if (!selftest_ran(selftest) && failure.remedy)
        print_note("fix", failure.remedy);
    AUTO_BUFFER struct buffer options = {0};
    LIST_EACH (line, selftest->works_with)
        buffer_printf(&options, " --with '%s'", *line);
    if (options.length > 0)
        print_note("it runs with", options.data + 1);
    LIST_EACH (gap, selftest->weakened)
        print_note(arena_printf(arena, "weakened '%s'", gap->rule), gap->reason);
}

static void print_text(struct arena *arena, const struct doctor_report *report)
{
    print_diagnoses(&report->diagnoses);
    puts("\nProfiles, each tried with a real task");
    LIST_EACH (selftest, report->selftests)
        print_selftest(arena, selftest);
    printf("\nThe default profile, %s, %s here.\n", DEFAULT_PROFILE,
           report->is_ready ? "works" : "does not work");
}

static int run(const struct invocation *invocation)
{
    struct arena *arena = invocation->arena;
    struct doctor_report report = {0};
    struct error err;
    backends_check_host(arena, &report.diagnoses);
    bool has_state = check_state(arena, &report.diagnoses);
    check_erasures(arena, &report.diagnoses);
    audit_ship_host_check(arena, &report.diagnoses);
    if (selftests_run(arena, &report.selftests, &err) < 0)
        return cli_fail(invocation, &err);
    LIST_EACH (selftest, report.selftests)
        report.is_ready |= has_state && selftest->is_default && selftest_ran(selftest);
    if (invocation->json)
        print_json(&report);
    else
        print_text(arena, &report);
    return report.is_ready ? EXIT_YES : EXIT_NO;
}

const struct command doctor_command = {
    .name = "doctor",
    .summary = "Try what this machine offers, and say how to fix the rest",
    .details = "Tries each kernel mechanism, and runs a task for each profile without touching\n"
               "your log. Exits with 0 if the default profile works here, else 1.",
    .example = "sealcell doctor",
    .run = run,
};
