#include "runtime/task/teardown.h"

#include <stdlib.h>
#include <unistd.h>

#include "runtime/egress/leases.h"
#include "runtime/project/guard/state.h"
#include "runtime/publish/host_port.h"

enum {
    ALERT_TIMEOUT_MS = 30000
};

/* What came from the task reaches the command as variables, never as part of its text. */
static void alert_operator(const struct journal *journal, const char *leftovers)
{
    AUTO_ARENA struct arena arena = {0};
    const char *words[] = {"/bin/sh", "-c", getenv("SEALCELL_ON_QUARANTINE")};
    const char *variables[] = {arena_printf(&arena, "SEALCELL_TASK=%s", journal->task),
                               arena_printf(&arena, "SEALCELL_TENANT=%s", journal->tenant),
                               arena_printf(&arena, "SEALCELL_LEFTOVERS=%s", leftovers)};
    const struct spawn alert = {.argv = {words, COUNT_OF(words)},
                                .variables = {variables, COUNT_OF(variables)},
                                .inherits_environment = true,
                                .fds = {-1, STDERR_FILENO, STDERR_FILENO},
                                .fd_count = 3};
    struct error shown_on_stderr;
    if (words[2] && *words[2])
        spawn_run(alert, ALERT_TIMEOUT_MS, -1, NULL, &shown_on_stderr);
}

bool teardown_destroy(const struct backend *backend, struct journal *journal,
                      struct cleanup_proof *proof, struct buffer *leftovers)
{
    struct error obstacle = {0};
    if (journal->ledger->keeps_files)
        error_set(&obstacle, "its files are kept until they can be saved in its workspace");
    leases_end_savers(journal);
    backend->destroy(journal->ledger, &obstacle);
    /* After the processes: a revoke command may be slow, and the proxy is gone already. */
    leases_revoke(journal, &obstacle);
    leases_verify(journal, proof);
    host_ports_verify(journal->ledger, proof);
    backend->verify(journal->ledger, proof);
    if (proof_is_complete(proof))
        return true;
    proof_describe_leftovers(proof, leftovers);
    if (*obstacle.message)
        buffer_printf(leftovers, " (%s)", obstacle.message);
    return false;
}

int teardown_forget(const struct journal *journal, struct error *err)
{
    if (guard_state_remove(journal->state_dir, journal->ledger->name, err) < 0)
        return -1;
    return leases_forget_with_ledger(journal, err);
}

int teardown_conclude(struct journal *journal, const char *leftovers, int committed)
{
    struct error ignored;
    /* A ledger that stays is swept by the next run, which finds the task finished. */
    if (committed == 0 && !leftovers)
        teardown_forget(journal, &ignored);
    if (committed == 0 && leftovers)
        ledger_mark_quarantined(journal->ledger);
    if (leftovers)
        alert_operator(journal, leftovers);
    return committed;
}

int teardown_finish(const struct backend *backend, struct journal *journal,
                    struct cleanup_proof *proof, struct error *err)
{
    AUTO_BUFFER struct buffer leftovers = {0};
    bool is_gone = teardown_destroy(backend, journal, proof, &leftovers);
    journal_enter(journal, is_gone ? STATE_DESTROYED : STATE_CLEANUP_FAILED,
                  json_pack("{s:o}", "cleanup", proof_to_json(proof)));
    if (!is_gone)
        journal_enter(journal, STATE_QUARANTINED,
                      json_pack("{s:o}", "message", json_message(buffer_text(&leftovers))));
    int committed = journal_commit(journal, err);
    if (committed < 0) {
        journal_save(journal);
        journal_file_sync(&journal->file);
    }
    return teardown_conclude(journal, is_gone ? NULL : buffer_text(&leftovers), committed);
}
