/* Which grants give away secrets or the host. Judged by name alone: nothing here opens a file. */
#pragma once

#include "base/memory.h"

enum sensitivity {
    SENSITIVE_HOME,
    SENSITIVE_KEYS,
    SENSITIVE_SOCKET
};

struct sensitive_place {
    enum sensitivity kind;
    const char *path; /* the grant's own path, or one beneath it */
    const char *why;  /* follows the grant's path: "holds SSH keys, in ~/.ssh" */
};

typedef LIST(struct sensitive_place) sensitive_place_list;

/*
 * What a grant of `path` exposes. The path is clean, and absolute or under "~". `home` is the
 * caller's, or NULL; /root and the folders of /home always count as homes.
 */
sensitive_place_list sensitive_places(struct arena *arena, const char *path, const char *home);
/* The first of those places' reasons, or NULL. */
const char *sensitive_path(struct arena *arena, const char *path, const char *home);

/* Why a variable looks like a secret ("its name ..."), or NULL. `value` is NULL where unknown. */
const char *sensitive_variable(const char *name, const char *value);
/* Why the value that a policy sets must be taken for a secret; NULL if it need not. */
const char *sensitive_value(const char *name, const char *value);
