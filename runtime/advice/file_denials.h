/* A trace as the result shows it. */
#pragma once

#include "backends/trace.h"

/* What a rule must name to meet the need; NULL where the language or the sandbox has no such rule.
 */
const char *file_need_target(struct arena *arena, const struct file_need *need);
/* A new array of {kind, name, access, count, allow_with}. */
json_t *file_denials(const struct trace *trace);
