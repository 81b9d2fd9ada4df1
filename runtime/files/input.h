/* Putting a task's inputs into its workspace, as the task's own files. */
#pragma once

#include "backends/backend.h"
#include "runtime/files/input_snapshot.h"

struct input_file {
    const char *path; /* clean, and relative to the workspace */
    const char *content;
    size_t length;
    bool executable;
    char sha256[SHA256_HEX_SIZE];
};

struct inputs {
    const char *dir;     /* may be NULL */
    const char *archive; /* instead of a folder; may be NULL */
    const char *origin;  /* where `dir` was when a task was recorded; may be NULL */
    LIST(struct input_file) files;
};

bool inputs_exist(const struct inputs *inputs);
/* Refuses a folder that is missing or that lies in a withheld path, before anything is made. */
int inputs_check(const struct inputs *inputs, const string_list *withheld, struct error *err);

struct staging_options {
    struct input_rules rules;
    struct arena *arena;
    withheld_list *withheld;               /* gets what is left out, in `arena` */
    int interrupt;                         /* it gives up as soon as this is readable */
    const struct input_snapshot *snapshot; /* stands for the folder, if it has a tree; or NULL */
    /* Called when the workspace has the folder, and not yet the request's files; or NULL. */
    int (*after_dir)(void *context, struct error *err);
    void *context;
};

/*
 * Copies the folder, less what is withheld, unless the workspace is an overlay on its snapshot;
 * then writes the files over it. `summary` gets a new {sha256, files, bytes, skipped,
 * copy_on_write}.
 */
int inputs_stage(const struct inputs *inputs, const struct workspace *workspace,
                 struct staging_options options, json_t **summary, struct error *err);

/* Files are made as the task's user: a tmpfs in its user namespace can hold no other owner. */
void input_act_as_task(const struct workspace *workspace, bool as_task);
