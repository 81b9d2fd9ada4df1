/* The `exec` rules that a program of the host's still needs under a plan. */
#pragma once

#include "compiler/plan/plan.h"

/* The words of a script's "#!" line; none for any other file. */
string_list program_shebang(struct arena *arena, const char *script);
/* The one that names the interpreter, which may follow `env` and its settings. May be NULL. */
const char **program_interpreter_word(string_list shebang);

/* The host's file for a command: by the task's PATH, or else by the caller's. May be NULL. */
const char *program_on_host(const struct plan *plan, const char *command);
/*
 * A line of policy that lets the program run, with all that its links, its "#!" line and its
 * version manager lead to. NULL if nothing is missing, and for a service, whose tenants must not
 * learn how the host is laid out.
 */
const char *program_missing_rules(const struct plan *plan, const char *program);
/*
 * The same for the Python of a virtual environment. A search of PATH passes over one that is not
 * granted, and finds the system's. With `any` false, only an activated one in the input counts.
 */
const char *program_venv_rules(const struct plan *plan, bool any, const char **venv);
/* Refuses a command of the input's that the task would pass over in that way. */
int program_check_not_passed_over(const struct plan *plan, const char *command,
                                  struct diagnostics *diags);
