/* Gives a task its /etc: the view of the host's (compiler/etc/view.h), and a few generated files.
 */
#pragma once

#include "compiler/etc/view.h"
#include "compiler/plan/plan.h"

/* Their time under a layer, by which a build tells that they are unchanged. Tools often set 0. */
#define GENERATED_FILE_TIME ((struct timespec){.tv_nsec = 1})

/* What the generated files say. */
struct etc_facts {
    uid_t uid;
    gid_t gid;
    const char *home;
    const char *host_name; /* the host's, where the task shares it; else empty */
    bool has_network;
    bool is_root;
    const char *user; /* and its group, unless it is root */
};

const char *plan_user_name(const struct plan *plan);

etc_entry_list etc_generated_files(struct arena *arena, struct etc_facts facts);
/* What an image's package managers must be told when the task appears as root. */
etc_entry_list etc_settings_for_root(struct arena *arena);
/* Keeps a login shell's PATH. A task gets it where it has the folder. */
extern const struct etc_entry etc_login_script;

/* The view for a probed target, or NULL if its tasks have an image. Without `cache_path` it has no
 * copy. */
struct etc_view *plan_target_open_etc(struct arena *arena, const struct plan_target *target,
                                      const char *cache_path);
/* Whether the task finds an entry of the view at that path. */
bool plan_shows_etc_entry(const struct plan *plan, const char *path);
/* Without mounts: grants the host's files that are as the view has them. */
void plan_grant_etc(struct plan *plan);
/* Without mounts: variables that send programs to the view's reduced files, which it grants. */
env_rule_list plan_etc_variables(const struct plan *plan);
/* With mounts: adds all of the view that the ops so far leave room for. */
void plan_mount_etc(const struct plan *plan, op_list *ops);
/* The changed files that the task does not see as the host has them, and the policy could grant. */
etc_entry_list plan_changed_etc_files(const struct plan *plan);
