/* What `audit report` gathers from a verified log, and the page that it makes of it. */
#pragma once

#include "audit/query/filter.h"
#include "audit/verify/fleet.h"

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

struct exception_kind {
    const char *title, *meaning;
    bool (*holds)(const struct summary *summary);
};
extern const struct exception_kind exception_kinds[EXCEPTION_COUNT];

enum tone {
    TONE_OK,
    TONE_FAILED,
    TONE_EXCEPTION,
    TONE_COUNT
};
enum tone report_tone(const struct summary *summary);

enum {
    MAX_BARS = 60,
    MAX_NAMED_TASKS = 20,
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
    bool trusted_local_key, is_of_export;
    const char *checkpoint, *since;
    struct filter filter;
    size_t max_tasks;

    uint64_t answers[FILTER_ANSWER_COUNT];
    uint64_t matched, destroyed, tones[TONE_COUNT];
    uint64_t exception_counts[EXCEPTION_COUNT];
    json_t *exception_tasks[EXCEPTION_COUNT]; /* the last few: {task, first, time, detail} */
    struct chart chart;
    LIST(struct summary) tasks; /* those shown in full, the gravest and then the newest first */
    uint64_t event_count;
    json_t *events;    /* by type, so that a flood of one hides no other: the newest of each */
    json_t *snapshots; /* by digest */
};

#define AUTO_REPORT __attribute__((cleanup(report_free)))
void report_free(struct report *report);
void report_add_task(void *context, const struct summary *summary);
void report_add_event(void *context, json_t *record);
void report_append_page(const struct report *report, struct buffer *page);

extern const char report_style[];
