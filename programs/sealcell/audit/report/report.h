/* What `audit report` gathers from a verified log, and the page that it makes of it. */
#pragma once

#include "audit/query/filter.h"
#include "audit/verify/fleet.h"
#include "programs/sealcell/audit/report/tally.h"

enum exception {
    EXCEPTION_QUARANTINED,
    EXCEPTION_CLEANUP_FAILED,
    EXCEPTION_UNFINISHED,
    EXCEPTION_WEAKENED,
    EXCEPTION_CRASHED,
    EXCEPTION_SETUP_FAILED,
    EXCEPTION_REFUSED,
    EXCEPTION_PARTIAL_TRAFFIC,
    EXCEPTION_STOPPED,
    EXCEPTION_COUNT
};

enum summary_table {
    BY_TENANT,
    BY_CALLER,
    BY_POLICY,
    BY_CREDENTIAL,
    BY_DESTINATION,
    BY_REFUSAL,
    SUMMARY_TABLE_COUNT
};

enum tone {
    TONE_OK,
    TONE_FAILED,
    TONE_EXCEPTION,
    TONE_COUNT
};
enum tone report_tone(const struct summary *summary);

enum {
    MAX_BARS = 60,
    MAX_SUMMARY_ROWS = 25,
    MAX_EVENTS_OF_A_TYPE = 100
};

/* Tasks by the time that they started. The bars widen until they all fit. */
struct chart {
    size_t scale;
    int64_t first; /* the first bar's start, in bar widths since 1970 */
    size_t bars;
    uint64_t counts[MAX_BARS][TONE_COUNT];
};
void chart_add(struct chart *chart, int64_t seconds, enum tone tone);
void chart_append_svg(const struct chart *chart, struct buffer *page);

struct report {
    struct arena *arena;
    const struct verdict *verdict; /* of one log; or else: */
    const struct fleet *fleet;
    const struct fleet_node *node; /* whose tasks are being added; they gain node and node_place */
    bool trusted_local_key, is_of_export, is_of_archive;
    const char *checkpoint, *since;
    struct filter filter;
    size_t max_tasks;

    uint64_t answers[FILTER_ANSWER_COUNT];
    uint64_t matched, destroyed, erased, tones[TONE_COUNT];
    uint64_t exception_counts[EXCEPTION_COUNT];
    struct tally exception_groups[EXCEPTION_COUNT], exception_commands[EXCEPTION_COUNT];
    struct tally summaries[SUMMARY_TABLE_COUNT];
    struct tally policy_series, policy_changes; /* of all tasks, matching or not */
    LIST(struct tally_row *) changes; /* those that concern matching tasks, the newest first */
    struct chart chart;
    LIST(struct summary) tasks; /* those shown in full, the gravest and then the newest first */
    uint64_t event_count;
    json_t *events; /* by type, so that a flood of one hides no other: the newest of each */
    uint64_t erasure_count;
    json_t *erasures;  /* the newest, in the form of events */
    json_t *snapshots; /* an object by digest, to which the command adds the `snapshot` as text */
};

#define AUTO_REPORT __attribute__((cleanup(report_free)))
void report_free(struct report *report);
void report_add_task(void *context, const struct summary *summary);
void report_add_event(void *context, json_t *record);
/* After the last task: sorts the tables, and puts in `snapshots` the digests that the page needs.
 */
void report_finish(struct report *report);
void report_append_page(const struct report *report, struct buffer *page);

/* In a fleet's report, these add `node` and `node_place`, and order the items by `time`. */
void report_name_node(const struct report *report, json_t *fields);
void report_keep_newest(json_t *list, json_t *item, size_t max); /* takes `item` */

/* Each part counts a matching task, whose number is `matched`, and later appends its section. */
void overview_add_task(struct report *report, const struct summary *task, enum tone tone);
void overview_sort(struct report *report);
void overview_append(const struct report *report, struct buffer *page);

enum exception exceptions_gravest(const struct summary *summary); /* EXCEPTION_COUNT for none */
void exceptions_add_task(struct report *report, const struct summary *task);
void exceptions_sort(struct report *report);
void exceptions_append(const struct report *report, struct buffer *page);

void policies_see_created(void *context, json_t *record); /* each task's, in the log's order */
void policies_add_task(struct report *report, const struct summary *task);
void policies_choose(struct report *report);
void policies_append_link(const struct report *report, const char *digest, struct buffer *page);
void policies_append_changes(const struct report *report, struct buffer *page);
void policies_append(const struct report *report, struct buffer *page);

void report_append_checkpoints(const struct report *report, struct buffer *page);
void report_append_verdict(const struct report *report, struct buffer *page);

extern const char report_style[];
