#include "tests/unit/support/syscall.h"

#include <seccomp.h>
#include <stdlib.h>
#include <string.h>

int rulebook_set_up(void **state)
{
    *state = must_alloc(sizeof(struct rulebook));
    rulebook_clear(*state);
    return 0;
}

int rulebook_tear_down(void **state)
{
    rulebook_clear(*state);
    free(*state);
    return 0;
}

void rulebook_clear(struct rulebook *book)
{
    arena_free(&book->arena);
    *book = (struct rulebook){.diags.arena = &book->arena};
}

static void add_rule(struct rulebook *book, struct syscall_rule rule)
{
    static const struct source source = {"test.policy", "", 0};
    rule.span = (struct span){.source = &source, .line = (uint32_t)book->rules.count + 1};
    LIST_PUSH(&book->arena, book->rules, rule);
}

void rule_allow(struct rulebook *book, const char *name, const struct condition *condition)
{
    add_rule(book, (struct syscall_rule){SYSCALL_ALLOW, name, condition});
}

void rule_deny(struct rulebook *book, const char *name, int errno_value,
               const struct condition *condition)
{
    add_rule(book, (struct syscall_rule){SYSCALL_DENY, name, condition, errno_value});
}

void rule_kill(struct rulebook *book, const char *name, const struct condition *condition)
{
    add_rule(book, (struct syscall_rule){SYSCALL_KILL, name, condition});
}

static const struct condition *keep(struct rulebook *book, struct condition condition)
{
    return memcpy(arena_alloc(&book->arena, sizeof condition), &condition, sizeof condition);
}

const struct condition *when(struct rulebook *book, unsigned argument,
                             enum comparison_op comparison, uint64_t value)
{
    return when_masked(book, argument, UINT64_MAX, comparison, value);
}

const struct condition *when_masked(struct rulebook *book, unsigned argument, uint64_t mask,
                                    enum comparison_op comparison, uint64_t value)
{
    return keep(book, (struct condition){CONDITION_COMPARE, .argument = argument, .mask = mask,
                                         .comparison = comparison, .value = value});
}

const struct condition *when_both(struct rulebook *book, const struct condition *left,
                                  const struct condition *right)
{
    return keep(book, (struct condition){CONDITION_AND, left, right});
}

const struct condition *when_either(struct rulebook *book, const struct condition *left,
                                    const struct condition *right)
{
    return keep(book, (struct condition){CONDITION_OR, left, right});
}

struct syscall_program rulebook_build(struct rulebook *book, bool notify, int cache_dir)
{
    struct syscall_filter_options options = {notify, cache_dir};
    struct syscall_program program = {0};
    if (syscall_filter_build(&book->arena, &book->rules, &options, &program, &book->diags) < 0)
        fail_msg("%s", book->diags.list.items[book->diags.list.count - 1].message);
    return program;
}

struct filter_run filter_run(struct syscall_program program, const struct seccomp_data *data)
{
    struct filter_run run = {0};
    uint32_t accumulator = 0;
    for (size_t next = 0; next < program.count; run.steps++) {
        struct sock_filter instruction = program.instructions[next++];
        switch (instruction.code) {
        case BPF_LD | BPF_W | BPF_ABS:
            assert_true(instruction.k % 4 == 0 && instruction.k < sizeof *data);
            memcpy(&accumulator, (const char *)data + instruction.k, sizeof accumulator);
            run.read_arguments |= instruction.k > offsetof(struct seccomp_data, arch);
            break;
        case BPF_ALU | BPF_AND | BPF_K:
            accumulator &= instruction.k;
            break;
        case BPF_JMP | BPF_JA:
            next += instruction.k;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
            next += accumulator == instruction.k ? instruction.jt : instruction.jf;
            break;
        case BPF_JMP | BPF_JGE | BPF_K:
            next += accumulator >= instruction.k ? instruction.jt : instruction.jf;
            break;
        case BPF_RET | BPF_K:
            run.action = instruction.k;
            return run;
        default:
            fail_msg("unexpected instruction 0x%x", instruction.code);
        }
    }
    fail_msg("%s", "the program ran past its end");
    return run;
}

struct seccomp_data native_call(int number)
{
    return (struct seccomp_data){.nr = number, .arch = seccomp_arch_native()};
}
