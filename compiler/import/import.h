/* Turning a Docker or OCI seccomp profile into a policy. */
#pragma once

#include "base/buffer.h"
#include "base/memory.h"

#define MAX_PROFILE_SIZE ((size_t)1024 * 1024)

struct import_note {
    const char *kind; /* "conflict", "changed" or "left out" */
    const char *message;
};

typedef LIST(struct import_note) import_note_list;

struct imported {
    const char *text; /* formatted and valid */
    import_note_list notes;
};

/* The policy is for this machine's architecture and kernel, and a task without capabilities. */
int import_seccomp(struct arena *arena, const char *name, const struct buffer *bytes,
                   struct imported *out, struct error *err);
