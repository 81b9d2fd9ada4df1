/* The names that syscall rules may use: calls, groups, constants and errnos. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/text.h"

/* Every number in the table is below this. */
#define SYSCALL_NUMBER_LIMIT 512

struct syscall {
    char name[28];
    int number;      /* on this architecture; -1 where only another has the call */
    char widths[8];  /* a digit for each argument: how many of its bytes the kernel reads */
    uint32_t groups; /* one bit for each */
};

/* These two return NULL for a call that the build does not know. */
const struct syscall *syscall_by_name(const char *name);
const struct syscall *syscall_by_number(int number);
unsigned syscall_argument_count(const struct syscall *call);
/* 16, 32 or 64; 64 for an argument that the call does not take. */
unsigned syscall_argument_bits(const struct syscall *call, unsigned argument);

/* The calls that a rule's name stands for. An unknown name stands for none. */
struct syscall_set {
    const struct syscall *call;
    uint32_t group;
};

struct syscall_set syscall_set_named(const char *name);
bool syscall_set_has(struct syscall_set set, const struct syscall *call);
/* Walks the members that this architecture has, by name: start with NULL, and stop at NULL. */
const struct syscall *syscall_set_next(struct syscall_set set, const struct syscall *previous);
/* The groups' names in order, then NULL. */
const char *syscall_group_name(size_t index);

/* True for a group ("@mount"), and for a call of any supported architecture. */
bool syscall_name_is_known(const char *name);
void syscall_name_suggest(struct suggestion *suggestion);
/* The name of this architecture's call, or NULL where the build does not know the number. */
const char *syscall_name_of(int number);

/* AF_UNIX, CLONE_NEWUSER, TIOCSTI and the like. */
bool syscall_constant_value(const char *name, uint64_t *value);
void syscall_constant_suggest(struct suggestion *suggestion);

bool errno_value_of(const char *name, int *value);
const char *errno_name_of(int value); /* NULL where it has none */
void errno_name_suggest(struct suggestion *suggestion);
