/* The caller's cache folder, such as ~/.cache/sealcell. backends_protect denies it to tasks. */
#pragma once

#include "base/memory.h"

/* As it is spelled, whether or not it exists. NULL where there is no home. */
const char *user_cache_path(struct arena *arena);
/* Without links, if it exists and only the caller can write it. Else NULL. */
const char *user_cache_find(struct arena *arena);
