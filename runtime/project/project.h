/* A project: a folder of the user's that a task works in directly, as its workspace. */
#pragma once

#include "backends/backend.h"

struct project {
    const char *path; /* absolute, without links, and UTF-8 */
    int dir;          /* the folder as the task gets it, open for reading */
    cover_list covers;
    string_list hidden;   /* the paths in it that the task does not get, sorted by path_compare */
    string_list let_in;   /* those with a secret's name that it gets all the same, sorted too */
    string_list git_dirs; /* the git folders outside it in which the task can write */
    struct project_history *history;
    struct project_history *git_history; /* of the git folder outside it, if the task has one */
    struct project_guard *guard;
    size_t warnings_shown; /* of guard_new_secrets */
};

/* Resolves what the user named. Whether a task may have that folder is for the plan to say. */
int project_resolve(struct arena *arena, const char *given, const char **path, struct error *err);

int project_open(struct project *project, const char *path, struct error *err);
void project_close(struct project *project);
