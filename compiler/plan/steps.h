/* The steps of plan_lower. Each reports to `diags`, and goes on so that all errors show at once. */
#pragma once

#include "compiler/plan/plan.h"

/* Landlock versions that change what must be done some other way. */
enum {
    LANDLOCK_TRUNCATE_ABI = 3,
    LANDLOCK_SCOPES_ABI = 6,
    LANDLOCK_UNIX_PATH_ABI = 9
};

/* Every step that decides what the task can reach: all but its limits and its disk. */
void plan_access(struct plan *plan, struct diagnostics *diags);
void plan_add_system_paths(struct plan *plan, struct diagnostics *diags);
void plan_paths(struct plan *plan, struct diagnostics *diags);
/* Takes writing away beneath the plan's read-only paths, and keeps only the outermost of those. */
void plan_narrow_grants(struct plan *plan);
/* Once the denials are applied: refuses a read-only path that the task could still change. */
void plan_check_readonly(struct plan *plan, struct diagnostics *diags);
void plan_readonly_workspace(struct plan *plan, struct diagnostics *diags);
void plan_network(struct plan *plan, struct diagnostics *diags);
void plan_disk(struct plan *plan, struct diagnostics *diags);
void plan_limits(struct plan *plan, struct diagnostics *diags);
/* False where the policy has its own rule for the host's cgroups, which then decides. */
bool plan_can_show_limits(const struct plan *plan);
void plan_mounts(struct plan *plan, struct diagnostics *diags);
void plan_landlock(struct plan *plan, struct diagnostics *diags);
/* Where a task that has mounts finds the rule's path. */
const char *landlock_path_in_rootfs(const struct landlock_rule *rule);
void plan_syscalls(struct plan *plan, struct diagnostics *diags);
/* Once the denials are applied. `path` is the rule's, with "~" expanded, and exists. */
void plan_show_in_home(struct plan *plan, const struct path_rule *rule, const char *path);
/* For `workspace_is_home`. It follows the grants, and comes before the mounts. */
void plan_make_workspace_home(struct plan *plan, struct diagnostics *diags);
void plan_mount_home(const struct plan *plan, op_list *ops);
void plan_mount_input_origin(struct plan *plan, op_list *ops);
/* These two are for a cell. */
void plan_mount_executor(const struct plan *plan, op_list *ops);
void plan_executor(struct plan *plan, struct diagnostics *diags);

/* Refuses, or records as weakened, what the target's guest cannot give. */
void plan_guest_gaps(struct plan *plan, struct diagnostics *diags);

/* Resolves the links in the part of a host path that exists. */
const char *resolve_existing_part(struct arena *arena, const char *path);
bool plan_is_usual_device(const char *path);
bool plan_is_in_program_dir(const char *path);
/* False for "/", and for what a rule may not name. */
bool path_is_worth_suggesting(enum path_access access, const char *path);
unsigned path_access_rights(enum path_access access);
/*
 * Follows the path as the kernel would, and returns the first link that the task could replace.
 * If there is none, `end` is where the path leads, whether or not anything is there.
 */
const char *plan_follow_path(const struct plan *plan, const char *path, const char **end);
/* By the grants alone: a denial does not count. */
bool plan_can_write(const struct plan *plan, const char *path);
void plan_refuse_writable_link(const struct plan *plan, const char *path, struct span span,
                               struct diagnostics *diags);
void plan_guard_trusted_path(const struct plan *plan, const char *path, struct diagnostics *diags);
void plan_refuse_replaceable_monitor(const struct plan *plan, struct diagnostics *diags);
void plan_refuse_writable_service(const struct plan *plan, struct diagnostics *diags);
/* Refuses a credential whose command, or the way to whose file, lies in a write grant. */
void plan_refuse_replaceable_sources(const struct plan *plan, struct diagnostics *diags);
/* Refuses a credential's file that a link could move out from under its mount. After Landlock. */
void plan_refuse_movable_secrets(const struct plan *plan, struct diagnostics *diags);
/* Sorts the ops, drops those that others hide, and adds the folders that they need. */
op_list plan_order_mounts(struct arena *arena, op_list ops);
/* Adds all of the image that the ops so far leave room for. */
void plan_add_image(struct plan *plan, op_list *ops, struct diagnostics *diags);

/* For `user root` and `writable image`. */
void plan_check_root_and_layer(const struct plan *plan, struct diagnostics *diags);
/* Before plan_add_image: leaves out the generated files for which the image's own will serve. */
void plan_adapt_generated_files(const struct plan *plan, op_list *ops);
/* The idmap that makes the image's files the task's, or NULL where it needs none. */
const struct grant *plan_image_owner(const struct plan *plan);
/* Once the mounts are in order: sets `is_in_layer`. */
void plan_mark_layer(struct plan *plan);
void plan_allow_layer(struct plan *plan); /* adds its Landlock rules */

/* The rights on the workspace or tmp, which `noexec` narrows. */
unsigned plan_own_rights(const struct plan *plan, enum own_place place);
void plan_note(struct plan *plan, struct span span, const char *rule, const char *mechanism);

/* Something that the target cannot give, and that a policy may accept. */
struct gap {
    const char *rule;
    struct span span;
    const char *cause;
    const char *stand_in; /* what happens instead */
    const char *remedy;   /* besides accepting it; may be NULL */
};

/* Each records the weakening and returns true if the policy accepts it, else reports an error. */
bool plan_weaken_limit(struct plan *plan, struct gap gap, struct diagnostics *diags);
bool plan_weaken_isolation(struct plan *plan, struct gap gap, struct diagnostics *diags);
bool plan_weaken_to_emulation(struct plan *plan, struct gap gap, struct diagnostics *diags);
