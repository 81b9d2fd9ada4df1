/* Reads and changes the syscall in which a traced thread is stopped. Each returns 0 or -1. */
#pragma once

#include <stdint.h>
#include <sys/types.h>
#include <sys/user.h>

struct traced_call {
    struct user_regs_struct registers;
    int number;
    uint64_t arguments[6];
};

int traced_call_read(pid_t thread, struct traced_call *out);
/* The call is skipped. With an `errno_value` of 0 it succeeds. */
int traced_call_fail(pid_t thread, struct traced_call *call, int errno_value);
/* Gives the thread the value that `call->arguments[index]` has now. */
int traced_call_change_argument(pid_t thread, struct traced_call *call, unsigned index);
