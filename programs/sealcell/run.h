/* The parts of `run` that other commands which start a sandbox share. */
#pragma once

#include "programs/sealcell/cli/command.h"
#include "programs/sealcell/run_files.h"

/* clang-format off */
#define RUN_LABEL_OPTION \
    {"label", "KEY=VALUE", "put this in the audit log; may be repeated", .repeatable = true}
#define RUN_SANDBOX_OPTIONS \
    {"policy", "NAME|FILE", "low, medium (the default), high, critical, or a policy file"}, \
    {"with", "TEXT", "lay these policy lines over it; may be repeated", .repeatable = true}, \
    {"policy-sha256", "HEX", "refuse to run unless 'policy check' would print this digest"}, \
    {"backend", "NAME", \
     "process, namespace, gvisor or microvm; by default the policy's isolation"}, \
    {"input", "FILE|DIR", "start in a private copy of this folder, tar or zip"}, \
    {"project", "DIR", "work in this folder itself, with secrets hidden and changes undoable"}, \
    {"image", "NAME", "use this imported image as the root filesystem"}, \
    {"artifact", "GLOB", "keep the files that match; may be repeated", .repeatable = true}, \
    {"output", "DIR", "put artifacts here; the default is ./artifacts-TASK"}, \
    {"workspace", "NAME", "start from its newest checkpoint, and end in a new one"}, \
    {"expires", "TIME", EXPIRES_HELP}, \
    RUN_LABEL_OPTION, \
    {"no-network", NULL, "turn the policy's network and credentials off"}
/* clang-format on */

const struct option_spec *run_limit_options(struct arena *arena);
/* Reads --request into `text`, and parses it. */
int run_read_request(const struct invocation *invocation, struct buffer *text,
                     struct request *request, struct error *err);
int run_apply_labels(const struct invocation *invocation, struct request *request,
                     struct error *err);
/* A flag that the command lacks counts as not given. */
int run_apply_flags(const struct invocation *invocation, struct request *request,
                    struct error *err);
/* From --policy, --with, --publish and --image. NULL on an error. */
const struct policy *run_load_policy(const struct invocation *invocation, struct diagnostics *diags,
                                     struct error *err);
/* The same with more lines, and `image` in place of --image. Either may be NULL. */
const struct policy *run_load_policy_with(const struct invocation *invocation, const char *lines,
                                          const char *image, struct diagnostics *diags,
                                          struct error *err);
/* From the operands or --request, and the flags. */
int run_make_request(const struct invocation *invocation, struct request *request,
                     struct error *err);
/* What a person is told on stderr when the task is over. */
void run_print_notes(const struct task *task);
