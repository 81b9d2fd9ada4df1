/* The commands that hand the log to other systems. */
#pragma once

#include "programs/sealcell/cli/command.h"

extern const struct command audit_follow_command, audit_backup_command, audit_metrics_command;
