/*
 * The kernel's Landlock interface, which is newer than the headers that we build with. Safe between
 * clone and exec. Failures set errno.
 */
#pragma once

#include <stdint.h>

enum landlock_access {
    FS_EXECUTE = 1 << 0,
    FS_WRITE_FILE = 1 << 1,
    FS_READ_FILE = 1 << 2,
    FS_READ_DIR = 1 << 3,
    FS_REMOVE_DIR = 1 << 4,
    FS_REMOVE_FILE = 1 << 5,
    FS_MAKE_CHAR = 1 << 6,
    FS_MAKE_DIR = 1 << 7,
    FS_MAKE_REG = 1 << 8,
    FS_MAKE_SOCK = 1 << 9,
    FS_MAKE_FIFO = 1 << 10,
    FS_MAKE_BLOCK = 1 << 11,
    FS_MAKE_SYM = 1 << 12,
    FS_REFER = 1 << 13,
    FS_TRUNCATE = 1 << 14,
    FS_IOCTL_DEV = 1 << 15,
    FS_RESOLVE_UNIX = 1 << 16,

    FS_FOR_FILES =
        FS_EXECUTE | FS_WRITE_FILE | FS_READ_FILE | FS_TRUNCATE | FS_IOCTL_DEV | FS_RESOLVE_UNIX,
    FS_FOR_WRITING = FS_WRITE_FILE | FS_REMOVE_DIR | FS_REMOVE_FILE | FS_MAKE_DIR | FS_MAKE_REG |
                     FS_MAKE_SOCK | FS_MAKE_FIFO | FS_MAKE_SYM | FS_REFER | FS_TRUNCATE |
                     FS_RESOLVE_UNIX,
};

int landlock_abi(void); /* 0 where the kernel has none */
/* Returns the descriptor of a ruleset that denies every file access and scope that `abi` has. */
int landlock_ruleset_new(int abi);
/* Allows `access` beneath `fd`. Rights that `abi` does not have are left out. */
int landlock_ruleset_allow(int ruleset, int abi, int fd, uint64_t access);
/* Restricts this thread and its future children. It cannot be undone. */
int landlock_ruleset_enforce(int ruleset);
