/*
 * Turning the evidence file (proxy_protocol.h) into records.
 *
 * An `egress` record covers the file from the previous one's `evidence_bytes` up to its own. So
 * the log itself says where recovery must go on, and the journal file need not keep these records.
 */
#pragma once

#include "runtime/state/journal.h"

/*
 * Notes a record of the lines after `*offset`, if there are any, and advances that. A record has a
 * cap, so that the supervisor's loop is never held up for long; returns whether more is waiting.
 */
bool egress_records_note_next(struct journal *journal, off_t *offset);
/* Once the proxy is gone. It leaves the decisions to the `destroying` record. */
void egress_records_note_rest(struct journal *journal, off_t *offset);
/* For recovery, after journal_resume: makes pending what the task's `logged` records lack. */
void egress_records_recover(struct journal *journal, const json_t *logged);

/*
 * The totals for the result and the `destroying` record: a new {network, denials, outside_content},
 * perhaps with evidence_lost, requests_unlisted, replies_altered and refresh_failures.
 */
json_t *egress_records_totals(const struct journal *journal, bool is_partial);
/* What a person should be told of those totals. Failed connections count only if the task failed.
 */
string_list egress_records_notes(struct arena *arena, const json_t *totals, bool task_failed);
