/* The answers to each kind of query. Private to query_answer. */
#pragma once

#include "compiler/explain/explain.h"

struct answer answer_file(struct arena *arena, const struct query_model *model,
                          const struct query *query);
struct answer answer_connection(struct arena *arena, const struct plan *plan,
                                const struct endpoint *to);
struct answer answer_request(struct arena *arena, const struct plan *plan,
                             const struct query *query);
struct answer answer_syscall(struct arena *arena, const struct plan *plan,
                             const struct query *query);
/* For a path relative to the workspace. Returns true, with the answer, if a rule denies it. */
bool answer_by_workspace_rule(struct arena *arena, const struct query_model *model,
                              enum query_kind kind, const char *path, struct answer *answer);
