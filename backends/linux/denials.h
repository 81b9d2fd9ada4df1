/* Denied syscalls that the seccomp filter passes on, so that they can be counted and answered. */
#pragma once

#include "backends/backend.h"

/*
 * Counts the call in `counts`, by name, and returns the errno that it must fail with. If a kill
 * rule names it, `out` becomes EVENT_SYSCALL, and the call must get no answer.
 */
int denials_judge(const struct plan *plan, json_t *counts, int number, const uint64_t arguments[6],
                  struct sandbox_event *out);
void denials_count(json_t *counts, const char *name);
/* Whether the plan's first `rule_count` rules, by themselves, allow the call. */
bool denials_allowed_by_first(const struct plan *plan, size_t rule_count, int number,
                              const uint64_t arguments[6]);
/* A new array of {kind, name, count}. */
json_t *denials_list(json_t *counts);
