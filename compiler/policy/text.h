/* How the parts of a resolved policy are spelled. */
#pragma once

#include "compiler/policy/policy.h"

/* Each is indexed by its enum. The first two end in NULL. */
extern const char *const isolation_names[];
extern const char *const threat_names[];
extern const char *const syscall_action_names[];
extern const char *const comparison_symbols[];

/* Such as: read "/srv/data" */
const char *path_rule_text(struct arena *arena, enum path_access access, const char *path);
/* The same for a rule that is suggested to an author, with "~" for the caller's home. */
const char *suggested_rule_text(struct arena *arena, enum path_access access, const char *path);

/* The condition with numbers for names, so that two spellings of it compare equal. */
const char *condition_key(struct arena *arena, const struct condition *condition);
