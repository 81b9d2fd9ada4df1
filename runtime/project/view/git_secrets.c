#include "runtime/project/view/git_secrets.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <nettle/base16.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/text.h"
#include "runtime/project/view/host_git.h"

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    MAX_STASH_LOG_SIZE = 16 * 1024 * 1024,
    MAX_SECRET_SIZE = 64 * 1024, /* each is read at every start */
    MAX_FILES_OF_A_SECRET = 1000
};

struct object_search {
    struct arena *arena;
    struct project *project;
    const struct tracked_secrets *tracked;
    const struct path_filter *filter;
    struct host_git_view view;
    const char *history; /* as list_objects gives it, once it was needed */
};

/* A newline, and then a line "ID PATH" for each object. NULL on failure. */
static const char *list_objects(struct object_search *search, size_t id_digits,
                                string_list arguments, struct error *err)
{
    search->view.is_sha256 = id_digits == SHA256_DIGITS;
    return host_git_list_objects(search->arena, &search->view, arguments, err);
}

static bool lists(struct arena *arena, const char *objects, const char *id)
{
    return strstr(objects, arena_printf(arena, "\n%s", id)) != NULL;
}

static int refuse(const struct object_search *search, const char *holder, const char *path,
                  const char *remedy, struct error *err)
{
    AUTO_BUFFER struct buffer literal = {0};
    policy_append_string(&literal, path);
    if (!path_filter_denies(search->filter, path))
        remedy = arena_printf(search->arena, "%s, or add: filesystem { allow workspace %.200s }",
                              remedy, literal.data);
    return error_coded(err, ERROR_CANNOT_ENFORCE,
                       "%s holds the secret %.200s, where the task could read it; %s", holder,
                       literal.data, remedy);
}

/* A stash's third parent has its untracked files. Each line of the log is "OLD NEW ...". */
static string_list list_stashed_commits(const struct object_search *search)
{
    AUTO_BUFFER struct buffer log = {0};
    string_list commits = {0};
    AUTO_FD int file = fd_open_resolving(
        AT_FDCWD, path_join(search->arena, search->view.git_dir, "logs/refs/stash"),
        O_RDONLY | O_NONBLOCK | O_NOCTTY, 0, RESOLVE_NO_SYMLINKS);
    if (file < 0 || fd_read_all(file, MAX_STASH_LOG_SIZE, &log) < 0)
        return commits;
    for (char *rest = log.data, *line; (line = strsep(&rest, "\n"));) {
        const char *id = strchr(line, ' ');
        size_t digits = id ? strspn(id + 1, "0123456789abcdef") : 0;
        if (digits == SHA1_DIGITS || digits == SHA256_DIGITS)
            LIST_PUSH(search->arena, commits,
                      arena_printf(search->arena, "%.*s^3", (int)digits, id + 1));
    }
    return commits;
}

static bool is_secret(const struct path_filter *filter, const char *path)
{
    return path_filter_hides_if_untracked(filter, path) &&
           (!path_is_in_public_folder(path) || path_filter_denies(filter, path));
}

static int check_stashes(struct object_search *search, struct error *err)
{
    string_list arguments = list_stashed_commits(search);
    if (arguments.count == 0)
        return 0;
    size_t digits = strcspn(arguments.items[0], "^");
    LIST_PUSH(search->arena, arguments, "--no-walk");
    const char *objects = list_objects(search, digits, arguments, err);
    if (!objects) {
        error_context(err, "cannot search git's stashes for secrets");
        return error_classify(err, ERROR_CANNOT_ENFORCE);
    }
    for (char *rest = arena_strdup(search->arena, objects), *line; (line = strsep(&rest, "\n"));) {
        const char *path = strchr(line, ' ');
        if (path && path[1] && is_secret(search->filter, path + 1))
            return refuse(search, "a git stash", path + 1, "pop or drop the stash", err);
    }
    return 0;
}

/* Such as an .env that is still a copy of a committed example. Returns -1 if git cannot say. */
static int is_in_history(struct object_search *search, const char *id)
{
    const char *arguments[] = {"--unpacked", "--branches", "--tags", "--remotes",
                               "--indexed-objects"};
    if (!search->history)
        search->history = list_objects(
            search, strlen(id), (string_list){arguments, COUNT_OF(arguments)}, &(struct error){0});
    return search->history ? lists(search->arena, search->history, id) : -1;
}

static void hide_object(struct object_search *search, const char *path)
{
    struct project *project = search->project;
    LIST_PUSH(search->arena, project->covers, {path, COVER_HIDDEN});
    if (path_is_within(path, project->path))
        LIST_PUSH(search->arena, project->hidden, path + strlen(project->path) + 1);
}

/* A task sees the object's name, and could commit that. So what was hidden once stays hidden. */
static int protect_object(struct object_search *search, const char *secret, const char *id,
                          struct error *err)
{
    const char *path =
        arena_printf(search->arena, "%s/objects/%.2s/%s", search->view.git_dir, id, id + 2);
    bool was_hidden = tracked_secrets_has_note(search->tracked, path);
    AUTO_FD int loose = fd_open_resolving(AT_FDCWD, path, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    if (loose >= 0) {
        int is_public = was_hidden ? 0 : is_in_history(search, id);
        if (is_public <= 0)
            hide_object(search, path);
        return is_public == 0 ? tracked_secrets_note(search->tracked, path, err) : 0;
    }
    if (!was_hidden)
        return 0;
    const char *found = list_objects(search, strlen(id), (string_list){&id, 1}, err);
    if (!found)
        return error_context(err, "cannot search git's packs for secrets");
    return lists(search->arena, found, id)
               ? refuse(search, "a git pack", secret, "run 'git gc --prune=now'", err)
               : 0;
}

/* The repository's settings say which hash it has, but a task may have written them. */
static int protect_copies_of(struct object_search *search, const char *secret, struct error *err)
{
    static const size_t id_sizes[] = {SHA1_DIGITS / 2, SHA256_DIGITS / 2};
    for (size_t i = 0; i < COUNT_OF(id_sizes); i++) {
        unsigned char bytes[SHA256_DIGITS / 2];
        char id[SHA256_DIGITS + 1] = "";
        if (git_blob_id(search->project->dir, secret, bytes, id_sizes[i]) < 0)
            return 0;
        base16_encode_update(id, id_sizes[i], bytes);
        if (protect_object(search, secret, id, err) < 0)
            return -1;
    }
    return 0;
}

static int protect_copies_beneath(struct object_search *search, const char *top, struct error *err)
{
    AUTO_WALK struct walk walk;
    unsigned count = 0;
    walk_begin(&walk, WALK_UNSORTED, search->project->dir, top);
    do {
        struct stat status;
        if (walk_stat(&walk, &status) < 0)
            continue;
        const char *path = walk.depth ? path_join(search->arena, top, walk.path.data) : top;
        if (S_ISDIR(status.st_mode) && walk.depth <= MAX_INPUT_DEPTH)
            walk_enter(&walk, fd_open_dir(walk.dir, walk.name));
        else if (status.st_size > 0 && status.st_size <= MAX_SECRET_SIZE &&
                 protect_copies_of(search, path, err) < 0)
            return -1;
    } while (++count < MAX_FILES_OF_A_SECRET && walk_next_in_tree(&walk) > 0);
    return 0;
}

int git_secrets_protect(struct project *project, const char *git_dir,
                        const struct tracked_secrets *tracked, const struct path_filter *filter,
                        const withheld_list *withheld, struct error *err)
{
    struct object_search search = {tracked->arena,
                                   project,
                                   tracked,
                                   filter,
                                   {project->path, git_dir, tracked_secrets_scratch(tracked)}};
    if (check_stashes(&search, err) < 0)
        return -1;
    LIST_EACH (secret, *withheld)
        if (!secret->is_tracked && protect_copies_beneath(&search, secret->path, err) < 0)
            return -1;
    PATH_LIST_SORT(project->hidden);
    return 0;
}
