/*
 * Who asked for what. An action is a record of something that a caller asked for: a task's
 * `created`, or a command, input, file change or the like in a cell. A cell may serve several
 * people, so the filters by label, token and command must all hold for one action.
 */
#pragma once

#include "base/json.h"

enum {
    TOKEN_DIGITS = 8
};

bool record_is_action(const json_t *record);
bool action_has_command(const json_t *record); /* or had one, before it was erased */
/* NULL where the log does not say. `task` is its summary's fields. */
const json_t *action_caller(const json_t *record, const json_t *task);
/* 0.1.0 recorded only its own uid, even in the service. Its records have no `tenant_seq`. */
bool action_may_lack_its_token(const json_t *record, const json_t *task);

/* `wanted` is KEY=VALUE, or KEY for any value. */
bool action_has_label(const json_t *record, const char *wanted);
/* Also for an event, and for any example in a record of refusals. */
bool action_has_token(const json_t *record, const char *token);
/* In the words joined by spaces, or in the command as a shell would need it quoted. */
bool action_command_contains(const json_t *record, const char *text);
