/*
 * The kernel does not say who wrote a file, so the user's changes during a task are judged too. An
 * edit of a protected file stays, unless the editor replaced the file and something else wrote to
 * it meanwhile. A protected file that is created anew, as by `git checkout`, is moved aside. A task
 * can write to a file that the user's editor has just created and still has open.
 *
 * A repository that the task creates keeps its harmless settings and sample hooks. A partial clone
 * loses its promisor settings, so it cannot fetch missing objects. Exact copies of the user's
 * protected files stay in a clone or a new worktree.
 */
#include "runtime/project/guard/sweep.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/text.h"
#include "runtime/project/guard/aside.h"
#include "runtime/project/guard/git_settings.h"
#include "runtime/project/guard/harmless.h"

enum {
    MAX_LAST_SWEEPS = 16
};

/* A mount goes with its file when the user renames that, or a folder above it. */
static bool is_users(struct guarded_tree *tree, const struct guarded_file *file,
                     struct inode_identity identity)
{
    struct known_path *found = NULL;
    LIST_EACH (known, tree->known) {
        bool is_trusted = known->kind == KNOWN_READONLY ||
                          (known->kind == KNOWN_CONFIG && !known->replacement.has_begun) ||
                          (known->kind == KNOWN_LEFT && text_equal(known->path, file->path));
        if (is_trusted && inode_is_same(known->identity, identity) &&
            (!found || text_equal(known->path, file->path)))
            found = known;
    }
    if (found && !text_equal(found->path, file->path))
        found->path = arena_strdup(&tree->arena, file->path);
    return found != NULL;
}

/*
 * HEAD, objects and refs make any folder a repository. One that does not look like a git folder may
 * be the user's, with a `config` or `hooks` of their own, so it loses only its HEAD, and its refs
 * if a worktree could still use it.
 */
static bool is_in_disguised_repository(const struct guarded_tree *tree,
                                       const struct guarded_file *file)
{
    if (file->role == ROLE_OBEYED || file->role == ROLE_GIT_FILE || !file->git_dir ||
        guarded_tree_find(tree, file->git_dir, KNOWN_REPOSITORY))
        return false;
    const char *shown = guarded_tree_shown(tree, file->git_dir);
    return *shown != '/' && fnmatch("*.git", shown, FNM_LEADING_DIR | FNM_CASEFOLD) != 0;
}

static enum scan_step move_entry(struct tree_scan *scan, const struct guarded_file *file)
{
    struct sweep *sweep = scan->context;
    if (guarded_tree_allows(scan->tree, file->path))
        return SCAN_SKIP;
    scan_open_up(scan, file->dir, path_parent(&scan->arena, file->path));
    if (aside_move(sweep->state, file) == 0)
        sweep->has_moved = true;
    else if (errno != ENOENT)
        return error_errno(scan->err, "cannot move %s aside", file->path);
    return SCAN_SKIP;
}

static enum scan_step move(struct tree_scan *scan, struct guarded_file file)
{
    if (!is_in_disguised_repository(scan->tree, &file))
        return move_entry(scan, &file);
    AUTO_FD int git_dir = guarded_tree_open(scan->tree, file.git_dir, O_PATH | O_DIRECTORY);
    if (git_dir < 0)
        return SCAN_SKIP;
    struct guarded_file mark = {git_dir, "HEAD", path_join(&scan->arena, file.git_dir, "HEAD"),
                                .why = "it makes its folder a git repository"};
    enum scan_step step = move_entry(scan, &mark);
    if (step == SCAN_FAILED || !dir_is_git_dir(git_dir) ||
        guarded_tree_allows(scan->tree, mark.path))
        return step;
    mark.name = "refs";
    mark.path = path_join(&scan->arena, file.git_dir, mark.name);
    return move_entry(scan, &mark);
}

static int replace_text(int dir, const char *name, const struct buffer *text,
                        const struct stat *like)
{
    AUTO_PENDING_FILE struct pending_file file = PENDING_FILE_NONE;
    const struct publish_options options = {"sealcell-XXXXXXXXXXXX", .sync_file = true};
    if (publish_begin(&file, dir, name, options) < 0 ||
        fd_write_all(file.fd, buffer_text(text), text->length) < 0 ||
        (geteuid() == 0 && fchown(file.fd, like->st_uid, like->st_gid) < 0) ||
        fchmod(file.fd, like->st_mode & DEFFILEMODE) < 0)
        return -1;
    return publish_commit(&file);
}

static struct git_config parse_users(struct arena *arena, const struct known_path *known)
{
    struct git_config config = {0};
    if (known)
        git_config_parse(arena, known->text, strlen(known->text), &config);
    return config;
}

/* The repository keeps its other settings, and so goes on working. */
static enum scan_step sweep_config(struct tree_scan *scan, const struct guarded_file *file,
                                   const struct buffer *text, const struct stat *status)
{
    struct sweep *sweep = scan->context;
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer cleaned = {0};
    struct git_config config;
    const struct git_config users =
        parse_users(&arena, guarded_tree_find(scan->tree, file->path, KNOWN_CONFIG));
    if (git_config_parse(&arena, buffer_text(text), text->length, &config) < 0)
        config = users;
    else if (!config_mark_harmful(scan->tree, file, &users, &config))
        return SCAN_SKIP;
    /* Written anew, since cutting a line out could change what the next one means. */
    const struct git_setting *previous = NULL;
    LIST_EACH (setting, config.settings) {
        if (!setting->is_removed)
            git_config_append(&cleaned, setting, previous);
        previous = setting->is_removed ? previous : setting;
    }
    scan_open_up(scan, file->dir, path_parent(&arena, file->path));
    if (!previous || is_in_disguised_repository(scan->tree, file) ||
        aside_keep_text(sweep->state, file, text) < 0 ||
        replace_text(file->dir, file->name, &cleaned, status) < 0)
        return move(scan, *file);
    sweep->has_moved = true;
    return SCAN_SKIP;
}

/* The file is watched before it is read, so no write goes unseen, through whatever name. */
static enum scan_step sweep_by_text(struct tree_scan *scan, const struct guarded_file *file, int fd)
{
    struct sweep *sweep = scan->context;
    AUTO_BUFFER struct buffer text = {0};
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return move(scan, *file);
    if (sweep->watch &&
        tree_watch_add(sweep->watch, fd, file->path, IN_MODIFY | IN_CLOSE_WRITE, scan->err) < 0)
        return SCAN_FAILED;
    if (fd_read_all(fd, MAX_GIT_CONFIG_SIZE, &text) < 0)
        return move(scan, *file);
    if (sweep->to_judge_again)
        json_object_set_new_nocheck(sweep->to_judge_again, file->path, json_true());
    if (file->role == ROLE_GIT_CONFIG)
        return sweep_config(scan, file, &text, &status);
    return file_is_harmless(scan->tree, file, &text, sweep->watch) ? SCAN_SKIP : move(scan, *file);
}

static enum scan_step sweep_dir(struct tree_scan *scan, const struct guarded_file *dir)
{
    struct sweep *sweep = scan->context;
    if (!sweep->watch && dir->role == ROLE_OBEYED &&
        !guarded_tree_find(scan->tree, dir->path, KNOWN_DIR))
        LIST_PUSH(&scan->tree->arena, sweep->new_dirs, arena_strdup(&scan->tree->arena, dir->path));
    return SCAN_ENTER;
}

static struct known_path *find_covered(const struct guarded_tree *tree, const char *path)
{
    struct known_path *known = guarded_tree_find(tree, path, KNOWN_READONLY);
    return known ? known : guarded_tree_find(tree, path, KNOWN_CONFIG);
}

/*
 * Git obeys a rebase's files only when the user continues it, and the task may be in its midst.
 * `git init` makes a link to see whether it can, and turns links off if that one vanishes.
 */
static bool can_wait_for_the_end(const struct guarded_file *file)
{
    return role_is_part_of_a_rebase(file->role) ||
           (file->role == ROLE_GIT_LINK && fnmatch("t??????", file->name, 0) == 0);
}

static enum scan_step sweep_file(struct tree_scan *scan, const struct guarded_file *file)
{
    struct sweep *sweep = scan->context;
    struct inode_identity identity;
    if (inode_identify(file->dir, file->name, &identity) < 0)
        return errno == ENOENT ? SCAN_SKIP
                               : error_errno(scan->err, "cannot look at %s", file->path);
    if (is_users(scan->tree, file, identity) || (sweep->watch && can_wait_for_the_end(file)))
        return SCAN_SKIP;
    if (file->type == DT_DIR)
        return sweep_dir(scan, file);
    if (file->role == ROLE_HOOK && file->type == DT_REG && fnmatch("*.sample", file->name, 0) == 0)
        return SCAN_SKIP;
    AUTO_FD int fd =
        openat(file->dir, file->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT)
        return SCAN_SKIP;
    struct known_path *known = find_covered(scan->tree, file->path);
    if (known && !inode_is_same(known->identity, identity)) {
        enum replacement_verdict verdict = sweep->on_replaced(sweep->context, known, fd);
        if (verdict == REPLACED_BY_USER || known->kind == KNOWN_CONFIG)
            known->identity = identity;
        if (verdict != REPLACED_BY_ANYONE)
            return SCAN_SKIP;
    }
    return sweep_by_text(scan, file, fd);
}

int sweep_path(struct sweep *sweep, const char *path, struct error *err)
{
    struct tree_scan scan = {&sweep->state->tree,       sweep->watch,     sweep_file,
                             .secrets = sweep->secrets, .context = sweep, .err = err};
    return path ? scan_path(&scan, path) : scan_all(&scan);
}

static void remove_empty_dirs(struct sweep *sweep)
{
    AUTO_ARENA struct arena arena = {0};
    while (sweep->new_dirs.count > 0) {
        const char *path = sweep->new_dirs.items[--sweep->new_dirs.count];
        AUTO_FD int parent =
            guarded_tree_open(&sweep->state->tree, path_parent(&arena, path), O_PATH | O_DIRECTORY);
        if (parent >= 0)
            unlinkat(parent, path_basename(path), AT_REMOVEDIR);
    }
}

/* A file may be harmless only because of another, so it goes on until nothing moves. */
int sweep_last(struct sweep *sweep, struct error *err)
{
    int result = 0;
    sweep->watch = NULL;
    sweep->has_moved = true;
    for (int count = 0; sweep->has_moved && count < MAX_LAST_SWEEPS; count++) {
        sweep->has_moved = false;
        result = sweep_path(sweep, NULL, err);
        remove_empty_dirs(sweep);
    }
    aside_finish(sweep->state);
    if (result == 0 && sweep->has_moved)
        return error_set(err, "planted files keep appearing in the project");
    return result;
}

/* Guards against a mistake in editing the text: the result may hold only what was meant. */
static bool holds_only(struct arena *arena, const struct buffer *text,
                       const struct git_config *current, const struct git_config *changed)
{
    struct git_config merged;
    if (git_config_parse(arena, buffer_text(text), text->length, &merged) < 0)
        return false;
    LIST_EACH (setting, merged.settings)
        if (!git_config_has(current, setting) &&
            !(git_config_has(changed, setting) && git_setting_is_harmless(setting)))
            return false;
    return true;
}

static int carry_back(struct guard_state *state, const struct known_path *known,
                      const struct buffer *copy)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer text = {0}, merged = {0};
    const struct git_config original = parse_users(&arena, known);
    const char *name = path_basename(known->path);
    struct git_config changed, current;
    string_list dropped = {0};
    struct stat status;
    AUTO_FD int dir =
        guarded_tree_open(&state->tree, path_parent(&arena, known->path), O_PATH | O_DIRECTORY);
    if (dir < 0 || git_config_parse(&arena, buffer_text(copy), copy->length, &changed) < 0 ||
        read_regular_file(dir, name, O_NOFOLLOW, &text, &status) < 0 ||
        git_config_parse(&arena, buffer_text(&text), text.length, &current) < 0)
        return -1;
    git_settings_merge(&arena, &original, &changed, &current, &merged, &dropped);
    LIST_EACH (key, dropped)
        guard_note_dropped(state, known->path, *key);
    if (text_equal(buffer_text(&merged), buffer_text(&text)))
        return 0;
    return holds_only(&arena, &merged, &current, &changed)
               ? replace_text(dir, name, &merged, &status)
               : -1;
}

void sweep_carry_settings_back(struct guard_state *state, int copies)
{
    LIST_EACH (known, state->tree.known) {
        AUTO_ARENA struct arena arena = {0};
        AUTO_BUFFER struct buffer copy = {0};
        if (!known->has_copy)
            continue;
        const char *name = arena_printf(&arena, "%zu", known->cover);
        bool has_failed = read_regular_file(copies, name, O_NOFOLLOW, &copy, NULL) < 0
                              ? errno != ENOENT
                              : !text_equal(buffer_text(&copy), known->text) &&
                                    carry_back(state, known, &copy) < 0;
        if (has_failed)
            guard_note_dropped(state, known->path, "*");
    }
}
