/*
 * What a policy says about a path in the workspace. A rule covers each path that its pattern
 * matches, and all that lies beneath one. `deny` beats everything, `allow` lifts only a
 * `deny untracked`, and `readonly` applies to what is not denied.
 */
#pragma once

#include "compiler/policy/policy.h"

/* Indexed by the enum: the words before the pattern, such as "deny untracked workspace". */
extern const char *const workspace_access_names[];

/*
 * The rule that decides a clean relative path, or NULL if the task may read and write it. It is
 * never an `allow`. `is_untracked` is true for a path of an input that git does not track.
 */
const struct workspace_rule *workspace_rule_for(const struct policy *policy, const char *path,
                                                bool is_untracked);
/* The first rule of one kind that covers the path, whatever the other kinds say; or NULL. */
const struct workspace_rule *workspace_rule_covering(const struct policy *policy,
                                                     enum workspace_access access,
                                                     const char *path);
/* The first rule of one kind, or NULL. */
const struct workspace_rule *workspace_rule_first(const struct policy *policy,
                                                  enum workspace_access access);
/* A wildcard makes read-only only what is there when the task starts. "**" alone is the whole. */
bool readonly_holds_if_missing(const struct workspace_rule *rule);
/* False for NULL. */
bool workspace_rule_denies(const struct workspace_rule *rule);
/* The rule as a policy would write it. */
const char *workspace_rule_text(struct arena *arena, const struct workspace_rule *rule);

/* The line that would lift a project's protection from one path: project { allow "PATH" }. */
const char *project_allow_text(struct arena *arena, const char *path);
