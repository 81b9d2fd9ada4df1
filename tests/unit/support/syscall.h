/* For the syscall tests: rules written in C, and a classic-BPF interpreter to run the result. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <linux/seccomp.h>

#include "compiler/seccomp/filter.h"
#include "compiler/seccomp/table.h"

/* A test's rules; the nth is on line n of "test.policy". */
struct rulebook {
    struct arena arena;
    syscall_rule_list rules;
    struct diagnostics diags;
};

int rulebook_set_up(void **state);
int rulebook_tear_down(void **state);
void rulebook_clear(struct rulebook *book);
#define RULEBOOK_TEST(test)                                                                        \
    cmocka_unit_test_setup_teardown(test, rulebook_set_up, rulebook_tear_down)

void rule_allow(struct rulebook *book, const char *name, const struct condition *condition);
void rule_deny(struct rulebook *book, const char *name, int errno_value,
               const struct condition *condition);
void rule_kill(struct rulebook *book, const char *name, const struct condition *condition);

const struct condition *when(struct rulebook *book, unsigned argument,
                             enum comparison_op comparison, uint64_t value);
const struct condition *when_masked(struct rulebook *book, unsigned argument, uint64_t mask,
                                    enum comparison_op comparison, uint64_t value);
const struct condition *when_both(struct rulebook *book, const struct condition *left,
                                  const struct condition *right);
const struct condition *when_either(struct rulebook *book, const struct condition *left,
                                    const struct condition *right);

/* Fails the test where the rules do not build. */
struct syscall_program rulebook_build(struct rulebook *book, bool notify, int cache_dir);

struct filter_run {
    uint32_t action;
    size_t steps;
    bool read_arguments;
};

/* Fails the test on an instruction or a jump that the kernel would refuse. */
struct filter_run filter_run(struct syscall_program program, const struct seccomp_data *data);
struct seccomp_data native_call(int number);
