/* Sets of syscall arguments, as reduced decision diagrams over their bits. */
#pragma once

#include "compiler/seccomp/case.h"

/* A node's index. Equal sets have the same one. */
typedef uint32_t argument_set;

enum {
    NO_ARGUMENTS,
    ALL_ARGUMENTS
};

struct diagram;

struct diagram *diagram_new(struct arena *arena, size_t steps);
/* True once the steps have run out. Every set made since then is meaningless. */
bool diagram_is_spent(const struct diagram *diagram);

/* A NULL condition always holds. */
argument_set diagram_where(struct diagram *diagram, const struct condition *condition,
                           const struct syscall *call);
argument_set diagram_either(struct diagram *diagram, argument_set left, argument_set right);
argument_set diagram_without(struct diagram *diagram, argument_set set, argument_set removed);
/* The smallest member of a set that has one. */
void diagram_example(const struct diagram *diagram, argument_set set, uint64_t arguments[6]);
