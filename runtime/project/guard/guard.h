/*
 * Keeps a task from planting, in a project, anything that the host later runs or obeys (rules.h).
 *
 * What exists is covered by a mount (survey.h): read-only, or for git's settings a private copy,
 * since git rewrites them for a mere change of branch. A mount needs something to cover, so the
 * rest is watched (watcher.h), and whatever appears is moved aside unless it is harmless (sweep.h).
 */
#pragma once

#include "backends/backend.h"

struct project_guard;

struct guard_setup {
    const char *state_dir;
    const char *name; /* the task's, among the ledgers */
    const char *project;
    string_list git_dirs; /* outside the project, in which the task can write */
    const struct plan *plan;
    string_list hidden, let_in; /* see struct project */
};

/* What the watcher does for a supervisor that dies before guard_dismiss. */
struct guard_heir {
    int locks[2];                     /* descriptors that the watcher keeps, or -1 */
    int (*prepare)(void *context);    /* before the task starts, which it does not if this fails */
    void (*take_over)(void *context); /* after the last sweep */
    void *context;
};

/* Before the sandbox is made. Adds to `covers`. Sets `out` even when it fails. */
int guard_begin(struct arena *arena, const struct guard_setup *setup, cover_list *covers,
                struct project_guard **out, struct error *err);
/* Before the covers are mounted: writes the task's copies, and starts the watcher. */
int guard_start(struct project_guard *guard, const struct workspace *workspace, int death_notice,
                struct guard_heir heir, struct error *err);

/* Readable when guard_handle has something to do. */
int guard_events(const struct project_guard *guard);
/* Mounts a cover again, by its index. */
typedef int guard_mounter(void *context, size_t cover, struct error *err);
/* If it fails, the task must not go on. */
int guard_handle(struct project_guard *guard, guard_mounter *mount, void *context,
                 struct error *err);
/* The first few paths of new_secrets.h, as far as guard_handle has heard of them. */
string_list guard_new_secrets(const struct project_guard *guard);

/*
 * Once the task is dead: the last sweep. Returns a new {moved_aside, moved_count, folder,
 * settings_dropped, dropped_count, new_secrets, new_secrets_count, error}, with only the members
 * that apply, or NULL for none.
 */
json_t *guard_finish(struct project_guard *guard);
/* After guard_finish, once the heir would have nothing left to do. */
void guard_dismiss(struct project_guard *guard);
/* What recovery needs is kept, for guard_state_remove. A watcher whose task lives goes on. */
void guard_free(struct project_guard *guard);

/*
 * The same report for a task whose supervisor died, once its processes are dead. It sweeps unless
 * the watcher did, and `may_have_outlived_init` is false.
 */
json_t *guard_recover(const char *state_dir, const char *name, bool may_have_outlived_init);
