/* Changing uid and dropping capabilities. Safe between clone and exec. Failures set errno. */
#pragma once

#include <sys/types.h>

struct identity {
    uid_t uid;
    gid_t gid;
};

/* Sets the real, effective and saved ids, and clears the supplementary groups. */
int identity_assume(struct identity identity);
/* The same, but keeps the capabilities, which creating a user namespace may need. */
int identity_assume_keeping_capabilities(struct identity identity);
/*
 * Without root: enters a user namespace that maps only the caller's ids, and keeps only the
 * capability to read any file that has them. The process must have one thread, and be dumpable.
 */
int identity_read_own_files(void);
/* Also sets no_new_privs, so that no exec can bring a capability back. */
int identity_drop_capabilities(void);
