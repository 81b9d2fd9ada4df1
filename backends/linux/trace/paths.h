/* Follows a traced task's path as the kernel would, and notes it if the plan does not give it. */
#pragma once

#include "backends/linux/child/launch.h"

struct attempt {
    enum use use;
    bool follows;      /* a final link */
    bool creates;      /* what is missing */
    bool only_creates; /* and leaves what exists alone */
    bool runs;         /* so a script's interpreter is needed too */
    bool needs_mounts; /* only a mount could refuse it */
};

/* `path` is absolute, as that process sees it. */
void trace_path(const struct launch *launch, pid_t pid, const char *path, struct attempt attempt);
/* Notes the first program, whose exec is not traced. Call it before the task starts. */
void trace_command(const struct launch *launch, int workspace);
