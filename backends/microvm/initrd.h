/* The first files of a guest: the agent and the kernel's modules, as a cpio archive. */
#pragma once

#include "base/memory.h"

/* Returns a file in memory. */
int initrd_create(struct arena *arena, const char *agent, string_list module_dirs,
                  struct error *err);
