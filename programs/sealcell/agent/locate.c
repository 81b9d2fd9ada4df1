/*
 * The search covers PATH, the policy's `search` folders, nvm's versions (newest first) and
 * usual_dirs. It skips relative entries, and those in the project or an agent's home. A script's
 * interpreter is looked for beside it first. The `exec` rule then covers:
 * - for Homebrew, its bin, Cellar, lib and opt, and for Nix, /nix/store;
 * - for a file in node_modules, that folder;
 * - for a file in bin or shims, the folder above;
 * - for another script, its folder, or in ~/.local/bin the script and ~/.local/lib;
 * - otherwise the file alone.
 *
 * The rule covers only the file if the folder would expose the project, the user's home, the
 * agent's settings, or a folder such as ~/Downloads.
 */
#include "programs/sealcell/agent/locate.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "base/text.h"
#include "compiler/explain/program.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"

enum {
    MAX_INTERPRETERS = 4 /* as many as the kernel follows */
};

/* Where installers put programs. A shell that has not read its profile lacks them in PATH. */
static const char *const usual_dirs[] = {
    "~/.local/bin",        "~/.npm-global/bin", "~/.bun/bin", "~/.volta/bin",
    "~/.local/share/pnpm", "/usr/local/bin",    "/usr/bin",
};

struct program_search {
    struct arena *arena;
    const char *name; /* of the agent's program */
    struct agent_surroundings around;
    string_list dirs;
    struct agent_program *out;
};

static int stop_in_tree(void *tree, struct path_step *step)
{
    if (path_is_within(step->path, *(const char **)tree))
        return -1;
    path_step_read_link(step, AT_FDCWD, step->path);
    return 0;
}

bool agent_path_enters(const char *path, const char *tree)
{
    const struct link_resolver resolver = {
        .look_up = stop_in_tree, .context = &tree, .max_links = KERNEL_MAX_LINKS};
    AUTO_BUFFER struct buffer reached = {0};
    return resolve_links(&resolver, path, &reached) < 0;
}

static bool is_in_tasks_reach(const struct program_search *search, const char *path)
{
    return agent_path_enters(path, search->around.project) ||
           agent_path_enters(path, search->around.homes);
}

static void add_dir(struct program_search *search, const char *dir)
{
    if (dir && *dir == '/' && !is_in_tasks_reach(search, dir))
        LIST_PUSH(search->arena, search->dirs, dir);
}

static int newest_first(const void *left, const void *right)
{
    return strverscmp(*(const char *const *)right, *(const char *const *)left);
}

static void add_nvm_dirs(struct program_search *search)
{
    const char *root = expand_home(search->arena, "~/.nvm/versions/node");
    string_list versions;
    if (!root || dir_list(search->arena, AT_FDCWD, root, &versions) < 0 || versions.count == 0)
        return;
    qsort(versions.items, versions.count, sizeof *versions.items, newest_first);
    LIST_EACH (version, versions)
        add_dir(search, arena_printf(search->arena, "%s/%s/bin", root, *version));
}

static void gather_dirs(struct program_search *search, const struct policy_agent *agent)
{
    const char *path = getenv("PATH");
    for (char *rest = arena_strdup(search->arena, path ? path : ""); rest;)
        add_dir(search, strsep(&rest, ":"));
    LIST_EACH (dir, agent->search)
        add_dir(search, expand_home(search->arena, *dir));
    add_nvm_dirs(search);
    for (size_t i = 0; i < COUNT_OF(usual_dirs); i++)
        add_dir(search, expand_home(search->arena, usual_dirs[i]));
}

/* A policy's paths hold no "..", so a folder that is spelled with one is resolved. */
static const char *clean_path(struct arena *arena, const char *path)
{
    const char *clean = path_clean_relative(arena, path + strspn(path, "/"));
    return clean ? path_join(arena, "/", clean)
                 : path_join(arena, resolve_existing_part(arena, path_parent(arena, path)),
                             path_basename(path));
}

static const char *find_in(struct arena *arena, const char *dir, const char *name)
{
    const char *path = find_program(arena, dir, name);
    return path && access(path, X_OK) == 0 ? clean_path(arena, path) : NULL;
}

static const char *find(struct program_search *search, const char *name)
{
    LIST_EACH (dir, search->dirs) {
        const char *path = find_in(search->arena, *dir, name);
        if (path)
            return path;
    }
    return NULL;
}

/* Whether the folder is likely to hold the user's own files or settings, besides the program. */
static bool is_shared_folder(const struct program_search *search, const char *dir)
{
    static const char *const holders_of_secrets[] = {".cargo", ".config", ".local"};
    struct arena *arena = search->arena;
    const char *home = caller_home(arena), *name = path_basename(dir);
    home = home ? resolve_existing_part(arena, home) : "/";
    if (path_is_within(home, dir) || path_is_within(search->around.project, dir) ||
        path_is_within(search->around.homes, dir) || !path_parent(arena, dir)[1])
        return true;
    for (size_t i = 0; i < COUNT_OF(holders_of_secrets); i++)
        if (text_equal(name, holders_of_secrets[i]))
            return true;
    if (*name == '.')
        return text_equal(name + 1, search->name);
    return text_equal(path_parent(arena, dir), home) &&
           access(path_join(arena, dir, "lib"), F_OK) < 0;
}

/* What was installed along with a file that has no links in its path. May be just the file. */
static const char *installation_around(const struct program_search *search, const char *file,
                                       bool is_script)
{
    static const char modules[] = "/node_modules/";
    struct arena *arena = search->arena;
    const char *in_modules = strstr(file, modules);
    const char *dir = path_parent(arena, file), *name = path_basename(dir);
    /* npm puts a package's dependencies inside it, or beside it. */
    if (in_modules)
        dir = arena_strndup(arena, file, (size_t)(in_modules - file) + strlen(modules) - 1);
    else if (text_equal(name, "bin") || text_equal(name, "shims"))
        dir = path_parent(arena, dir);
    else if (!is_script)
        return file;
    return is_shared_folder(search, dir) ? file : dir;
}

static bool is_granted(const struct program_search *search, const char *path)
{
    LIST_EACH (granted, search->out->paths)
        if (path_is_within(path, *granted))
            return true;
    return false;
}

static void grant(struct program_search *search, const char *path)
{
    bool is_there = plan_is_in_program_dir(path) && !search->around.lacks_system_folders;
    if (is_there || path_is_within(path, "/etc") || is_granted(search, path))
        return;
    LIST_PUSH(search->arena, search->out->paths, path);
}

/* These package managers spread a program's libraries over the folders of other packages. */
static bool grant_package_store(struct program_search *search, const char *file)
{
    static const char *const of_homebrew[] = {"bin", "Cellar", "lib", "opt"};
    static const char homebrew[] = "/.linuxbrew/", nix[] = "/nix/store";
    const char *in_homebrew = strstr(file, homebrew);
    for (size_t i = 0; in_homebrew && i < COUNT_OF(of_homebrew); i++) {
        const char *dir = arena_printf(search->arena, "%.*s%s%s", (int)(in_homebrew - file), file,
                                       homebrew, of_homebrew[i]);
        if (access(dir, F_OK) == 0)
            grant(search, dir);
    }
    if (path_is_within(file, nix))
        grant(search, nix);
    return is_granted(search, file);
}

/* A rule that names a link grants its target, and gives the task the link without its folder. */
static void grant_links(struct program_search *search, const char *path)
{
    struct arena *arena = search->arena;
    struct path_step step = {0};
    /* fnm puts a link to its folder in PATH, and the task needs that to find npm. */
    if (is_granted(search, resolve_existing_part(arena, path_parent(arena, path))))
        grant(search, path_parent(arena, path));
    for (unsigned links = 0; links < KERNEL_MAX_LINKS; links++) {
        grant(search, path);
        if (path_step_read_link(&step, AT_FDCWD, path) < 0)
            return;
        path = clean_path(arena, *step.target == '/'
                                     ? step.target
                                     : path_join(arena, path_parent(arena, path), step.target));
    }
}

/* The task's PATH is not the caller's, so there `env` could find another interpreter, or none. */
static void name_interpreter(struct program_search *search, string_list line, const char **word)
{
    string_list *words = &search->out->words;
    for (const char **setting = line.items + 1; setting < word; setting++) {
        if (**setting == '-')
            continue;
        if (words->count == 0)
            LIST_PUSH(search->arena, *words, line.items[0]);
        LIST_PUSH(search->arena, *words, *setting);
    }
    for (; word < line.items + line.count; word++)
        LIST_PUSH(search->arena, *words, *word);
}

static int need(struct program_search *search, const char *path, unsigned depth, struct error *err)
{
    struct arena *arena = search->arena;
    if (is_in_tasks_reach(search, path))
        return error_set(err,
                         "%s leads into the project or an agent's home, where a task could "
                         "replace it; install it somewhere else",
                         path);
    const char *file = resolve_existing_part(arena, path);
    string_list line = program_shebang(arena, file);
    if (!grant_package_store(search, file))
        grant(search, installation_around(search, file, line.count > 0));
    grant_links(search, path);
    /* `pip install --user` keeps a script's modules there. */
    const char *modules = expand_home(arena, "~/.local/lib");
    if (line.count > 0 &&
        text_equal(path_parent(arena, file), expand_home(arena, "~/.local/bin")) &&
        access(modules, F_OK) == 0 && !is_in_tasks_reach(search, modules))
        grant(search, modules);
    const char **word = program_interpreter_word(line);
    if (!word || depth == MAX_INTERPRETERS)
        return 0;
    if (**word != '/') {
        /* A version manager keeps each package beside the interpreter that it was built for. */
        const char *beside = find_in(arena, path_parent(arena, path), *word);
        const char *found =
            beside && !plan_is_in_program_dir(beside) ? beside : find(search, *word);
        if (!found)
            return error_set(err, "%s needs %s, which is not installed", path, *word);
        *word = found;
        if (depth == 0)
            name_interpreter(search, line, word);
    }
    /* The guest must have its own: the host's would need the host's libraries. */
    if (search->around.lacks_system_folders && plan_is_in_program_dir(*word))
        return 0;
    return need(search, clean_path(arena, *word), depth + 1, err);
}

int agent_locate(struct arena *arena, const struct policy_agent *agent,
                 struct agent_surroundings around, struct agent_program *out, struct error *err)
{
    const char *named = agent->command.items[0];
    struct program_search search = {arena, path_basename(named), around, .out = out};
    search.around.homes = resolve_existing_part(arena, around.homes);
    *out = (struct agent_program){0};
    gather_dirs(&search, agent);
    const char *path = strchr(named, '/') ? expand_home(arena, named) : find(&search, named);
    if (!path || access(path, X_OK) < 0) {
        error_set(err, "cannot find the program %s%s", named,
                  path ? "" : " in PATH or the usual places, outside the project");
        return agent->install ? error_remedy(err, "to install it: %s", agent->install) : -1;
    }
    path = clean_path(arena, path);
    if (need(&search, path, 0, err) < 0)
        return -1;
    LIST_PUSH(arena, out->words, path);
    return 0;
}
