/* Random rules: the program agrees with the model, and the overlap search with brute force. */
#include "tests/unit/support/syscall.h"

#include <errno.h>
#include <inttypes.h>

#include "compiler/seccomp/overlap.h"
#include "tests/unit/support/range.h"

#define RULE_SETS 150
#define PROBES_PER_CALL 150
#define PICK(seed, array) ((array)[roll(seed) % COUNT_OF(array)])

/* Between them: each width, the first and last numbers, and calls that libseccomp cannot name. */
static const char *const calls[] = {"read",  "ioctl",  "openat",  "mmap",  "socket",
                                    "mseal", "swapon", "fchroot", "chmod", "io_setup"};
static const uint64_t edges[] = {
    0,           1,          2,          0x7fff,      0xffff,      0x10000,
    0x7fffffff,  0x80000000, 0xffffffff, 0x100000000, 0x100000001, 0x1ffffffff,
    0x200000000, INT64_MAX,  1ULL << 63, -100ULL,     UINT64_MAX,  0xffffffff00000000};

struct generator {
    struct rulebook *book;
    uint64_t seed;
    LIST(uint64_t) values; /* those that the rules compare with */
};

/* SplitMix64. */
static uint64_t roll(uint64_t *seed)
{
    uint64_t mixed = *seed += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ (mixed >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ (mixed >> 27)) * UINT64_C(0x94d049bb133111eb);
    return mixed ^ (mixed >> 31);
}

static uint64_t random_value(uint64_t *seed)
{
    uint64_t dice = roll(seed);
    if (dice % 8 == 0)
        return roll(seed) >> (dice >> 58);
    return dice % 8 < 4 ? roll(seed) % 8 : PICK(seed, edges);
}

static const struct condition *random_condition(struct generator *generator, int depth)
{
    uint64_t *seed = &generator->seed;
    if (depth > 0 && roll(seed) % 2) {
        const struct condition *left = random_condition(generator, depth - 1);
        const struct condition *right = random_condition(generator, depth - 1);
        return (roll(seed) % 2 ? when_both : when_either)(generator->book, left, right);
    }
    uint64_t mask = roll(seed) % 3 ? UINT64_MAX : random_value(seed);
    uint64_t value = random_value(seed);
    if (roll(seed) % 4)
        value &= mask;
    LIST_PUSH(&generator->book->arena, generator->values, value);
    unsigned argument = (unsigned)(roll(seed) % 6);
    return when_masked(generator->book, argument, mask, roll(seed) % 6, value);
}

static void add_random_rule(struct generator *generator)
{
    static const char *const groups[] = {"@default", "@privileged", "@network", "@ipc", "@swap"};
    static const int errnos[] = {EPERM, EACCES, ENOSYS, 0};
    uint64_t *seed = &generator->seed;
    const char *name = roll(seed) % 5 ? PICK(seed, calls) : PICK(seed, groups);
    const struct condition *condition = NULL;
    if ((name[0] != '@' || text_equal(name, "@swap")) && roll(seed) % 8)
        condition = random_condition(generator, 2);

    uint64_t action = roll(seed) % 6;
    if (action < 3)
        rule_allow(generator->book, name, condition);
    else if (action < 5)
        rule_deny(generator->book, name, PICK(seed, errnos), condition);
    else
        rule_kill(generator->book, name, condition);
}

static uint64_t random_argument(struct generator *generator)
{
    uint64_t *seed = &generator->seed;
    uint64_t value = generator->values.count && roll(seed) % 4
                         ? generator->values.items[roll(seed) % generator->values.count]
                         : random_value(seed);
    switch (roll(seed) % 6) {
    case 0:
        return value + 1;
    case 1:
        return value - 1;
    case 2:
        return value ^ UINT64_C(1) << (roll(seed) % 64);
    case 3:
        return value ^ roll(seed) << 32;
    default:
        return value;
    }
}

static uint32_t action_for(struct syscall_verdict verdict, bool notify)
{
    if (verdict.action == SYSCALL_ALLOW)
        return SECCOMP_RET_ALLOW;
    if (verdict.action == SYSCALL_KILL)
        return notify ? SECCOMP_RET_USER_NOTIF : SECCOMP_RET_KILL_PROCESS;
    if (notify && verdict.errno_value != ENOSYS && verdict.errno_value != 0)
        return SECCOMP_RET_USER_NOTIF;
    return SECCOMP_RET_ERRNO | (uint32_t)verdict.errno_value;
}

static void probe(struct generator *generator, struct syscall_program program, bool notify,
                  int number)
{
    struct seccomp_data data = native_call(number);
    uint64_t arguments[6];
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        data.args[i] = arguments[i] = random_argument(generator);
    uint32_t meant = action_for(syscall_judge(&generator->book->rules, number, arguments), notify);
    uint32_t given = filter_run(program, &data).action;
    if (given != meant)
        fail_msg("call %d gives 0x%x, not 0x%x, at seed %" PRIu64, number, given, meant,
                 generator->seed);
}

static void test_program_agrees_with_the_model_for_random_rules(void **state)
{
    static const int far_numbers[] = {1024, 0x3fffffff, 0x40000000, 0x40000001, INT32_MIN, -2, -1};
    for (uint64_t set = 0; set < RULE_SETS; set++) {
        struct generator generator = {.book = *state, .seed = set};
        rulebook_clear(generator.book);
        for (uint64_t i = 0; i < set % 25; i++)
            add_random_rule(&generator);
        bool notify = set % 4 == 0;
        struct syscall_program program = rulebook_build(generator.book, notify, -1);

        for (int number = 0; number <= SYSCALL_NUMBER_LIMIT + 1; number++)
            probe(&generator, program, notify, number);
        for (size_t i = 0; i < COUNT_OF(far_numbers); i++)
            probe(&generator, program, notify, far_numbers[i]);
        for (size_t i = 0; i < COUNT_OF(calls) * PROBES_PER_CALL; i++)
            probe(&generator, program, notify, syscall_by_name(calls[i % COUNT_OF(calls)])->number);
    }
}

/* Masks of three bits on two arguments leave few enough values to try them all. */
static const struct condition *small_condition(struct rulebook *book, uint64_t *seed, int depth)
{
    uint64_t dice = roll(seed);
    if (depth == 0 || dice % 4 == 0)
        return when_masked(book, dice >> 8 & 1, dice >> 9 & 1 ? 7 : dice >> 10 & 7,
                           (dice >> 32) % 6, (dice >> 16) % 9);
    const struct condition *left = small_condition(book, seed, depth - 1);
    const struct condition *right = small_condition(book, seed, depth - 1);
    return (dice % 4 == 1 ? when_either : when_both)(book, left, right);
}

static void test_overlap_search_agrees_with_trying_every_value(void **state)
{
    struct rulebook *book = *state;
    const struct syscall *call = syscall_by_name("bind");
    size_t overlapping = 0;
    for (uint64_t pair = 0; pair < 3000; pair++) {
        uint64_t seed = pair;
        rulebook_clear(book);
        const struct condition *first = small_condition(book, &seed, 2);
        const struct condition *second = small_condition(book, &seed, 2);
        rule_allow(book, call->name, when_both(book, first, second));

        bool found = false;
        for (uint64_t values = 0; values < 64 && !found; values++) {
            const uint64_t arguments[6] = {values / 8, values % 8};
            found = syscall_judge(&book->rules, call->number, arguments).action == SYSCALL_ALLOW;
        }
        size_t steps = 100000;
        assert_int_equal(conditions_overlap(first, second, call, &steps),
                         found ? OVERLAP_FOUND : OVERLAP_NONE);
        overlapping += found;
    }
    assert_between(overlapping, 300, 2700);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RULEBOOK_TEST(test_program_agrees_with_the_model_for_random_rules),
        RULEBOOK_TEST(test_overlap_search_agrees_with_trying_every_value),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
