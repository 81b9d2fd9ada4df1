/* The top-level commands. */
#pragma once

#include "compiler/policy/policy.h"
#include "programs/sealcell/cli/command.h"

extern const struct command run_command, ps_command, cancel_command, recover_command, job_command;
extern const struct command policy_command, policy_check_command, policy_compile_command;
extern const struct command policy_fmt_command, policy_import_command;
extern const struct command policy_diff_command, agent_command;
extern const struct command audit_command, doctor_command, image_command, workspace_command;
extern const struct command policy_learn_command, project_command;
extern const struct command guest_command, replay_command, recording_command;
extern const struct command policy_explain_command, serve_command, token_command, mcp_command;

/* For `policy check`: judges `expect` lines as `policy explain` would. */
void policy_run_expectations(const struct policy *policy, struct diagnostics *diags);
