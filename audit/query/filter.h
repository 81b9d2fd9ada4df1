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
    FILTER_CREDENTIAL,
    /* These three must hold for one action: see actions.h. */
    FILTER_LABEL,
    FILTER_TOKEN,
    FILTER_COMMAND,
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

/*
 * A task must match one term of each kind that has any, where each label's key counts as a kind.
 * A zeroed filter matches every task.
 */
struct filter {
    LIST(struct filter_term) terms;
};

const char *filter_kind_name(enum filter_kind kind);
int filter_add(struct arena *arena, struct filter *filter, enum filter_kind kind, const char *text,
               struct error *err);

/* Where a task is unsure, all that the log has of it matches, and the rest is missing. */
enum filter_answer {
    FILTER_NO,
    FILTER_YES,
    FILTER_UNSURE_OF_TRAFFIC, /* its list of destinations is not whole */
    FILTER_UNSURE_OF_COMMAND, /* a command was kept as a digest */
    FILTER_UNSURE_OF_CALLER,  /* older records name no token */
    FILTER_UNSURE_IF_ERASED,
    FILTER_ANSWER_COUNT
};
enum filter_answer filter_judge(const struct filter *filter, const struct summary *summary);
/* A new array of the actions by which a cell matches. It is empty if the task itself does. */
json_t *filter_matching_actions(const struct filter *filter, const struct summary *summary);
bool filter_asks_about_actions(const struct filter *filter);

/* Whether the `time` of a record, or of a summary's fields, is within --since and --until. */
bool filter_admits_time(const struct filter *filter, const json_t *record);
/* For a record that is no task's: by its time, tenant and token. It fails any other filter. */
bool filter_admits_event(const struct filter *filter, const json_t *record);
const char *filter_event_tenant(const json_t *record); /* NULL if it has none */
