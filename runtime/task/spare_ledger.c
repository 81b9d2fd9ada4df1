#include "runtime/task/spare_ledger.h"

#include "runtime/egress/leases.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/teardown.h"

int spare_ledger_create(struct journal *journal, const char *sandbox_id, const struct plan *plan,
                        int *dir, struct error *err)
{
    *dir = state_dir_open_dir(journal->state_dir, SPARES_DIR, err);
    if (*dir < 0 || ledger_create(*dir, sandbox_id, journal->ledger, err) < 0 ||
        backend_note_supervisor(journal->ledger, err) < 0)
        return error_classify(err, ERROR_STATE_UNAVAILABLE);
    return ledger_set_header(journal->ledger,
                             json_pack("{s:{s:s, s:s, s:s, s:o}}", "spare", "sandbox", sandbox_id,
                                       "tenant", journal->tenant, "backend", plan->target.backend,
                                       "policy", plan_policy_json(plan)),
                             err);
}

json_t *spare_ledger_fields(const struct ledger *ledger)
{
    return json_object_get(ledger->header, "spare");
}

static int record(struct journal *journal, json_t *fields, struct error *err)
{
    json_object_update(fields, spare_ledger_fields(journal->ledger));
    return journal_commit_apart(journal, "sandbox", fields, err);
}

int spare_ledger_record_prepared(struct journal *journal, struct error *err)
{
    return record(
        journal,
        json_pack("{s:s, s:O}", "event", "prepared", "resources", journal->ledger->resources), err);
}

int spare_ledger_tear_down(const struct backend *backend, struct journal *journal, const char *why,
                           struct cleanup_proof *proof, struct error *err)
{
    AUTO_BUFFER struct buffer leftovers = {0};
    bool is_gone = teardown_destroy(backend, journal, proof, &leftovers);
    int result = record(journal,
                        json_pack("{s:s, s:s, s:o}", "event", is_gone ? "destroyed" : "quarantined",
                                  "reason", why, "cleanup", proof_to_json(proof)),
                        err);
    return teardown_conclude(journal, is_gone ? NULL : buffer_text(&leftovers), result);
}
