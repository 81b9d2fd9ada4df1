/* The state folder: the audit log, the signing key, ledgers and caches. Tasks never reach it. */
#pragma once

#include "base/memory.h"

/* $SEALCELL_STATE, else $XDG_STATE_HOME/sealcell, else ~/.local/state/sealcell. Not created. */
int state_dir_path(struct arena *arena, const char **path, struct error *err);
/* The same, created if need be, checked to be the caller's alone, and with links resolved. */
int state_dir_prepare(struct arena *arena, const char **path, struct error *err);
/* Opens a folder inside it, creating that too. Returns the descriptor or -1. */
int state_dir_open_dir(const char *state_dir, const char *name, struct error *err);
