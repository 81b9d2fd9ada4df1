/* The sandbox of a learning run. */
#pragma once

#include "compiler/policy/policy.h"

#define LEARNED_BASE "medium"

/*
 * The base profile, opened up for the command in `words`, with the caller's `with` texts over it.
 * NULL after an error.
 */
const struct policy *permissive_policy(struct arena *arena, string_list words,
                                       string_list variables, string_list with,
                                       struct diagnostics *diags);
/* Adds the caller's variables that a command's words mention as $NAME or ${NAME}. */
void add_mentioned_variables(struct arena *arena, string_list words, string_list *variables);
