/*
 * A kept cell's writable layer. Its checkpoints are of the overlay's upper folder (see upper.h), so
 * a save reads nothing of the image, and needs no plan.
 *
 * A restore never writes to that folder. It repeats the changes through the new overlay, as the
 * task's user, so overlayfs makes the whiteouts and the task can store nothing that it would obey.
 *
 * The cell's `layer` says what the changes were made to: {image, digest, as_root, own}. `own` lists
 * the denied paths at which the cell made its own files, and so has nothing of the image's.
 */
#pragma once

#include "runtime/kept/store.h"
#include "runtime/workspace/task_folder.h"

/* The digest of the cell's image, if the policy still calls for that name; else NULL. */
const char *kept_layer_digest_for(const struct kept_cell *cell, const struct policy *policy);
/* Refuses a plan that cannot take the changes in the locked `folder`. */
int kept_layer_check(const struct kept_cell *cell, const struct plan *plan,
                     const struct task_folder *folder, struct error *err);
/* Sets the cell's `layer` from the plan, and from what `folder` hides. The caller writes it. */
void kept_layer_describe(struct kept_cell *cell, const struct plan *plan,
                         const struct task_folder *folder);
/* Keeps the plan's image in the image store for as long as the cell is stored. */
int kept_layer_hold_image(const struct kept_cell *cell, const struct plan *plan, struct error *err);
/* Lets a staged fork hold its parent's image too. Sets errno. */
int kept_layer_share_image(const struct kept_cell *parent, const struct kept_cell *fork);

/* Keeps from the task the loaded entries that the plan denies or covers with a mount. */
int kept_layer_hide(const struct kept_cell *cell, const struct plan *plan,
                    struct task_folder *folder, struct error *err);
/* Adds Landlock rules for the loaded entries that none of the plan's would reach. */
void kept_layer_allow(const struct task_folder *folder, struct plan *plan);
/* `root` is the overlay without its mounts. No user code may have run on it. */
int kept_layer_restore(struct task_folder *folder, const struct plan *plan,
                       const struct workspace *root, int interrupt, struct error *err);
