/* The rule for what a task sees of /etc. */
#pragma once

#include "compiler/etc/shipped.h"
#include "compiler/etc/view.h"

/* Judges all of the host's /etc but the paths in `skipped`. Files come with their content. */
etc_entry_list etc_scan(struct arena *arena, etc_entry_list skipped);
/* A digest of the file's identity, size and time of last change. 0 if it is missing. */
int64_t etc_stamp_of_path(const char *path);
