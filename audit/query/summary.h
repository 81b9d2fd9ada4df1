/* One summary for each task, read from the signed bytes and from no index. */
#pragma once

#include "base/json.h"
#include "base/lifecycle.h"

struct summary {
    /*
     * task, tenant, time, state, first and last; and backend, policy, command or command_digest,
     * caller, labels, reason, exit_code, signal and erased_by where the records have them.
     */
    json_t *fields;
    json_t *reached, *refused; /* the proxy's decisions */
    json_t *records;
    json_t *places;  /* of each decision in its list, where `egress` records gave some; or NULL */
    unsigned states; /* a bit for each that it entered */
    bool has_traffic_record;
    bool traffic_is_partial; /* it may have reached more than is listed */
};

/* A stub, which an erasure left in a record's place. */
bool record_was_erased(const json_t *record);

void summary_start(struct summary *summary);
void summary_add(struct summary *summary, json_t *record);
struct summary summary_share(const struct summary *summary); /* to be freed as well */
#define AUTO_SUMMARY __attribute__((cleanup(summary_free)))
void summary_free(struct summary *summary);

/* What makes two of the proxy's decisions the same one. The text is kept in `room`. */
const char *summary_decision_key(const json_t *decision, struct buffer *room);

/* The requests that carried a credential or met a method rule. */
struct request_totals {
    uint64_t listed, unlisted, altered;
};
struct request_totals summary_requests(const struct summary *summary);

uint64_t summary_count_commands(const struct summary *summary); /* that began in a cell */

enum task_state summary_state(const struct summary *summary);
bool summary_entered(const struct summary *summary, enum task_state state);
bool summary_succeeded(const struct summary *summary);
bool summary_failed(const struct summary *summary); /* it ended, other than by exit 0 or a pause */
bool summary_is_weakened(const struct summary *summary);
bool summary_is_erased(const struct summary *summary); /* any of its records is a stub */
bool summary_is_unfinished(const struct summary *summary);
bool summary_was_refused(const struct summary *summary);
/* The first record of this state, or NULL. */
const json_t *summary_record(const struct summary *summary, enum task_state state);
/* Why it ended, where the record of its end says more than the reason; else NULL. */
const char *summary_end_message(const struct summary *summary);
/* The sandbox worked, but the program was not there or could not be executed. */
bool summary_command_was_unusable(const struct summary *summary);
/* Recovery found it unmeasured. `recovered` alone may mean only that a commit had failed. */
bool summary_lost_its_supervisor(const struct summary *summary);

/* Visits tasks as they are destroyed, and then the rest. Only tasks in progress take memory. */
struct summaries {
    void (*visit)(void *context, const struct summary *summary);
    void *context;
    /* For each record that is no task's, but for the routine ones of spares. */
    void (*visit_event)(void *context, json_t *record);
    void (*visit_created)(void *context, json_t *record); /* as each task begins; may be NULL */
    json_t *open;                                         /* by tenant and task */
    uint64_t next_seq;
    uint64_t absent; /* records that the numbering skips, as it does archived ones */
};

/* A line_visitor, whose context is a struct summaries. */
int summaries_take_line(void *context, uint64_t seq, const char *line, size_t length,
                        struct error *err);
void summaries_finish(struct summaries *summaries);
#define AUTO_SUMMARIES __attribute__((cleanup(summaries_free)))
void summaries_free(struct summaries *summaries);

/* A new record, or NULL with an error where the line is not one. */
json_t *summary_parse_record(uint64_t seq, const char *line, size_t length, struct error *err);
