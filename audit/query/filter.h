/* Choosing tasks by their summaries. */
#pragma once

#include "audit/query/summary.h"
#include "base/memory.h"

enum filter_kind {
    FILTER_SINCE,
    FILTER_UNTIL,
    FILTER_TENANT,
    FILTER_POLICY,
    FILTER_BACKEND,
    FILTER_OUTCOME,
    FILTER_DESTINATION,
    FILTER_KIND_COUNT
};

struct destination_name {
    char host[256];
    unsigned long port; /* 0 where there is none */
};

struct filter_term {
    enum filter_kind kind;
    const char *text;
    int64_t timestamp;
    struct destination_name destination;
};

/* A task must match one term of each kind that has any. A zeroed filter matches every task. */
struct filter {
    LIST(struct filter_term) terms;
};

const char *filter_kind_name(enum filter_kind kind);
int filter_add(struct arena *arena, struct filter *filter, enum filter_kind kind, const char *text,
               struct error *err);

enum filter_answer {
    FILTER_NO,
    FILTER_YES,
    FILTER_UNSURE /* only the destination fails, and the task's list of them is not whole */
};
enum filter_answer filter_judge(const struct filter *filter, const struct summary *summary);

/* For a record that is no task's. It has a time and perhaps a tenant, and fails any other filter.
 */
bool filter_admits_event(const struct filter *filter, const json_t *record);
const char *filter_event_tenant(const json_t *record); /* NULL if it has none */
