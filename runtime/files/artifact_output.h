/*
 * Writing artifacts into the output folder. No link in the folder is followed, and each file
 * appears whole. The functions return -1 and set errno.
 */
#pragma once

#include "base/digest.h"
#include "runtime/files/walk.h"

struct artifact_output {
    int dir;
    const char *new_dir; /* still to be made in `dir`, or NULL */
    bool is_input;       /* so its files are the user's sources */
    /* The folder in `dir` that older files were moved to; empty if none was. */
    char older_dir[sizeof ".older-00000000"];
};

/* Makes the folder `path` if need be. With NULL, `new_dir` is made here on the first write. */
int artifact_output_open(struct artifact_output *output, const char *path, const char *new_dir,
                         const char *input_dir);
int artifact_output_put_file(struct artifact_output *output, const struct walk_entry *entry,
                             int from, char sha256[SHA256_HEX_SIZE]);
int artifact_output_put_link(struct artifact_output *output, const char *path, const char *target);
/*
 * Moves an older file at `path` to `older_dir`, so that it cannot pass for the task's own. One that
 * equals `withheld`, which may be NULL, stays. So does every file of the input folder.
 */
int artifact_output_move_older(struct artifact_output *output, const char *path,
                               const struct walk_entry *withheld);
