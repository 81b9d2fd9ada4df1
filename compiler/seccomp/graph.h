/*
 * Classic BPF as a graph of instructions. This lets programs from libseccomp be joined: each is
 * imported with its returns leading to other nodes, and equal parts are shared. Laying the graph
 * out turns the reachable nodes back into one program.
 */
#pragma once

#include "compiler/seccomp/filter.h"

struct graph_node;

/* Set `arena` and leave the rest zeroed. */
struct graph {
    struct arena *arena;
    struct graph_node *buckets[1024];
};

/* Equal actions give the same node. */
struct graph_node *graph_return(struct graph *graph, uint32_t action);

/*
 * Adds a program in which each return is SECCOMP_RET_TRACE with an index into `exits`, where it
 * goes on. Returns its entry, or NULL where it holds anything else that cannot be followed.
 */
struct graph_node *graph_import(struct graph *graph, struct syscall_program program,
                                struct graph_node *const *exits, size_t exit_count);

/* Skips the tests of the architecture and the number, as one call would pass through them. */
struct graph_node *graph_for_call(struct graph_node *entry, uint32_t architecture, int number);

/* Once for a graph. Returns -1 where the program is longer than the kernel takes. */
int graph_lay_out(struct arena *arena, struct graph_node *entry, struct syscall_program *out);
