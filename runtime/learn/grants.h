/* From the files that a command used to the few rules that cover them. */
#pragma once

#include "backends/trace.h"

struct learned_grant {
    const char *path;
    enum path_access access;
};

typedef LIST(struct learned_grant) learned_grant_list;

struct learned_files {
    learned_grant_list grants;   /* by access, then by path */
    learned_grant_list left_out; /* needs that only a very wide rule would meet, or none */
    learned_grant_list refused;  /* in the learning run itself */
};

struct learned_files learn_files(struct arena *arena, const struct plan *permissive,
                                 const struct trace *trace, bool has_failed);
