/* What a task is not given of the files that fill its workspace, and telling its caller so. */
#pragma once

#include "runtime/task/task.h"

/* The rules for a task's inputs. A recording holds only what was given, so a replay has none. */
struct input_rules withholding_rules(const struct task *task);
/* Before the sandbox is made: takes the input's snapshot, and settles what /input shows. */
int withholding_choose_input(struct task *task, struct sandbox_spec *spec, struct error *err);
/* Before the inputs are staged or recorded: takes denied files out of the request. */
void withholding_filter_request(struct task *task);
/* Once the workspace is filled: keeps git from taking withheld files for deleted ones. */
int withholding_tell_git(struct task *task, struct error *err);

/* Sets `withheld`, and `withheld_unlisted` if the list was cut. */
void withholding_report(const struct task *task, json_t *result);
/* What a person or a model must be told: at most three lines. */
string_list withholding_notes(struct arena *arena, const struct task *task);
