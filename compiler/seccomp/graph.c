#include "compiler/seccomp/graph.h"

#include <linux/seccomp.h>
#include <string.h>

#include "compiler/seccomp/table.h"

#define LOAD (BPF_LD | BPF_W | BPF_ABS)
#define MASK (BPF_ALU | BPF_AND | BPF_K)
#define GO_TO (BPF_JMP | BPF_JA)
#define IF_EQUAL (BPF_JMP | BPF_JEQ | BPF_K)
#define IF_AT_LEAST (BPF_JMP | BPF_JGE | BPF_K)
#define RETURN (BPF_RET | BPF_K)

struct graph_node {
    uint16_t code;
    uint32_t operand;
    struct graph_node *next;      /* for a test, where it holds; NULL after a return */
    struct graph_node *otherwise; /* tests only */
    struct graph_node *same_bucket;
    size_t place; /* of its nearest copy or jump to it, counted from 1 at the end; 0: none yet */
};

static struct graph_node *node_for(struct graph *graph, uint16_t code, uint32_t operand,
                                   struct graph_node *next, struct graph_node *otherwise)
{
    size_t hash = operand + (uintptr_t)next / sizeof *next * 31;
    struct graph_node **bucket = &graph->buckets[hash % COUNT_OF(graph->buckets)];
    for (struct graph_node *node = *bucket; node; node = node->same_bucket)
        if (node->code == code && node->operand == operand && node->next == next &&
            node->otherwise == otherwise)
            return node;
    struct graph_node *node = arena_alloc(graph->arena, sizeof *node);
    *node = (struct graph_node){code, operand, next, otherwise, *bucket};
    *bucket = node;
    return node;
}

struct graph_node *graph_return(struct graph *graph, uint32_t action)
{
    return node_for(graph, RETURN, action, NULL, NULL);
}

struct import {
    struct graph *graph;
    struct syscall_program program;
    struct graph_node *const *exits;
    size_t exit_count;
    struct graph_node **nodes; /* by instruction */
};

static struct graph_node *imported(const struct import *import, size_t index)
{
    return index < import->program.count ? import->nodes[index] : NULL;
}

static bool ignores_accumulator(const struct graph_node *node)
{
    return node->code == LOAD || node->code == RETURN;
}

/* libseccomp tests both 32-bit halves of an argument, even one whose mask is 0. Drop such tests. */
static struct graph_node *import_statement(const struct import *import, size_t index)
{
    const struct sock_filter *instruction = &import->program.instructions[index];
    struct graph_node *next = imported(import, index + 1);
    if (!next)
        return NULL;
    if (instruction->code == MASK && instruction->k == 0 && next->code == IF_EQUAL &&
        next->operand == 0 && ignores_accumulator(next->next))
        return next->next;
    if (ignores_accumulator(next))
        return next;
    return node_for(import->graph, instruction->code, instruction->k, next, NULL);
}

static struct graph_node *import_test(const struct import *import, size_t index)
{
    const struct sock_filter *test = &import->program.instructions[index];
    struct graph_node *next = imported(import, index + 1 + test->jt);
    struct graph_node *otherwise = imported(import, index + 1 + test->jf);
    if (!next || !otherwise)
        return NULL;
    return next == otherwise ? next : node_for(import->graph, test->code, test->k, next, otherwise);
}

static struct graph_node *import_instruction(const struct import *import, size_t index)
{
    const struct sock_filter *instruction = &import->program.instructions[index];
    size_t exit = instruction->k ^ SECCOMP_RET_TRACE;
    switch (instruction->code) {
    case RETURN:
        return exit < import->exit_count ? import->exits[exit] : NULL;
    case GO_TO:
        return imported(import, index + 1 + instruction->k);
    case LOAD:
    case MASK:
        return import_statement(import, index);
    default:
        return BPF_CLASS(instruction->code) == BPF_JMP ? import_test(import, index) : NULL;
    }
}

struct graph_node *graph_import(struct graph *graph, struct syscall_program program,
                                struct graph_node *const *exits, size_t exit_count)
{
    AUTO_FREE struct graph_node **nodes = must_alloc((program.count + 1) * sizeof(void *));
    const struct import import = {graph, program, exits, exit_count, nodes};
    /* Jumps only go forwards, so an instruction's targets are ready before it is. */
    for (size_t index = program.count; index-- > 0;)
        nodes[index] = import_instruction(&import, index);
    return nodes[0];
}

struct graph_node *graph_for_call(struct graph_node *entry, uint32_t architecture, int number)
{
    while (entry->code == LOAD && entry->operand <= offsetof(struct seccomp_data, arch)) {
        bool is_number = entry->operand == offsetof(struct seccomp_data, nr);
        uint32_t loaded = is_number ? (uint32_t)number : architecture;
        struct graph_node *node = entry->next;
        while (node->code == IF_EQUAL || node->code == IF_AT_LEAST) {
            bool holds = node->code == IF_EQUAL ? loaded == node->operand : loaded >= node->operand;
            node = holds ? node->next : node->otherwise;
        }
        if (!ignores_accumulator(node))
            break;
        entry = node;
    }
    return entry;
}

/* The program is written from its end, so that each jump's distance is known. */
struct graph_layout {
    struct arena *arena;
    struct sock_filter instructions[BPF_MAXINSNS];
    size_t count; /* may pass the room; the excess is dropped */
};

static size_t prepend(struct graph_layout *layout, struct sock_filter instruction)
{
    if (++layout->count <= BPF_MAXINSNS)
        layout->instructions[BPF_MAXINSNS - layout->count] = instruction;
    return layout->count;
}

static void bring_within(struct graph_layout *layout, struct graph_node *node, size_t reach)
{
    size_t distance = layout->count - node->place;
    if (distance <= reach)
        return;
    if (node->code == RETURN)
        node->place = prepend(layout, (struct sock_filter)BPF_STMT(RETURN, node->operand));
    else
        node->place = prepend(layout, (struct sock_filter)BPF_STMT(GO_TO, (uint32_t)distance));
}

/* The values from `first` up to the next range's all lead to one node. */
struct range {
    uint32_t first;
    struct graph_node *node;
};

static struct graph_node *search_ranges(struct arena *arena, const struct range *ranges,
                                        size_t count)
{
    if (count == 1)
        return ranges[0].node;
    struct graph_node *test = arena_alloc(arena, sizeof *test);
    size_t half = count / 2;
    test->code = IF_AT_LEAST;
    test->operand = ranges[half].first;
    test->next = search_ranges(arena, ranges + half, count - half);
    test->otherwise = search_ranges(arena, ranges, half);
    return test;
}

static bool tests_a_number(const struct graph_node *node)
{
    return node->code == IF_EQUAL && node->operand < SYSCALL_NUMBER_LIMIT;
}

/*
 * libseccomp tests for each call in turn. The kernel compiles the program and runs it for every
 * number as it loads it, so a binary search over runs of numbers loads several times faster.
 */
static void merge_ranges(struct arena *arena, struct graph_node *head)
{
    struct graph_node **targets = arena_alloc(arena, (SYSCALL_NUMBER_LIMIT + 1) * sizeof(void *));
    struct graph_node *rest = head;
    for (; tests_a_number(rest); rest = rest->otherwise)
        if (!targets[rest->operand])
            targets[rest->operand] = rest->next;

    LIST(struct range) ranges = {0};
    for (uint32_t number = 0; number <= SYSCALL_NUMBER_LIMIT; number++) {
        struct graph_node *target = targets[number] ? targets[number] : rest;
        if (ranges.count == 0 || ranges.items[ranges.count - 1].node != target)
            LIST_PUSH(arena, ranges, {number, target});
    }
    if (ranges.count > 1)
        *head = *search_ranges(arena, ranges.items, ranges.count);
}

static void place(struct graph_layout *layout, struct graph_node *node)
{
    if (node->place)
        return;
    if (tests_a_number(node) && tests_a_number(node->otherwise))
        merge_ranges(layout->arena, node);

    struct sock_filter instruction = BPF_STMT(node->code, node->operand);
    if (node->otherwise) {
        place(layout, node->next);
        place(layout, node->otherwise);
        bring_within(layout, node->next,
                     UINT8_MAX - 1); /* a jump to `otherwise` may come between */
        bring_within(layout, node->otherwise, UINT8_MAX);
        instruction.jt = (uint8_t)(layout->count - node->next->place);
        instruction.jf = (uint8_t)(layout->count - node->otherwise->place);
    } else if (node->next) {
        place(layout, node->next);
        bring_within(layout, node->next, 0);
    }
    node->place = prepend(layout, instruction);
}

int graph_lay_out(struct arena *arena, struct graph_node *entry, struct syscall_program *out)
{
    AUTO_ARENA struct arena scratch = {0};
    AUTO_FREE struct graph_layout *layout = must_alloc(sizeof *layout);
    layout->arena = &scratch;
    place(layout, entry);
    if (layout->count > BPF_MAXINSNS)
        return -1;
    size_t size = layout->count * sizeof(struct sock_filter);
    out->instructions =
        memcpy(arena_alloc(arena, size), layout->instructions + BPF_MAXINSNS - layout->count, size);
    out->count = layout->count;
    return 0;
}
