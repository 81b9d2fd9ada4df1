/* Shipping and witnessing, as the commands see them. With neither configured, these do nothing. */
#pragma once

#include "backends/host_check.h"
#include "programs/sealcell/cli/command.h"

extern const struct command audit_ship_command, audit_witness_command;

/*
 * For a command that may have committed, once it has put its cgroup back: a shipper in there would
 * be in the way. Warns on stderr if this fails, or if the last shipment did. Where a shipper
 * could not outlive this process, it ships before it returns.
 */
void audit_ship_in_background(struct arena *arena);
void audit_ship_host_check(struct arena *arena, diagnosis_list *diagnoses);
