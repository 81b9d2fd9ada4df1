/* Built seccomp programs, kept in a folder. Every failure here is only a miss. */
#pragma once

#include "base/digest.h"
#include "compiler/seccomp/filter.h"

/* Covers what the rules mean, `notify`, the architecture, libseccomp's version and these sources.
 */
void syscall_cache_key(const syscall_rule_list *rules, bool notify, char key[SHA256_HEX_SIZE]);
bool syscall_cache_load(struct arena *arena, int dir, const char *key, struct syscall_program *out);
void syscall_cache_store(int dir, const char *key, struct syscall_program program);
