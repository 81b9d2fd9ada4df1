/*
 * Running the host's git in an empty repository of our own. It never sees a task's repository,
 * whose configuration could make it run commands.
 */
#pragma once

#include <stdbool.h>

#include "base/error.h"

struct git_call {
    const char *const *words; /* after "git", up to a NULL */
    int input, output;        /* -1 for none */
    bool may_find_nothing;    /* status 1 is no failure */
    bool is_quiet;            /* what it says on stderr is dropped */
};

#define GIT_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `repository` is the folder that is, or will become, the bare repository. */
int git_run(const char *repository, struct git_call call, struct error *err);
