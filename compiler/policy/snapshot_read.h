/* From a policy's snapshot (compiler/policy/snapshot.h) back to the policy. */
#pragma once

#include "compiler/policy/policy.h"

/* NULL unless the policy's own snapshot is that very text, so that no rule is ever lost. */
struct policy *snapshot_restore(struct arena *arena, const char *name, const char *snapshot);

/* What json_text encoded, in the arena; NULL for anything else. */
const char *text_from_json(struct arena *arena, const json_t *value);
string_list texts_from_json(struct arena *arena, const json_t *array);
