/* Having the confined helper unpack an input archive or an image. */
#pragma once

#include "runtime/files/input.h"

struct unpacking {
    int source, destination;
    const char *image;          /* the name being imported; NULL for an input archive */
    const struct limit *limits; /* a task's, or NULL */
    int interrupt;              /* it gives up once this is readable */
};

/* Returns the helper's reply, which has a well-formed `sha256`, or NULL. */
json_t *unpack_run(const struct unpacking *unpacking, struct error *err);

/* Takes what --input names as an archive if it is a regular file, else as a folder. */
void inputs_choose(struct inputs *inputs, const char *path);
/* inputs_stage for an archive. The request's files get a summary of their own, `input_files`. */
int inputs_stage_archive(const struct inputs *inputs, const struct plan *plan,
                         const struct workspace *workspace, struct staging_options options,
                         json_t **summary, struct error *err);
