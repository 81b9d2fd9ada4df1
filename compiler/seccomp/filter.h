/* What syscall rules mean, and the seccomp program that enforces it. */
#pragma once

#include <linux/filter.h>

#include "compiler/seccomp/rule.h"

/*
 * The tests that a policy's conditions may take, over all the calls that they cover: one for == and
 * !=, and for the other comparisons up to one for each set bit of the bound.
 */
#define SYSCALL_CASE_CAP 400

struct syscall_verdict {
    enum syscall_action action;
    int errno_value;
    const struct syscall_rule *rule; /* NULL where no rule matched */
};

/*
 * The model. Kill beats deny, which beats allow. A known call that no rule allows fails with
 * EPERM, an unknown one with ENOSYS. Of two matching denies, the earlier gives the errno.
 * An x32 number is a kill.
 */
struct syscall_verdict syscall_judge(const syscall_rule_list *rules, int number,
                                     const uint64_t arguments[6]);

/*
 * Reports what makes a policy's rules unusable: overlapping denies with different errnos, a value
 * wider than its argument, conditions past the caps, or no way to start a command (which takes
 * read, execve and exit_group, whatever their arguments).
 */
int syscall_rules_check(const syscall_rule_list *rules, struct diagnostics *diags);

struct syscall_program {
    const struct sock_filter *instructions;
    size_t count;
};

struct syscall_filter_options {
    /*
     * Kills, and denies other than ENOSYS and 0, return SECCOMP_RET_USER_NOTIF, so that the
     * supervisor can count them and answer from syscall_judge. Other architectures' calls never
     * reach it: the kernel kills the process.
     */
    bool notify;
    int cache_dir; /* a folder that tasks cannot write, or -1 */
};

/* Takes rules that passed syscall_rules_check, followed by any of the runtime's own. */
int syscall_filter_build(struct arena *arena, const syscall_rule_list *rules,
                         const struct syscall_filter_options *options, struct syscall_program *out,
                         struct diagnostics *diags);

/* Whether the number is that of another ABI of this architecture. */
bool syscall_is_foreign(int number);
