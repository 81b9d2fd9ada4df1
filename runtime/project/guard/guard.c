#include "runtime/project/guard/guard.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/detach.h"
#include "runtime/ipc/ipc_msg.h"
#include "runtime/project/guard/survey.h"
#include "runtime/project/guard/sweep.h"
#include "runtime/project/guard/watcher.h"

enum {
    WATCHER_EXIT_TIMEOUT_MS = 10 * 1000
};

struct project_guard {
    struct guard_state state;
    struct tree_watch watch;    /* until the watcher has it */
    struct new_secrets secrets; /* likewise */
    struct arena *arena;
    string_list heard_secrets;
    int channel;
    bool has_started, is_finished;
};

int guard_begin(struct arena *arena, const struct guard_setup *setup, cover_list *covers,
                struct project_guard **out, struct error *err)
{
    struct project_guard *guard = *out = arena_alloc(arena, sizeof *guard);
    *guard = (struct project_guard){
        .state = {.state_dir = setup->state_dir, .name = setup->name, .file = -1},
        .watch = TREE_WATCH_NONE,
        .secrets = {setup->project, setup->hidden, setup->let_in},
        .arena = arena,
        .channel = -1};
    struct guarded_tree *tree = &guard->state.tree;
    LIST_EACH (rule, setup->plan->policy->project_allows)
        LIST_PUSH(arena, tree->allowed, rule->pattern);
    if (guarded_tree_add_root(tree, setup->project, err) < 0)
        return -1;
    LIST_EACH (dir, setup->git_dirs)
        if (!guarded_tree_root_of(tree, *dir) && guarded_tree_add_root(tree, *dir, err) < 0)
            return -1;
    if (tree_watch_open(&guard->watch, err) < 0)
        return -1;
    new_secrets_begin(&guard->secrets, setup->plan->policy, tree->roots.items[0].dir);
    return survey_project(tree, &guard->watch, &guard->secrets, setup->plan, arena, covers, err);
}

static int write_copies(const struct guarded_tree *tree, const struct workspace *workspace,
                        struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    LIST_EACH (known, tree->known) {
        if (!known->has_copy)
            continue;
        AUTO_FD int fd = openat(workspace->copies, arena_printf(&arena, "%zu", known->cover),
                                O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
        if (fd < 0 || fd_write_all(fd, known->text, strlen(known->text)) < 0 ||
            (geteuid() == 0 && fchown(fd, workspace->uid, workspace->gid) < 0))
            return error_errno(err, "cannot copy %s for the task", known->path);
    }
    return 0;
}

int guard_start(struct project_guard *guard, const struct workspace *workspace, int death_notice,
                struct guard_heir heir, struct error *err)
{
    struct guard_state *state = &guard->state;
    AUTO_ARENA struct arena arena = {0};
    AUTO_FD int theirs = -1;
    if (write_copies(&state->tree, workspace, err) < 0 || guard_state_create(state, err) < 0)
        return -1;
    if (fd_socket_pair(SOCK_SEQPACKET, &guard->channel, &theirs) < 0)
        return error_errno(err, "cannot start the project's watcher");
    const int needed[] = {theirs,       workspace->copies,   death_notice,
                          state->file,  guard->watch.events, heir.locks[0],
                          heir.locks[1]};
    LIST(int) kept = {0};
    for (size_t i = 0; i < COUNT_OF(needed); i++)
        LIST_PUSH(&arena, kept, needed[i]);
    LIST_EACH (root, state->tree.roots)
        LIST_PUSH(&arena, kept, root->dir);
    int forked = fork_detached("sealcell-watch", kept.items, kept.count);
    if (forked < 0)
        return error_errno(err, "cannot start the project's watcher");
    if (forked == 0) {
        if (heir.prepare(heir.context) < 0)
            _exit(1);
        ipc_msg_send(theirs, IPC_MSG_READY, NULL, 0, NULL);
        watcher_main((struct watcher_setup){state, &guard->watch, &guard->secrets, theirs,
                                            workspace->copies, death_notice, heir});
    }
    fd_close(&theirs);
    tree_watch_close(&guard->watch);
    new_secrets_free(&guard->secrets);
    guard_state_free(state);
    AUTO_IPC_MSG struct ipc_msg ready = IPC_MSG_NONE;
    guard->has_started = fd_wait(guard->channel, POLLIN, NO_DEADLINE) > 0 &&
                         ipc_msg_receive(guard->channel, &ready) > 0;
    return guard->has_started ? 0 : error_set(err, "the project's watcher did not start");
}

int guard_events(const struct project_guard *guard)
{
    return guard->channel;
}

int guard_handle(struct project_guard *guard, guard_mounter *mount, void *context,
                 struct error *err)
{
    AUTO_IPC_MSG struct ipc_msg message = IPC_MSG_NONE;
    int received = ipc_msg_receive(guard->channel, &message);
    size_t cover;
    if (received < 0 && errno == EAGAIN)
        return 0;
    if (received <= 0)
        return error_coded(err, ERROR_CANNOT_ENFORCE,
                           "the task was ended, because the project's watcher has gone");
    if (message.kind == IPC_MSG_WHOLE) {
        LIST_PUSH(guard->arena, guard->heard_secrets,
                  arena_strdup(guard->arena, buffer_text(&message.body)));
        return 0;
    }
    if (message.kind != IPC_MSG_ASSIGNMENT || message.body.length != sizeof cover) {
        AUTO_JSON *refusal = ipc_msg_json(&message);
        return error_coded(err, ERROR_CANNOT_ENFORCE, "the task was ended: %s",
                           json_get_string(refusal, "message"));
    }
    memcpy(&cover, message.body.data, sizeof cover);
    int result = mount(context, cover, err);
    ipc_msg_send(guard->channel, result < 0 ? IPC_MSG_REFUSAL : IPC_MSG_READY, NULL, 0, NULL);
    return result;
}

string_list guard_new_secrets(const struct project_guard *guard)
{
    return guard->heard_secrets;
}

/*
 * The task died when its watcher did, and the user may have worked on since. So a new file is
 * theirs wherever the mount was still in place then.
 */
static void accept_later_saves(struct guarded_tree *tree)
{
    AUTO_ARENA struct arena arena = {0};
    LIST_EACH (known, tree->known) {
        if (known->replacement.has_begun)
            continue;
        AUTO_FD int dir =
            guarded_tree_open(tree, path_parent(&arena, known->path), O_PATH | O_DIRECTORY);
        if (dir >= 0)
            inode_identify(dir, path_basename(known->path), &known->identity);
    }
}

static enum replacement_verdict distrust(void *context, struct known_path *known, int fd)
{
    (void)context;
    (void)known;
    (void)fd;
    return REPLACED_BY_ANYONE;
}

static json_t *unless_empty(json_t *report)
{
    return json_object_size(report) > 0 ? json_incref(report) : NULL;
}

json_t *guard_recover(const char *state_dir, const char *name, bool may_have_outlived_init)
{
    struct guard_state state = {.state_dir = state_dir, .name = name, .file = -1};
    struct sweep sweep = {&state, .on_replaced = distrust};
    struct error err;
    int result = guard_state_load(&state, &err);
    if (result > 0 && (!state.is_swept || may_have_outlived_init)) {
        accept_later_saves(&state.tree);
        if ((result = sweep_last(&sweep, &err)) == 0)
            guard_note_swept(&state);
    }
    if (result < 0)
        json_object_set_new(state.report, "error", json_from_error(&err));
    json_t *report = unless_empty(state.report);
    guard_state_free(&state);
    return report;
}

json_t *guard_finish(struct project_guard *guard)
{
    guard->is_finished = true;
    if (!guard->has_started)
        return NULL;
    ipc_msg_send(guard->channel, IPC_MSG_CLOSE, NULL, 0, NULL);
    for (;;) {
        AUTO_IPC_MSG struct ipc_msg message = IPC_MSG_NONE;
        if (fd_wait(guard->channel, POLLIN, NO_DEADLINE) < 0 ||
            ipc_msg_receive(guard->channel, &message) <= 0)
            return guard_recover(guard->state.state_dir, guard->state.name, false);
        if (message.kind != IPC_MSG_ANSWER)
            continue;
        AUTO_JSON *report = ipc_msg_json(&message);
        if (report)
            return unless_empty(report);
        guard_dismiss(guard); /* its file has the same report */
    }
}

void guard_dismiss(struct project_guard *guard)
{
    if (guard->has_started)
        ipc_msg_send(guard->channel, IPC_MSG_READY, NULL, 0, NULL);
}

void guard_free(struct project_guard *guard)
{
    if (guard->is_finished && guard->has_started)
        fd_wait(guard->channel, POLLIN, clock_now_ms() + WATCHER_EXIT_TIMEOUT_MS);
    fd_close(&guard->channel);
    tree_watch_close(&guard->watch);
    new_secrets_free(&guard->secrets);
    guard_state_free(&guard->state);
}
