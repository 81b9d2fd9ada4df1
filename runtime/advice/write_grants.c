/*
 * The kernel tells nobody when it refuses to execute or map a file. So after a failure, this looks
 * through the `write` grants that lack `exec` for something that the task may have tried to run.
 */
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/walk.h"
#include "base/text.h"
#include "compiler/plan/project.h"
#include "compiler/policy/text.h"
#include "runtime/advice/advice.h"

enum {
    MAX_ENTRIES = 20000, /* in one grant */
    MAX_DEPTH = 16,
    MAX_GRANTS = 5,
    EXIT_OF_MAKE = 2,
    EXIT_OF_SHELL = 126
};

struct search {
    const struct plan *plan;
    const struct grant *grant;
    bool counts_scripts; /* most projects hold some, so the exit status must point to one */
};

static bool is_elf(const struct walk *walk)
{
    char magic[SELFMAG];
    AUTO_FD int file =
        openat(walk->dir, walk->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return file >= 0 && read(file, magic, SELFMAG) == SELFMAG &&
           memcmp(magic, ELFMAG, SELFMAG) == 0;
}

/* Only a noexec mount stops a library from loading. Landlock does not. */
static bool needs_exec(const struct search *search, const struct walk *walk, mode_t mode)
{
    bool is_library = strstr(walk->name, ".so") || strstr(walk->name, ".node");
    if (is_library ? !search->plan->target.rootfs : !(mode & S_IXUSR))
        return false;
    return (search->counts_scripts && !is_library) || is_elf(walk);
}

static bool lacks_exec(const struct search *search, const struct walk *walk)
{
    AUTO_ARENA struct arena arena = {0};
    const char *path = search->grant->path;
    unsigned rights = plan_rights_on(
        search->plan, walk->depth > 0 ? path_join(&arena, path, walk->path.data) : path);
    return (rights & RIGHT_WRITE) && !(rights & RIGHT_EXEC);
}

static bool holds_a_program(const struct search *search)
{
    AUTO_WALK struct walk walk = {0};
    walk_begin(&walk, WALK_UNSORTED, AT_FDCWD, search->grant->path);
    walk.max_entries = MAX_ENTRIES;
    do {
        struct stat status;
        if (walk_stat(&walk, &status) < 0 || !lacks_exec(search, &walk))
            continue;
        if (S_ISREG(status.st_mode) && needs_exec(search, &walk, status.st_mode))
            return true;
        if (S_ISDIR(status.st_mode) && walk.depth < MAX_DEPTH && !text_equal(walk.name, ".git"))
            walk_enter(&walk,
                       walk.depth > 0 ? walk_open_dir(&walk) : fd_open_dir(walk.dir, walk.name));
    } while (walk_next_in_tree(&walk) > 0);
    return false;
}

void advise_on_write_grants(const struct plan *plan, int exit_status, struct buffer *hint)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer rules = {0};
    size_t searched = 0;
    LIST_EACH (grant, plan->grants) {
        const struct search search = {plan, grant,
                                      exit_status == EXIT_OF_SHELL || exit_status == EXIT_OF_MAKE};
        if (grant->rule && !grant_is_for_project(grant) &&
            (grant->rights & (RIGHT_WRITE | RIGHT_EXEC)) == RIGHT_WRITE &&
            searched++ < MAX_GRANTS && holds_a_program(&search))
            buffer_printf(&rules, "%s%s", rules.length > 0 ? "; " : "",
                          path_rule_text(&arena, PATH_EXEC, grant->rule->path));
    }
    if (rules.length == 0)
        return;
    advice_begin(hint);
    buffer_printf(hint,
                  "programs and libraries in a write grant cannot run; if that is why the task "
                  "failed, add: filesystem { %s }",
                  rules.data);
}
