/* Whether a file that has a role, and that the task may have written, makes the host do anything.
 */
#pragma once

#include "runtime/project/guard/git_config.h"
#include "runtime/project/guard/rules.h"

/*
 * For any role but ROLE_GIT_CONFIG. With `may_grow`, the start of a harmless file is harmless too:
 * it will be judged again.
 */
bool file_is_harmless(const struct guarded_tree *tree, const struct guarded_file *file,
                      const struct buffer *text, bool may_grow);
/* Marks each setting that is neither harmless nor in `users`. Returns whether it marked any. */
bool config_mark_harmful(const struct guarded_tree *tree, const struct guarded_file *file,
                         const struct git_config *users, struct git_config *config);
