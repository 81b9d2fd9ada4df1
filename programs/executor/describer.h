/* Describing entries, with the details that a job asks for. Failures return -1 and set errno. */
#pragma once

#include "programs/executor/jobs.h"

struct describer {
    const struct workspace_root *root;
    unsigned flags;
    const char *users, *groups; /* the sandbox's /etc/passwd and /etc/group; empty if unreadable */
};

/* `flags` are the job's. It lasts as long as the job. */
void describer_open(struct describer *describer, struct active_job *job, unsigned flags);
int describer_describe(const struct describer *describer, struct arena *arena, int dir,
                       const char *name, struct dir_entry *out);
/* About how much its texts add to a reply. */
size_t entry_text_size(const struct dir_entry *entry);
