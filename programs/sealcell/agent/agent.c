/*
 * sealcell agent. It only works out a `run` command line, and then runs or prints that, so the two
 * cannot differ.
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/compile.h"
#include "compiler/plan/steps.h"
#include "compiler/policy/path_search.h"
#include "compiler/policy/text.h"
#include "policy-lang/profiles.h"
#include "programs/sealcell/agent/locate.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "programs/sealcell/run.h"
#include "runtime/home/kept_home.h"
#include "runtime/project/project.h"
#include "runtime/state/config_dir.h"
#include "runtime/state/outcome.h"

#define POLICY_SUFFIX ".policy"

struct agent_run {
    struct arena *arena;
    const char *name;
    string_list arguments;
    const char *project, *home;
    const char *policy_name;
    string_list with;
    const struct policy *policy;
    struct agent_program program;
    const char *login_note; /* NULL if the agent has a key, or needs none */
};

/* Our options may also stand right after the name. Whatever follows them is the agent's. */
static int split_operands(struct invocation *invocation, struct agent_run *run, struct error *err)
{
    string_list operands = invocation->operands;
    LIST_PUSH(run->arena, operands, NULL);
    char **rest = (char **)operands.items + 1;
    if (command_take_own_options(invocation, &rest, err) < 0)
        return -1;
    for (rest += text_equal(*rest, "--"); *rest; rest++)
        LIST_PUSH(run->arena, run->arguments, *rest);
    run->name = operands.items[0];
    bool is_valid = isalnum((unsigned char)*run->name);
    for (const char *at = run->name; *at; at++)
        is_valid = is_valid && (isalnum((unsigned char)*at) || strchr("-_.", *at));
    if (!is_valid)
        return error_set(err, "'%.80s' is not an agent's name; use letters, digits and '-_.'",
                         run->name);
    if (option_value(invocation, "remove-home") &&
        (run->arguments.count > 0 || option_value(invocation, "dry-run")))
        return error_set(err, "--remove-home starts nothing, so it takes no argument or --dry-run");
    return 0;
}

static int find_places(struct agent_run *run, struct error *err)
{
    const char *own_home = caller_home(run->arena);
    if (project_resolve(run->arena, ".", &run->project, err) < 0)
        return -1;
    if (own_home && path_is_within(resolve_existing_part(run->arena, own_home), run->project))
        return error_set(err,
                         "the project would be %s, with all of your home folder; change to a "
                         "project's own folder first",
                         run->project);
    run->home = kept_home_for_agent(run->arena, run->project, run->name);
    return run->home ? 0
                     : error_set(err, "there is no place for the agent's home: HOME is not set");
}

static int unknown_agent(const struct agent_run *run, const char *file, struct error *err)
{
    AUTO_BUFFER struct buffer known = {0};
    string_list files = {0};
    for (const struct profile *agent = agent_profiles; agent->name; agent++)
        buffer_printf(&known, "%s%s", known.length ? ", " : "", agent->name);
    if (file)
        dir_list(run->arena, AT_FDCWD, path_parent(run->arena, file), &files);
    LIST_EACH (each, files) {
        const char *suffix = strrchr(*each, '.');
        if (!text_equal(suffix, POLICY_SUFFIX))
            continue;
        const char *name = arena_strndup(run->arena, *each, (size_t)(suffix - *each));
        if (!profile_named(arena_printf(run->arena, AGENT_PROFILE_PREFIX "%s", name)))
            buffer_printf(&known, ", %s", name);
    }
    error_coded(err, ERROR_INVALID_USAGE, "unknown agent '%s'; the known ones are %.400s",
                run->name, buffer_text(&known));
    return file ? error_remedy(err, "to add it, write %s", file) : -1;
}

/* A link that leads nowhere counts, so that the user's lines are never skipped in silence. */
static bool is_there(const char *path)
{
    return path && (faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0 ||
                    (errno != ENOENT && errno != ENOTDIR));
}

static void include_if_there(struct agent_run *run, const char *file)
{
    AUTO_BUFFER struct buffer literal = {0};
    if (!is_there(file))
        return;
    policy_append_string(&literal, file);
    LIST_PUSH(run->arena, run->with, arena_printf(run->arena, "include %s", literal.data));
}

static int load(struct agent_run *run, struct diagnostics *diags, struct error *err)
{
    run->policy = policy_load(run->arena, run->policy_name, &run->with, diags);
    return run->policy ? 0 : error_from_diagnostics(err, ERROR_INVALID_POLICY, diags);
}

/* The task could otherwise write the policy of the next one. */
static int refuse_if_in_project(const struct agent_run *run, const char *file, struct error *err)
{
    if (!file || !agent_path_enters(path_from_here(run->arena, file), run->project))
        return 0;
    return error_coded(err, ERROR_INVALID_POLICY,
                       "%s leads into the project, where the agent could change its own policy; "
                       "keep it elsewhere, or set XDG_CONFIG_HOME to another folder",
                       file);
}

static int load_policy(const struct invocation *invocation, struct agent_run *run,
                       struct diagnostics *diags, struct error *err)
{
    const char *for_all = config_agent_file(run->arena, NULL);
    const char *own = config_agent_file(run->arena, run->name);
    const char *built_in = arena_printf(run->arena, AGENT_PROFILE_PREFIX "%s", run->name);
    if (refuse_if_in_project(run, for_all, err) < 0 || refuse_if_in_project(run, own, err) < 0)
        return -1;
    if (!profile_named(built_in) && !is_there(own))
        return unknown_agent(run, own, err);
    run->policy_name = profile_named(built_in) ? built_in : own;
    include_if_there(run, for_all);
    include_if_there(run, profile_named(built_in) ? own : NULL);
    if (load(run, diags, err) < 0)
        return -1;
    LIST_EACH (file, run->policy->files)
        if (refuse_if_in_project(run, *file, err) < 0)
            return -1;
    string_list given = option_values(invocation, "with");
    LIST_EACH (text, given)
        LIST_PUSH(run->arena, run->with, *text);
    if (given.count > 0 && load(run, diags, err) < 0)
        return -1;
    if (run->policy->agent && run->policy->agent->command.count > 0)
        return 0;
    return error_coded(err, ERROR_INVALID_POLICY,
                       "%s names no program; add: agent { command \"%s\" }", run->policy_name,
                       run->name);
}

/* A file or a command that fails is an error when the task starts, as with any credential. */
static bool is_on_hand(const struct credential *credential)
{
    if (!text_equal(credential->source.kind, "env"))
        return true;
    const char *value = getenv(credential->source.words.items[0]);
    return value && *value;
}

/* The file of a credential is hidden from the task, and must stay so. */
static void drop_credential(struct agent_run *run, const struct credential *credential)
{
    struct arena *arena = run->arena;
    LIST_PUSH(arena, run->with, arena_printf(arena, "remove credential %s", credential->name));
    if (text_equal(credential->source.kind, "file"))
        LIST_PUSH(
            arena, run->with,
            arena_printf(arena, "filesystem { %s optional }",
                         path_rule_text(arena, PATH_DENY, credential->source.words.items[0])));
}

static int choose_key(struct agent_run *run, struct error *err)
{
    const struct policy_agent *agent = run->policy->agent;
    AUTO_BUFFER struct buffer unset = {0};
    bool has_key = false;
    LIST_EACH (key, agent->keys) {
        const struct credential *credential = agent_key_credential(run->policy, key);
        if (!credential)
            continue;
        if (!has_key && is_on_hand(credential)) {
            has_key = true;
            continue;
        }
        drop_credential(run, credential);
        if (!has_key)
            buffer_printf(&unset, "%s%s", unset.length ? " or " : "",
                          credential->source.words.items[0]);
    }
    if (has_key || agent->keys.count == 0)
        return 0;
    const char *remedy = unset.length ? arena_printf(run->arena, "set %s", unset.data)
                                      : "give the policy the credential that its 'key' line names";
    if (!agent->login)
        return error_coded(err, ERROR_INVALID_USAGE, "%s has no key; %s", run->name, remedy);
    run->login_note = arena_printf(run->arena,
                                   "%s has no key, so it needs a login (%s). The task can read a "
                                   "login's token. For a key that stays outside the sandbox, %s.",
                                   run->name, agent->login, remedy);
    return 0;
}

static int find_agent_program(struct agent_run *run, const char *backend, struct error *err)
{
    const struct policy_agent *agent = run->policy->agent;
    AUTO_BUFFER struct buffer rules = {0};
    if (run->policy->image) {
        LIST_PUSH(run->arena, run->program.words, agent->command.items[0]);
        return 0;
    }
    const struct agent_surroundings around = {
        run->project, kept_homes_dir(run->arena),
        backend ? text_equal(backend, isolation_name(ISOLATION_MICROVM))
                : run->policy->isolation == ISOLATION_MICROVM};
    if (agent_locate(run->arena, agent, around, &run->program, err) < 0)
        return -1;
    LIST_EACH (path, run->program.paths)
        buffer_printf(&rules, "%s%s", rules.length ? "; " : "",
                      suggested_rule_text(run->arena, PATH_EXEC, *path));
    if (rules.length)
        LIST_PUSH(run->arena, run->with, arena_printf(run->arena, "filesystem { %s }", rules.data));
    return 0;
}

static void add_option(struct arena *arena, string_list *words, const char *name,
                       string_list values)
{
    LIST_EACH (value, values) {
        LIST_PUSH(arena, *words, name);
        LIST_PUSH(arena, *words, *value);
    }
}

static string_list run_line(const struct invocation *invocation, struct agent_run *run)
{
    struct arena *arena = run->arena;
    const string_list *command = &run->policy->agent->command;
    string_list words = {0};
    LIST_PUSH(arena, words, "sealcell");
    LIST_PUSH(arena, words, "run");
    add_option(arena, &words, "--policy", (string_list){&run->policy_name, 1});
    add_option(arena, &words, "--with", run->with);
    add_option(arena, &words, "--backend", option_values(invocation, "backend"));
    add_option(arena, &words, "--publish", option_values(invocation, "publish"));
    add_option(arena, &words, "--label", option_values(invocation, "label"));
    add_option(arena, &words, "--project", (string_list){&run->project, 1});
    add_option(arena, &words, "--home", (string_list){&run->home, 1});
    if (invocation->json)
        LIST_PUSH(arena, words, "--json");
    LIST_PUSH(arena, words, "--");
    LIST_EACH (word, run->program.words)
        LIST_PUSH(arena, words, *word);
    for (size_t i = 1; i < command->count; i++)
        LIST_PUSH(arena, words, command->items[i]);
    LIST_EACH (word, run->arguments)
        LIST_PUSH(arena, words, *word);
    return words;
}

/* A word that cannot be shown as it is, such as a prompt of several lines, takes $'...'. */
static void append_pastable(struct buffer *out, const char *word)
{
    AUTO_BUFFER struct buffer shown = {0};
    text_append_printable(&shown, word, strlen(word));
    if (text_equal(buffer_text(&shown), word)) {
        text_append_shell_word(out, word);
        return;
    }
    buffer_puts(out, "$'");
    for (; *word; word++) {
        if (*word == '\n')
            buffer_puts(out, "\\n");
        else if (isprint((unsigned char)*word) && !strchr("\\'!", *word))
            buffer_putc(out, *word);
        else
            buffer_printf(out, "\\%03o", (unsigned char)*word);
    }
    buffer_putc(out, '\'');
}

static int print_line(const struct invocation *invocation, string_list words)
{
    AUTO_BUFFER struct buffer line = {0};
    AUTO_JSON *answer = json_pack("{s:[]}", "command");
    bool is_in_command = false;
    LIST_EACH (word, words) {
        if (word != words.items)
            buffer_puts(&line, !is_in_command && text_starts_with(*word, "--") ? " \\\n    " : " ");
        is_in_command |= text_equal(*word, "--");
        append_pastable(&line, *word);
        json_array_append_new(json_object_get(answer, "command"), json_text(*word));
    }
    if (invocation->json)
        cli_print_json(answer);
    else
        puts(line.data);
    return EXIT_YES;
}

static int remove_home(const struct invocation *invocation, const struct agent_run *run)
{
    struct error err;
    bool existed = is_there(run->home);
    if (kept_home_remove(run->home, &err) < 0)
        return cli_fail(invocation, &err);
    /* It stays while another agent has a home for this project. */
    rmdir(path_parent(run->arena, run->home));
    AUTO_JSON *answer = json_pack("{s:o, s:b}", "home", json_text(run->home), "removed", existed);
    if (invocation->json)
        cli_print_json(answer);
    else if (existed)
        cli_print_line(stdout, "removed %s", run->home);
    else
        cli_print_line(stdout, "%s has no home for this project", run->name);
    return EXIT_YES;
}

static int agent(const struct invocation *given)
{
    struct invocation invocation = *given;
    struct agent_run run = {invocation.arena};
    struct diagnostics diags = {.arena = run.arena};
    struct error err;
    bool is_understood =
        split_operands(&invocation, &run, &err) == 0 && find_places(&run, &err) == 0;
    if (is_understood && option_value(&invocation, "remove-home"))
        return remove_home(&invocation, &run);
    if (!is_understood || load_policy(&invocation, &run, &diags, &err) < 0 ||
        find_agent_program(&run, option_value(&invocation, "backend"), &err) < 0 ||
        choose_key(&run, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail_with_diagnostics(&invocation, &err, &diags);
    }
    if (run.login_note)
        cli_print_line(stderr, "sealcell: %s", run.login_note);
    string_list words = run_line(&invocation, &run);
    if (option_value(&invocation, "dry-run"))
        return print_line(&invocation, words);
    int count = (int)words.count;
    LIST_PUSH(run.arena, words, NULL);
    return command_dispatch(&run_command, count - 1, (char **)words.items + 1);
}

const struct command agent_command = {
    .name = "agent",
    .summary = "Run a coding agent on the project in the current folder",
    .operands = "NAME [ARG]...",
    .fewest_operands = 1,
    .max_operands = SIZE_MAX,
    .operands_end_options = true,
    .details =
        "NAME is claude, codex, gemini, or one of yours in ~/.config/sealcell/agents. The agent\n"
        "edits the real folder; 'sealcell project diff' shows how, and 'sealcell project undo'\n"
        "puts it back. Its API key stays outside the sandbox, but it can read a login's token.\n"
        "Exits as 'sealcell run' does.",
    .example = "sealcell agent claude -p 'make the tests pass'",
    .options =
        (const struct option_spec[]){
            {"with", "TEXT", "lay these policy lines over the agent's; may be repeated",
             .repeatable = true},
            {"backend", "NAME", "namespace, gvisor or microvm; by default the policy's isolation"},
            {"publish", "[HOST_PORT:]PORT",
             "forward this loopback port, for you alone unless ',shared' follows; may be repeated",
             .repeatable = true},
            RUN_LABEL_OPTION,
            {"dry-run", NULL, "print the 'sealcell run' command that does the same"},
            {"remove-home", NULL,
             "remove the agent's settings, history and login for this project"},
            {0},
        },
    .failure_status = EXIT_REFUSED,
    .run = agent,
};
