/* The task's environment, which starts empty, and the search for its command. */
#pragma once

#include "compiler/plan/plan.h"

/* A NULL-terminated array of NAME=value. The two paths are as the task sees them. */
char **plan_environment(const struct plan *plan, const char *workspace, const char *tmp,
                        const env_rule_list *overrides);
/*
 * The task's PATH: the caller's entries that lie in the input or that an `exec` rule grants, then
 * the system's. Here those in the input have their paths on the host.
 */
const char *plan_search_path(const struct plan *plan);
/* Where a search path finds a program on the host, or NULL. A name with a slash is itself. */
const char *find_program(struct arena *arena, const char *search_path, const char *name);

/* Refuses those of a request's variables that the policy does not leave to it. Shows no value. */
int plan_check_variables(const struct plan *plan, const env_rule_list *variables,
                         struct diagnostics *diags);
/* Applies the `commands` rules to the program that a request names. */
int plan_check_command(const struct plan *plan, const char *program, struct diagnostics *diags);
