/* The data behind table.h. */
#pragma once

#include "compiler/seccomp/table.h"

enum syscall_group_bit {
    IN_DEFAULT = 1 << 0,
    IN_MOUNT = 1 << 1,
    IN_MODULE = 1 << 2,
    IN_NAMESPACE = 1 << 3,
    IN_DEBUG = 1 << 4,
    IN_KEYRING = 1 << 5,
    IN_IO_URING = 1 << 6,
    IN_BPF = 1 << 7,
    IN_CLOCK = 1 << 8,
    IN_REBOOT = 1 << 9,
    IN_SWAP = 1 << 10,
    IN_IPC = 1 << 11,
    IN_NETWORK = 1 << 12,
    IN_AIO = 1 << 13,
    IN_CHOWN = 1 << 14,
    IN_SETUID = 1 << 15,
    IN_HANDLE = 1 << 16,
    IN_RAW_IO = 1 << 17,
    IN_NUMA = 1 << 18,
    IN_OBSOLETE = 1 << 19,
    IN_PRIVILEGED = 1 << 20,
};

extern const struct syscall syscall_list[];
extern const size_t syscall_list_count;
/* The AUDIT_ARCH_ value of the architecture whose numbers the list has. */
extern const uint32_t syscall_list_architecture;
