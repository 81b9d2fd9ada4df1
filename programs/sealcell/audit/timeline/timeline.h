/* A task's records in words, as labelled facts that a terminal and a page both show. */
#pragma once

#include "audit/query/summary.h"
#include "base/memory.h"

/* The text may hold anything, so whoever shows it escapes it. */
struct fact {
    const char *label; /* "" continues the fact before */
    const char *text;
};
typedef LIST(struct fact) fact_list;

/* What ran, under which policy, what it reached, and whether it was destroyed. */
fact_list timeline_answers(struct arena *arena, const struct summary *summary);
/* Every member of a record but those that all records have, known to this release or not. */
fact_list timeline_record(struct arena *arena, json_t *record);
const char *timeline_heading(const json_t *record); /* its state, or else its type */

/* "by token 0a1b2c3d from 192.0.2.7; labels user=ann", of a record or a summary's fields. */
const char *timeline_who(struct arena *arena, const struct summary *task, const json_t *record);
const char *timeline_labels(struct arena *arena, json_t *labels); /* "a=1 b=2" */
/* A line for each of these records of a cell: when, what, how it ended, and who asked. */
string_list timeline_actions(struct arena *arena, const struct summary *cell,
                             const json_t *actions);
/* The command of a record or of a summary's fields, or why there is none to show. */
const char *timeline_own_command(struct arena *arena, const json_t *record);
const char *timeline_ending(struct arena *arena, const json_t *record); /* "exit 3", "memory" */

const char *timeline_shorten(struct arena *arena, const char *text, size_t max_bytes);
const char *timeline_counted(struct arena *arena, uint64_t count, const char *noun); /* "2 tasks" */
const char *timeline_value(struct arena *arena, const json_t *value); /* "-" for NULL */
const char *timeline_command(struct arena *arena, const struct summary *summary);
const char *timeline_outcome(struct arena *arena, const struct summary *summary);
const char *timeline_task_name(struct arena *arena, const struct summary *summary);
/* One member of each object of a list, joined. */
const char *timeline_join(struct arena *arena, const json_t *list, const char *key,
                          const char *separator);
