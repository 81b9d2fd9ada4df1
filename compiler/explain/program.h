/* The `exec` rules that a program of the host's still needs under a plan. */
#pragma once

#include "compiler/plan/plan.h"

/* The host's file for a command: by the task's PATH, or else by the caller's. May be NULL. */
const char *program_on_host(const struct plan *plan, const char *command);
/*
 * A line of policy that lets the program run, with all that its links, its "#!" line and its
 * version manager lead to. NULL if nothing is missing, and for a service, whose tenants must not
 * learn how the host is laid out.
 */
const char *program_missing_rules(const struct plan *plan, const char *program);
