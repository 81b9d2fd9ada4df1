/* Records that are no task's, such as a reload or a refused request, in words. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

/* The text may hold anything, so whoever shows it escapes it. */
const char *event_describe(struct arena *arena, json_t *record);
const char *event_describe_caller(struct arena *arena, const json_t *caller);
