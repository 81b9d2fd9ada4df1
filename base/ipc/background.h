/* A call that may block, made on a thread of its own so that a poll loop can wait for its end. */
#pragma once

#include <pthread.h>

struct background {
    pthread_t thread;
    int done; /* readable once the call has returned; closed by a join or a cancel */
    void (*call)(void *context);
    void *context;
};

/* Returns -1 with errno. Otherwise one of the next two must follow, and `out` must not move. */
int background_start(struct background *out, void (*call)(void *context), void *context);
void background_join(struct background *background);
/* Only for a call that owns nothing: it ends at the system call that it is blocked in. */
void background_cancel(struct background *background);
