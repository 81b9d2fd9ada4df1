/* Syscall rules as a resolved policy holds them. */
#pragma once

#include <stdint.h>

#include "base/memory.h"
#include "policy-lang/diagnostics/diagnostics.h"

/* In rising precedence. */
enum syscall_action {
    SYSCALL_ALLOW,
    SYSCALL_DENY,
    SYSCALL_KILL
};

enum comparison_op {
    COMPARE_EQ,
    COMPARE_NE,
    COMPARE_LT,
    COMPARE_LE,
    COMPARE_GT,
    COMPARE_GE
};

/* There is no negation: `unless` is resolved by inverting the comparisons. */
struct condition {
    enum {
        CONDITION_COMPARE,
        CONDITION_AND,
        CONDITION_OR
    } kind;
    const struct condition *left, *right; /* AND and OR */

    /* (argument & mask) compared with value, unsigned, at the width that the kernel reads. */
    unsigned argument; /* 0 to 5 */
    enum comparison_op comparison;
    uint64_t mask; /* UINT64_MAX where none was written */
    uint64_t value;
    struct span span;
    const char *mask_text, *value_text; /* as written, for people to read; may be NULL */
};

/* The name under which a call of another architecture is counted as denied. */
#define SYSCALL_FOREIGN_NAME "32-bit"

struct syscall_rule {
    enum syscall_action action;
    const char *name;                  /* one syscall, or a group with its "@" */
    const struct condition *condition; /* NULL: always */
    int errno_value;                   /* DENY: what the call fails with; 0 feigns success */
    struct span span;
};

typedef LIST(struct syscall_rule) syscall_rule_list;
