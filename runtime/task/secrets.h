/*
 * Keeping a task's credentials out of its `created` record, which goes into the ledger before they
 * are fetched. If one can only be learned by fetching it, a marker stands for the whole command
 * until then, and for good if the task never gets that far.
 */
#pragma once

#include "runtime/task/task.h"

/* Tells the journal the secrets that can be read at once, and redacts `created`. */
int secrets_redact_created(struct task *task, json_t *created, struct error *err);
/* Once every credential is fetched: puts the command, redacted, in place of that marker. */
int secrets_restore_command(struct task *task, struct error *err);
