/* Putting a task's inputs into its workspace, as the task's own files. */
#pragma once

#include "backends/backend.h"
#include "runtime/files/input_survey.h"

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
    LIST(struct input_file) files;
};

bool inputs_exist(const struct inputs *inputs);
/* Refuses a folder that is missing or that lies in a withheld path, before anything is made. */
int inputs_check(const struct inputs *inputs, const string_list *withheld, struct error *err);
/*
 * Copies the folder, less what is withheld, unless the workspace shares it; then writes the files
 * over it. Gives up as soon as `interrupt` is readable. `summary` gets a new {sha256, files, bytes,
 * skipped, copy_on_write}.
 */
int inputs_stage(const struct inputs *inputs, const string_list *withheld,
                 const struct input_survey *survey, const struct workspace *workspace,
                 int interrupt, json_t **summary, struct error *err);
