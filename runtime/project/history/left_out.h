/*
 * What a project's checkpoint leaves out: hidden secrets, and caches that tools can make again.
 *
 * Caches are chosen only when a step begins. Its second checkpoint leaves out the same ones, and
 * stores any that the task has made. So nothing that a task writes can get a file left out of its
 * own step.
 *
 * A new file with a secret's name is the exception. It may be the user's, so it is only listed. But
 * the task may have planted it, as with an .npmrc, so undo removes it, and stores it first.
 */
#pragma once

#include "runtime/checkpoint/manifest.h"
#include "runtime/files/path_filter.h"
#include "runtime/files/walk.h"

enum {
    MAX_PRECEDENTS = 2
};

struct left_out_rules {
    /* At a task's start: exactly the paths that it is denied. Otherwise NULL, and the secrets are
     * found by the last task's patterns. */
    const string_list *hidden;
    /* The first of these that has a path decides about it. Either may be NULL. */
    const struct manifest *precedents[MAX_PRECEDENTS];
    bool finds_caches;
    bool stores_new_secrets; /* those that only the second precedent lists, for an undo */
};

struct left_out_judge {
    struct left_out_rules rules;
    size_t next[MAX_PRECEDENTS];
    struct arena arena;
    struct policy patterns;
    struct git_trees git;
    struct path_filter filter;
    const char *secret_dir;       /* the last folder with a secret's name */
    json_t *hidden, *were_stored; /* sets of paths */
    /*
     * The folders that have a cache's name and are stored, for the settings' `not_caches`. They
     * stay so, even if a task takes them out of git's index or gives them a cache's tag.
     */
    json_t *not_caches;
};

#define AUTO_LEFT_OUT_JUDGE __attribute__((cleanup(left_out_free)))
/* `settings` are those of the project's store. */
void left_out_begin(struct left_out_judge *judge, const char *project, const json_t *settings,
                    struct left_out_rules rules);
void left_out_free(struct left_out_judge *judge);
/* For struct capture_project, whose context is the judge. */
enum left_out left_out_judge_entry(void *context, const struct walk_entry *entry);
/* For struct patch_request. It goes by the patterns alone, so git may track the file. */
bool left_out_has_secret_name(const void *context, const char *path);

/* A new value for the settings' `patterns`. */
json_t *left_out_patterns_of(const struct policy *policy);
/* Whether nothing but a cache has this name. */
bool left_out_is_cache_name(const char *name);
/* Whether the path is beneath a folder called .git. */
bool path_is_in_git_dir(const char *path);
