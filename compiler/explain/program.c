#include "compiler/explain/program.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/explain/walk.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/text.h"

enum {
    MAX_FILES_FOLLOWED = 32,
    SHEBANG_SIZE = 256 /* as much as the kernel reads */
};

struct program_needs {
    struct arena *arena;
    const struct plan *plan;
    const char *home;
    string_list followed;
    string_list grants;
};

static bool is_runnable(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* A tool's bin folder is seldom enough: it needs the libraries beside it. */
static const char *installation_of(struct arena *arena, const char *program, const char *home)
{
    static const char *const holders_of_secrets[] = {".cargo", ".local", ".config"};
    const char *dir = path_parent(arena, program);
    const char *name = path_basename(dir);
    const char *above = path_parent(arena, dir);
    if (text_equal(dir, home) || !dir[1] || text_equal(dir, ROOTFS_TMP))
        return program;
    if (text_equal(above, home) || !above[1] || text_equal(above, ROOTFS_TMP) ||
        !(text_equal(name, "bin") || text_equal(name, "sbin") || text_equal(name, "shims")))
        return dir;
    for (size_t i = 0; i < COUNT_OF(holders_of_secrets); i++)
        if (text_equal(path_basename(above), holders_of_secrets[i]))
            return dir;
    return above;
}

static bool can_run(const struct plan *plan, const char *resolved)
{
    return (plan_rights_on(plan, resolved) & RIGHT_EXEC) ||
           (plan->input_origin && path_is_within(resolved, plan->input_origin)) ||
           (plan->target.image && plan_is_in_program_dir(resolved));
}

static void add_grant(struct program_needs *needs, const char *path)
{
    LIST_EACH (grant, needs->grants)
        if (path_is_within(path, *grant))
            return;
    LIST_PUSH(needs->arena, needs->grants, path);
}

static void need_folder(struct program_needs *needs, const char *path)
{
    if (path && *path == '/' && access(path, F_OK) == 0 &&
        !can_run(needs->plan, resolve_existing_part(needs->arena, path)))
        add_grant(needs, path);
}

/* The task needs the name where it really is, and also as it is spelled. */
static void need_name(struct program_needs *needs, const char *spelled, const char *real)
{
    struct arena *arena = needs->arena;
    const struct plan *plan = needs->plan;
    const char *clean = path_clean_relative(arena, spelled + 1);
    spelled = clean ? path_join(arena, "/", clean) : real;
    /* A rule that names a link gives the task that link, though not its folder. */
    LIST_EACH (alias, plan->aliases)
        if (text_equal(alias->path, spelled) && can_run(plan, alias->target))
            return;
    if (!can_run(plan, real))
        add_grant(needs, installation_of(arena, real, needs->home));
    if (!text_equal(spelled, real) && !plan_is_in_program_dir(spelled) &&
        !plan_place_in_input(plan, real) &&
        !query_walk(arena, plan, path_parent(arena, spelled)).exists)
        add_grant(needs, installation_of(arena, spelled, needs->home));
}

string_list program_shebang(struct arena *arena, const char *script)
{
    char line[SHEBANG_SIZE + 1] = "";
    string_list words = {0};
    AUTO_FD int file = open(script, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0 || read(file, line, SHEBANG_SIZE) < 0 || !text_starts_with(line, "#!"))
        return words;
    line[strcspn(line, "\n")] = '\0';
    char *rest = line + 2;
    for (const char *word; (word = strsep(&rest, " \t"));)
        if (*word)
            LIST_PUSH(arena, words, arena_strdup(arena, word));
    return words;
}

const char **program_interpreter_word(string_list shebang)
{
    if (shebang.count == 0 || !text_equal(path_basename(shebang.items[0]), "env"))
        return shebang.items;
    for (size_t i = 1; i < shebang.count; i++)
        if (*shebang.items[i] != '-' && !strchr(shebang.items[i], '='))
            return &shebang.items[i];
    return NULL;
}

static const char *interpreter_of(const struct program_needs *needs, const char *script)
{
    string_list shebang = program_shebang(needs->arena, script);
    const char **word = program_interpreter_word(shebang);
    if (!word)
        return NULL;
    return word == shebang.items ? *word : program_on_host(needs->plan, *word);
}

static bool is_same_file(const char *left, const char *right)
{
    struct stat first, second;
    return stat(left, &first) == 0 && stat(right, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static void follow(struct program_needs *needs, const char *path);

/* What the file uses once it is executed. */
static void follow_contents(struct program_needs *needs, const char *dir, const char *file)
{
    struct arena *arena = needs->arena;
    const char *interpreter = interpreter_of(needs, file);
    follow(needs, interpreter);
    /* A virtual environment's script may start its Python from a shell line. */
    if (interpreter && access(path_join(arena, dir, "../pyvenv.cfg"), F_OK) == 0)
        follow(needs, path_join(arena, dir, "python"));
    /* `pip install --user` and `npm install --prefix ~/.local` keep the modules there. */
    if (interpreter && text_equal(dir, expand_home(arena, "~/.local/bin")))
        need_folder(needs, expand_home(arena, "~/.local/lib"));
    /* cargo and rustc are rustup itself, which then starts a toolchain's. */
    if (is_same_file(file, path_join(arena, dir, "rustup")))
        need_folder(needs, expand_home(arena, "~/.rustup"));
}

static void follow(struct program_needs *needs, const char *path)
{
    struct arena *arena = needs->arena;
    if (!path || *path != '/' || needs->followed.count == MAX_FILES_FOLLOWED || !is_runnable(path))
        return;
    LIST_EACH (followed, needs->followed)
        if (text_equal(*followed, path))
            return;
    LIST_PUSH(arena, needs->followed, path);
    const char *dir = resolve_existing_part(arena, path_parent(arena, path));
    const char *real = path_join(arena, dir, path_basename(path));
    char text[PATH_MAX];
    ssize_t length = readlink(real, text, sizeof text);
    /* The links in /etc, such as alternatives, are there without a rule. */
    if (!path_is_within(real, "/etc"))
        need_name(needs, path, real);
    if (length <= 0) {
        follow_contents(needs, dir, real);
        return;
    }
    const char *target = arena_strndup(arena, text, (size_t)length);
    follow(needs, *target == '/' ? target : path_join(arena, dir, target));
}

const char *program_on_host(const struct plan *plan, const char *command)
{
    if (*command != '/' && strchr(command, '/'))
        return plan->input_origin ? path_join(plan->arena, plan->input_origin, command) : NULL;
    const char *found = find_program(plan->arena, plan_search_path(plan), command);
    return found ? found : find_program(plan->arena, getenv("PATH"), command);
}

const char *program_missing_rules(const struct plan *plan, const char *program)
{
    struct program_needs needs = {plan->arena, plan, caller_home(plan->arena)};
    if (plan->policy->image || plan->policy->service.files.count > 0)
        return NULL;
    follow(&needs, program);
    AUTO_BUFFER struct buffer rules = {0};
    LIST_EACH (grant, needs.grants)
        buffer_printf(&rules, "%s%s", rules.length ? "; " : "",
                      suggested_rule_text(plan->arena, PATH_EXEC, *grant));
    return rules.length ? arena_printf(plan->arena, "filesystem { %s }", rules.data) : NULL;
}

const char *program_venv_rules(const struct plan *plan, bool any, const char **venv)
{
    static const char *const usual_names[] = {".venv", "venv"};
    struct arena *arena = plan->arena;
    const char *activated = getenv("VIRTUAL_ENV");
    string_list venvs = {0};
    if (activated && (any || plan_place_in_input(plan, activated)))
        LIST_PUSH(arena, venvs, activated);
    for (size_t i = 0; any && plan->input_origin && i < COUNT_OF(usual_names); i++)
        LIST_PUSH(arena, venvs, path_join(arena, plan->input_origin, usual_names[i]));
    LIST_EACH (each, venvs) {
        const char *rules = program_missing_rules(plan, path_join(arena, *each, "bin/python"));
        *venv = *each;
        if (rules)
            return rules;
    }
    return NULL;
}

int program_check_not_passed_over(const struct plan *plan, const char *command,
                                  struct diagnostics *diags)
{
    if (!plan->input_origin || strchr(command, '/'))
        return 0;
    const char *program = find_program(plan->arena, plan_search_path(plan), command);
    bool is_inputs = program && plan_place_in_input(plan, path_parent(plan->arena, program));
    const char *rules = is_inputs ? program_missing_rules(plan, program) : NULL;
    if (!rules)
        return 0;
    diagnostics_error(diags, (struct span){0}, "the policy does not grant all that %s needs",
                      program);
    return diagnostics_help(diags, "to run it, add: %s", rules);
}
