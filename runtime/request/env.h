/*
 * The variables that a request gives its task. Their values may be secrets, so no message and no
 * record holds one. Whether the policy lets a request set them is for plan_check_variables.
 */
#pragma once

#include "base/json.h"
#include "compiler/policy/policy.h"

enum {
    MAX_REQUEST_VARIABLES = 256,
    MAX_VARIABLE_NAME_LENGTH = 128,
    MAX_VARIABLES_SIZE = 128 * 1024 /* of all as NAME=value; also Linux's cap on any one */
};

/* Reads an object of strings. The list is sorted by name. */
int env_from_json(struct arena *arena, json_t *object, env_rule_list *out, struct error *err);
json_t *env_to_json(const env_rule_list *variables); /* a new object, with the values */
/* Each as NAME=value. */
string_list env_to_texts(struct arena *arena, const env_rule_list *variables);
bool env_has(const env_rule_list *variables, const char *name);
