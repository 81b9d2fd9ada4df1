/* Taking on the task's uid, and giving up capabilities. Failures set errno. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* What the task's uid and gid look like inside its user namespace. */
#define INNER_ID 1000

struct identity {
    uid_t uid;
    gid_t gid;
};

/* Maps one uid and gid. `process` is a pid, or 0 for this one. */
int identity_write_maps(pid_t process, struct identity inner, struct identity outer,
                        bool deny_setgroups);
int identity_assume(struct identity identity);
int identity_drop_capabilities(void);
/* Takes a uid but keeps the capabilities, as creating its user namespace may need them. */
int identity_assume_keeping_capabilities(struct identity identity);
