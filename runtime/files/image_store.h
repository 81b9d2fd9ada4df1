/*
 * Imported images, in images/v1 of the state folder. Each is a folder named by its digest, which
 * appears whole by a rename; names.json says which are wanted. A folder is pinned while it is used
 * or filled. Every change of the store ends by removing the folders that are neither named nor
 * pinned. The audit log records each name that is removed, or given to another image.
 */
#pragma once

#include "compiler/plan/image.h"

/* Each of these gives a new {name, digest, files, bytes, skipped, imported}, or a list of them. */
int image_import(const char *state_dir, const char *name, const char *path, int interrupt,
                 json_t **entry, struct error *err);
int image_list(const char *state_dir, json_t **entries, struct error *err);
int image_remove(const char *state_dir, const char *reference, json_t **entries, struct error *err);

/* The image stays in the store until the caller closes its `dir`. */
struct image *image_open(struct arena *arena, const char *state_dir, const char *reference,
                         struct error *err);

/* The policy with the image that --image names, if any. NULL if the policy pins another. */
const struct policy *image_choose(struct arena *arena, const struct policy *policy,
                                  const char *reference, struct diagnostics *diags);
