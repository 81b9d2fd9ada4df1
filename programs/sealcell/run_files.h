/* The flags and the notes of `run` that concern the files it keeps. */
#pragma once

#include "programs/sealcell/cli/command.h"
#include "runtime/task/task.h"

#define EXPIRES_HELP "keep the workspace this long after each use: 12h, 30d (the default), never"

/* Leaves `keep_ms` alone if --expires is absent. */
int read_expires_flag(const struct invocation *invocation, uint64_t *keep_ms, struct error *err);
int run_files_apply_flags(const struct invocation *invocation, struct request *request,
                          struct error *err);
void run_files_print_notes(const struct task *task);
