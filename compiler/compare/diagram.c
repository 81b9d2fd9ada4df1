#include "compiler/compare/diagram.h"

#include <string.h>

enum {
    PAST_THE_BITS = 6 * 64,
    BUCKETS = 1 << 14,
    MAX_NODES = 1 << 19
};

struct diagram_node {
    uint32_t level; /* 0 for the top bit of arg0 */
    argument_set zero, one, same_bucket;
};

struct choice {
    argument_set test, then, otherwise, result;
};

struct diagram {
    struct arena *arena;
    size_t steps_left;
    LIST(struct diagram_node) nodes;
    argument_set buckets[BUCKETS];
    struct choice recent[BUCKETS];
};

struct diagram *diagram_new(struct arena *arena, size_t steps)
{
    struct diagram *diagram = arena_alloc(arena, sizeof *diagram);
    diagram->arena = arena;
    diagram->steps_left = steps;
    LIST_PUSH(arena, diagram->nodes, {PAST_THE_BITS});
    LIST_PUSH(arena, diagram->nodes, {PAST_THE_BITS});
    return diagram;
}

bool diagram_is_spent(const struct diagram *diagram)
{
    return diagram->steps_left == 0 || diagram->nodes.count >= MAX_NODES;
}

static size_t bucket_of(uint32_t first, uint32_t second, uint32_t third)
{
    const uint64_t spread = 0x9e3779b97f4a7c15;
    return (size_t)((((first * spread + second) * spread + third) * spread) >> 32) % BUCKETS;
}

static argument_set node_for(struct diagram *diagram, uint32_t level, argument_set zero,
                             argument_set one)
{
    if (zero == one)
        return zero;
    argument_set *bucket = &diagram->buckets[bucket_of(level, zero, one)];
    for (argument_set at = *bucket; at; at = diagram->nodes.items[at].same_bucket) {
        const struct diagram_node *node = &diagram->nodes.items[at];
        if (node->level == level && node->zero == zero && node->one == one)
            return at;
    }
    LIST_PUSH(diagram->arena, diagram->nodes, {level, zero, one, *bucket});
    return *bucket = (argument_set)diagram->nodes.count - 1;
}

/* The members of `then` that are in `test`, and those of `otherwise` that are not. */
static argument_set choose(struct diagram *diagram, argument_set test, argument_set then,
                           argument_set otherwise)
{
    if (test == ALL_ARGUMENTS || then == otherwise)
        return then;
    if (test == NO_ARGUMENTS || diagram_is_spent(diagram))
        return otherwise;
    if (then == ALL_ARGUMENTS && otherwise == NO_ARGUMENTS)
        return test;
    struct choice *recent = &diagram->recent[bucket_of(test, then, otherwise)];
    if (recent->test == test && recent->then == then && recent->otherwise == otherwise)
        return recent->result;
    diagram->steps_left--;

    argument_set zero[] = {test, then, otherwise}, one[] = {test, then, otherwise};
    const struct diagram_node *nodes = diagram->nodes.items;
    uint32_t level = PAST_THE_BITS;
    for (size_t i = 0; i < COUNT_OF(zero); i++)
        level = nodes[zero[i]].level < level ? nodes[zero[i]].level : level;
    for (size_t i = 0; i < COUNT_OF(zero); i++) {
        if (nodes[zero[i]].level != level)
            continue;
        one[i] = nodes[one[i]].one;
        zero[i] = nodes[zero[i]].zero;
    }
    argument_set if_zero = choose(diagram, zero[0], zero[1], zero[2]);
    argument_set if_one = choose(diagram, one[0], one[1], one[2]);
    *recent = (struct choice){test, then, otherwise, node_for(diagram, level, if_zero, if_one)};
    return recent->result;
}

argument_set diagram_either(struct diagram *diagram, argument_set left, argument_set right)
{
    return choose(diagram, left, ALL_ARGUMENTS, right);
}

argument_set diagram_without(struct diagram *diagram, argument_set set, argument_set removed)
{
    return set == removed ? NO_ARGUMENTS : choose(diagram, removed, NO_ARGUMENTS, set);
}

static argument_set where_case(struct diagram *diagram, unsigned argument, struct syscall_case one)
{
    argument_set set = ALL_ARGUMENTS;
    for (unsigned bit = 0; bit < 64; bit++) {
        if (!(one.mask >> bit & 1))
            continue;
        bool is_set = one.value >> bit & 1;
        set = node_for(diagram, argument * 64 + 63 - bit, is_set ? NO_ARGUMENTS : set,
                       is_set ? set : NO_ARGUMENTS);
    }
    return set;
}

argument_set diagram_where(struct diagram *diagram, const struct condition *condition,
                           const struct syscall *call)
{
    if (!condition)
        return ALL_ARGUMENTS;
    if (condition->kind != CONDITION_COMPARE) {
        argument_set left = diagram_where(diagram, condition->left, call);
        argument_set right = diagram_where(diagram, condition->right, call);
        return condition->kind == CONDITION_AND ? choose(diagram, left, right, NO_ARGUMENTS)
                                                : diagram_either(diagram, left, right);
    }
    struct syscall_cases cases;
    comparison_cases(condition, call, &cases);
    argument_set set = NO_ARGUMENTS;
    for (size_t i = 0; i < cases.count; i++)
        set =
            diagram_either(diagram, set, where_case(diagram, condition->argument, cases.items[i]));
    return cases.inverted ? diagram_without(diagram, ALL_ARGUMENTS, set) : set;
}

void diagram_example(const struct diagram *diagram, argument_set set, uint64_t arguments[6])
{
    memset(arguments, 0, 6 * sizeof *arguments);
    while (set > ALL_ARGUMENTS) {
        const struct diagram_node *node = &diagram->nodes.items[set];
        if (node->zero == NO_ARGUMENTS)
            arguments[node->level / 64] |= UINT64_C(1) << (63 - node->level % 64);
        set = node->zero == NO_ARGUMENTS ? node->one : node->zero;
    }
}
