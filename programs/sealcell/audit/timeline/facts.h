/* Building a list of facts. Only this folder includes it. */
#pragma once

#include "programs/sealcell/audit/timeline/timeline.h"

struct timeline {
    struct arena *arena;
    fact_list facts;
    const char *label; /* the latest */
};

/* A label that repeats the one before is left blank. */
void timeline_tell(struct timeline *timeline, const char *label, const char *text);
void timeline_tell_labels(struct timeline *timeline, const char *heading, json_t *labels);
const char *timeline_member(const struct timeline *timeline, const json_t *object, const char *key);
