/* The parts of a comparison. Each adds what the policy grants beyond the bound in one area. */
#pragma once

#include "compiler/compare/compare.h"
#include "compiler/network/rule_index.h"

struct comparison {
    struct arena *arena;
    const struct policy *policy, *bound;
    bool is_ceiling; /* checked again for each task, so only this caller matters */
    const char *area;
    size_t steps_left; /* in this area */
    excess_list found;
};

#define OUT_OF_STEPS "the rules are too intricate to compare within the cap on work"

void compare_files(struct comparison *comparison);
void compare_planned_files(struct comparison *comparison, const struct plan *plan);
void compare_workspace(struct comparison *comparison);
void compare_syscalls(struct comparison *comparison);
void compare_network(struct comparison *comparison);
void compare_credentials(struct comparison *comparison);
void compare_artifacts(struct comparison *comparison);
void compare_project(struct comparison *comparison);
void compare_commands(struct comparison *comparison);
void compare_env(struct comparison *comparison);
void compare_limits(struct comparison *comparison);
void compare_settings(struct comparison *comparison);

/* The result may be filled in further, until the next call. */
PRINTF(4)
struct excess *add_excess(struct comparison *comparison, struct span span, struct span bound_span,
                          const char *format, ...);
/* Adds an excess whose example is a query: the words up to NULL. */
struct excess *add_query(struct comparison *comparison, struct span span, struct span bound_span,
                         const char *const *words);
/* An unset quantity has no bound. */
void compare_quantity(struct comparison *comparison, const char *name, enum limit_id unit_of,
                      struct limit granted, struct limit bound);
bool spend_steps(struct comparison *comparison, size_t steps);
/* Appends the entries whose key starts `text`, and has at least `shortest` bytes. */
void keyed_find_prefixes(struct comparison *comparison, keyed_list list, const char *text,
                         size_t shortest, keyed_list *out);
