/* Which of git's settings a task may leave behind. Whatever is not known to be harmless is not. */
#pragma once

#include "runtime/project/guard/git_config.h"

/* Whether it makes git run nothing. `core.worktree` depends on the tree, so it is not listed. */
bool git_setting_is_harmless(const struct git_setting *setting);

/*
 * A task changed `original` into `changed`, while the user's file became `current`. Appends the
 * latter with those of the task's changes that neither run anything nor send the user's pushes
 * elsewhere. `dropped` gets the key of each other change.
 */
void git_settings_merge(struct arena *arena, const struct git_config *original,
                        const struct git_config *changed, struct git_config *current,
                        struct buffer *out, string_list *dropped);
