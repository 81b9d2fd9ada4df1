#include "runtime/project/guard/rules.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unicase.h>

#include "base/fs/path.h"
#include "base/text.h"

#define BY_GIT "git obeys it"
#define BY_HOOKS "git's hooks obey it"
#define BY_EDITOR "an editor obeys it"
#define BY_AGENT "an agent obeys it"
#define IN_ANY_FORMAT(stem)                                                                        \
    {stem ".yml", BY_HOOKS}, {stem ".yaml", BY_HOOKS}, {stem ".toml", BY_HOOKS},                   \
        {stem ".json", BY_HOOKS},                                                                  \
    {                                                                                              \
        stem ".jsonc", BY_HOOKS                                                                    \
    }

/* At any depth. A folder stands for all that it holds. */
static const struct {
    const char *name, *why;
} obeyed[] = {
    {".envrc", "direnv runs it"},
    {".vscode", BY_EDITOR},
    {".idea", BY_EDITOR},
    {".zed", BY_EDITOR},
    {".cursor", BY_EDITOR},
    {".devcontainer", BY_EDITOR},
    {".devcontainer.json", BY_EDITOR},
    {".mcp.json", BY_AGENT},
    {".claude", BY_AGENT},
    {".codex", BY_AGENT},
    {".gemini", BY_AGENT},
    {".husky", BY_HOOKS},
    {".pre-commit-config.yaml", BY_HOOKS},
    {".lefthook", BY_HOOKS},
    {".lefthook-local", BY_HOOKS},
    IN_ANY_FORMAT("lefthook"),
    IN_ANY_FORMAT(".lefthook"),
    IN_ANY_FORMAT("lefthook-local"),
    IN_ANY_FORMAT(".lefthook-local"),
};

/* Packages ship their authors' editor settings, and nobody opens these folders as a project. */
static const char *const dependency_dirs[] = {"node_modules", "site-packages"};

static const struct {
    const char *folder; /* in a git folder; NULL for that itself */
    const char *name;
    enum file_role role;
} git_files[] = {
    {NULL, "config", ROLE_GIT_CONFIG},
    {NULL, "config.worktree", ROLE_GIT_CONFIG},
    {NULL, "commondir", ROLE_COMMON_DIR},
    {NULL, "hooks", ROLE_HOOK},
    {NULL, "remotes", ROLE_REMOTE},
    {NULL, "branches", ROLE_REMOTE},
    {"rebase-apply", "apply-opt", ROLE_APPLY_OPTIONS},
    {"rebase-merge", "git-rebase-todo", ROLE_REBASE_TODO},
    {"rebase-merge", "strategy", ROLE_STRATEGY},
    {"sequencer", "opts", ROLE_SEQUENCER_OPTIONS},
};

/* With any of these, a folder may have become a repository. */
static const char *const git_dir_marks[] = {"head", "objects", "refs", "commondir"};

/* Code points that such file systems skip: joiners, direction marks and the like. */
static bool is_ignorable(uint32_t character)
{
    return character == 0xad || (character >= 0x200b && character <= 0x200f) ||
           (character >= 0x202a && character <= 0x202e) ||
           (character >= 0x2060 && character <= 0x206f) || character == 0xfeff;
}

static bool folds_to(const char *name, const char *known)
{
    size_t length;
    AUTO_FREE uint8_t *folded =
        u8_casefold((const uint8_t *)name, strlen(name), NULL, NULL, NULL, &length);
    for (size_t at = 0, size; folded && at < length; at += size) {
        uint32_t character;
        if (!(size = utf8_decode((const char *)folded + at, length - at, &character)) ||
            (!is_ignorable(character) && character != (unsigned char)*known++))
            return false;
    }
    return folded && !*known;
}

bool name_is(const char *name, const char *known)
{
    for (size_t i = 0;; i++) {
        unsigned char byte = (unsigned char)name[i];
        if (byte >= 0x80)
            return folds_to(name, known);
        if ((byte >= 'A' && byte <= 'Z' ? byte + 'a' - 'A' : byte) != known[i])
            return false;
        if (!byte)
            return true;
    }
}

static bool is_among(const char *name, const char *const *names, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (name_is(name, names[i]))
            return true;
    return false;
}

static bool holds(int dir, const char *name)
{
    struct stat status;
    return fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

/* A linked worktree has a HEAD of its own, and obeys its repository even if that has none. */
bool dir_is_git_dir(int dir)
{
    if (holds(dir, "objects") && holds(dir, "refs"))
        return holds(dir, "HEAD") || holds(dir, "worktrees");
    return holds(dir, "HEAD") && holds(dir, "commondir");
}

bool name_keeps_worktrees(const char *name)
{
    return text_equal(name, ".claude") || text_equal(name, ".gemini");
}

static const char *why_obeyed(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(obeyed); i++)
        if (name_is(name, obeyed[i].name))
            return obeyed[i].why;
    return NULL;
}

bool name_may_matter(const struct guarded_tree *tree, const char *name)
{
    LIST_EACH (named, tree->named)
        if (strcasestr(*named, name))
            return true;
    LIST_EACH (named, tree->named_in_checkouts)
        if (strcasestr(*named, name))
            return true;
    return why_obeyed(name) || name_is(name, ".git") ||
           is_among(name, git_dir_marks, COUNT_OF(git_dir_marks));
}

void place_enter(struct folder_place *place, int dir, const char *path)
{
    place->is_git_dir = name_is(path_basename(path), ".git") || dir_is_git_dir(dir);
    if (place->is_git_dir)
        place->git_dir = path;
}

/* A link on the way to a named path would decide where that leads. */
static bool is_named(const struct guarded_tree *tree, const char *folder,
                     const struct guarded_file *file)
{
    size_t folder_length = tree->named.count ? strlen(folder) : 0;
    LIST_EACH (named, tree->named) {
        if (strncasecmp(*named, folder, folder_length) != 0 || (*named)[folder_length] != '/')
            continue;
        const char *rest = *named + folder_length + 1;
        size_t length = strlen(file->name);
        if (strncasecmp(rest, file->name, length) == 0 &&
            (!rest[length] || (rest[length] == '/' && file->type == DT_LNK)))
            return true;
    }
    return false;
}

/* Whether the file lies where the first `length` bytes of `named` lead from a checkout. */
static bool lies_in_checkout_at(const struct guarded_tree *tree, const char *folder,
                                const struct guarded_file *file, const char *named, size_t length)
{
    size_t name_length = strlen(file->name);
    size_t way_up = text_starts_with(named, "../") ? strlen("../") : 0;
    if (length <= way_up)
        return false;
    named += way_up;
    length -= way_up;
    if (name_length > length ||
        strncasecmp(named + length - name_length, file->name, name_length) != 0)
        return false;
    AUTO_ARENA struct arena arena = {0};
    const char *path = path_join(&arena, folder, file->name);
    size_t top = strlen(path) > length ? strlen(path) - length - 1 : 0;
    return path[top] == '/' && strncasecmp(path + top + 1, named, length) == 0 &&
           (way_up || guarded_tree_has_checkout(tree, arena_strndup(&arena, path, top)));
}

static bool is_named_in_checkout(const struct guarded_tree *tree, const char *folder,
                                 const struct guarded_file *file)
{
    LIST_EACH (named, tree->named_in_checkouts) {
        if (lies_in_checkout_at(tree, folder, file, *named, strlen(*named)))
            return true;
        for (const char *slash = *named; file->type == DT_LNK && (slash = strchr(slash + 1, '/'));)
            if (lies_in_checkout_at(tree, folder, file, *named, (size_t)(slash - *named)))
                return true;
    }
    return false;
}

static enum file_role role_in_git_dir(const struct folder_place *place, const char *folder,
                                      const struct guarded_file *file)
{
    for (size_t i = 0; i < COUNT_OF(git_files); i++) {
        const char *wanted = git_files[i].folder;
        if ((wanted ? name_is(path_basename(folder), wanted) : place->is_git_dir) &&
            name_is(file->name, git_files[i].name) &&
            (file->type != DT_DIR || git_files[i].role == ROLE_HOOK ||
             git_files[i].role == ROLE_REMOTE))
            return git_files[i].role;
    }
    return file->type == DT_LNK ? ROLE_GIT_LINK : ROLE_NONE;
}

void place_judge(const struct guarded_tree *tree, const struct folder_place *place,
                 const char *folder, struct guarded_file *file)
{
    const char *why = place->holds_dependencies ? NULL : why_obeyed(file->name);
    file->git_dir = place->git_dir;
    file->why = BY_GIT;
    bool holds_checkouts =
        place->keeps_worktrees && file->type == DT_DIR && text_equal(file->name, AGENT_WORKTREES);
    if (place->role != ROLE_NONE && !holds_checkouts) {
        file->role = place->role;
        file->why = place->why;
    } else if (why) {
        file->role = ROLE_OBEYED;
        file->why = why;
    } else if (file->type != DT_DIR && name_is(file->name, ".git")) {
        file->role = ROLE_GIT_FILE;
    } else {
        file->role = place->git_dir ? role_in_git_dir(place, folder, file) : ROLE_NONE;
        if (file->role == ROLE_GIT_LINK)
            file->why = "git would write through the link";
        if (file->role != ROLE_HOOK &&
            (is_named(tree, folder, file) || is_named_in_checkout(tree, folder, file))) {
            file->role = ROLE_OBEYED;
            file->why = "git's settings or a protected link lead to it";
        }
    }
}

struct folder_place place_beneath(const struct folder_place *place, const struct guarded_file *dir)
{
    return (struct folder_place){
        .role = dir->role,
        .why = dir->why,
        .keeps_worktrees = place->role == ROLE_NONE && name_keeps_worktrees(dir->name),
        .holds_dependencies = place->holds_dependencies ||
                              is_among(dir->name, dependency_dirs, COUNT_OF(dependency_dirs)),
        .git_dir = place->git_dir};
}
