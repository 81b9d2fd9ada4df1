/* Lowers rules to a seccomp program through libseccomp. */
#pragma once

#include "compiler/seccomp/filter.h"

int syscall_lower(struct arena *arena, const syscall_rule_list *rules, bool notify,
                  struct syscall_program *out, struct diagnostics *diags);
