/* The monitors that can run a machine, and their programs on this host. */
#pragma once

#include "backends/microvm/machine.h"

/* For the table, and for each monitor's own definition. */
extern const struct machine_monitor qemu_monitor, firecracker_monitor;

/* NULL names the one that $SEALCELL_MONITOR chooses, or else the default. */
const struct machine_monitor *machine_monitor_find(const char *name, struct error *err);
/* The names of those, besides the chosen one, whose program is installed or named. */
string_list machine_monitors_list_others(struct arena *arena);
/* Where its program is looked for, as spelled. */
const char *machine_monitor_path(struct arena *arena, const struct machine_monitor *monitor);
/* Adds that of each monitor whose variable is set. */
void machine_monitors_add_named_paths(struct arena *arena, string_list *paths);
/* Returns its resolved path. */
const char *machine_monitor_find_program(struct arena *arena, const struct machine_monitor *monitor,
                                         struct error *err);
/* Returns its title and version, as the record has them. */
const char *machine_monitor_ask_version(struct arena *arena, const struct machine_monitor *monitor,
                                        const char *program, struct error *err);
