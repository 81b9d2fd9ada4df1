/* The rules of filesystem, commands, env, limits, artifacts, audit, terminal and project. */
#include <ctype.h>
#include <limits.h>
#include <string.h>

#include "base/fs/path.h"
#include "compiler/policy/workspace_rules.h"
#include "compiler/resolve/resolver.h"

static int read_restriction(struct reader *reader);

const char *read_host_path(struct reader *reader, const struct atom *string)
{
    const char *text = string->text;
    bool in_home = text_equal(text, "~") || text_starts_with(text, "~/");
    const char *rest = text + in_home;
    const char *clean = path_clean_relative(reader->arena, rest + strspn(rest, "/"));
    if (!in_home && *text != '/') {
        diagnostics_error(reader->diags, string->span, "'%s' is not an absolute path", text);
        bool has_workspace_form = reader->verb.read == read_restriction;
        diagnostics_help(reader->diags,
                         "start it with \"/\", or with \"~/\" for the caller's home%s",
                         has_workspace_form
                             ? arena_printf(reader->arena,
                                            "; for a task's own files, write: %s workspace \"%s\"",
                                            reader->verb.name, text)
                             : "");
    } else if (!clean) {
        diagnostics_error(reader->diags, string->span, "a path cannot hold '..'");
        diagnostics_help(reader->diags, "a link can change where it leads; write the path in full");
    } else if (strchr(text, '*')) {
        diagnostics_error(reader->diags, string->span, "a path takes no wildcard");
        diagnostics_help(reader->diags, "a rule on a folder covers all that lies beneath it");
    } else if (strlen(text) >= PATH_MAX) {
        diagnostics_error(reader->diags, string->span, "this path is longer than %d bytes",
                          PATH_MAX - 1);
    } else {
        return path_join(reader->arena, in_home ? "~" : "/", clean);
    }
    return NULL;
}

static int put_path(struct reader *reader, const struct atom *string, const void *optional)
{
    struct path_rule rule = {(enum path_access)reader->verb.variant, read_host_path(reader, string),
                             *(const bool *)optional, string->span};
    if (!rule.path)
        return -1;
    const char *detail = rule.optional && !reader->removing ? "optional" : NULL;
    return entry_put(reader, (struct entry){ENTRY_PATH,
                                            verb_and_string(reader, rule.path),
                                            {detail},
                                            .span = rule.span,
                                            .path = rule});
}

static int read_paths(struct reader *reader)
{
    const struct atom *paths = take_list(reader, ATOM_STRING, "a path");
    bool optional = take_keyword(reader, "optional");
    return for_each_item(reader, paths, put_path, &optional);
}

static const char *read_pattern(struct reader *reader, const struct atom *string)
{
    const char *pattern = path_clean_relative(reader->arena, string->text);
    if (pattern && *pattern)
        return pattern;
    diagnostics_error(reader->diags, string->span, "'%s' names nothing inside the workspace",
                      string->text);
    diagnostics_help(reader->diags, "write a relative pattern without '..'");
    return NULL;
}

static int put_workspace_rule(struct reader *reader, const struct atom *string, const void *access)
{
    struct workspace_rule rule = {*(const enum workspace_access *)access,
                                  read_pattern(reader, string), string->span};
    if (!rule.pattern)
        return -1;
    if (strlen(rule.pattern) >= PATH_MAX)
        return diagnostics_error(reader->diags, string->span,
                                 "this pattern is longer than %d bytes", PATH_MAX - 1);
    /* A folder's members can be kept from changing only along with the folder. */
    while (rule.access == WORKSPACE_READONLY && strchr(rule.pattern, '/') &&
           text_equal(path_basename(rule.pattern), "**"))
        rule.pattern =
            arena_strndup(reader->arena, rule.pattern, strlen(rule.pattern) - strlen("/**"));
    if (text_starts_with(string->text, "~/")) {
        diagnostics_error(reader->diags, string->span, "'%s' is not in the workspace",
                          string->text);
        return diagnostics_help(reader->diags, "for a path of the host's, leave out 'workspace'");
    }
    return entry_put(reader,
                     (struct entry){ENTRY_WORKSPACE, workspace_rule_text(reader->arena, &rule),
                                    .span = rule.span, .workspace = rule});
}

static int read_workspace_rules(struct reader *reader, enum workspace_access access)
{
    if (!take_keyword(reader, "workspace"))
        return expected(reader, "'workspace'");
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a pattern"), put_workspace_rule,
                         &access);
}

/* `deny` and `readonly` take the host's paths, or patterns in the workspace. */
static int read_restriction(struct reader *reader)
{
    bool denies = reader->verb.variant == PATH_DENY;
    if (denies && take_keyword(reader, "untracked")) {
        reader->verb.example = "deny untracked workspace \"**/.env\"";
        return read_workspace_rules(reader, WORKSPACE_DENY_UNTRACKED);
    }
    if (!atom_is(reader->next, "workspace"))
        return read_paths(reader);
    reader->verb.example = denies ? "deny workspace \"**/*.pem\"" : "readonly workspace \".git\"";
    return read_workspace_rules(reader, denies ? WORKSPACE_DENY : WORKSPACE_READONLY);
}

static int read_allow_workspace(struct reader *reader)
{
    return read_workspace_rules(reader, WORKSPACE_ALLOW);
}

static int put_noexec(struct reader *reader, const struct atom *word, const void *unused)
{
    static const char *const places[] = {"workspace", "tmp", NULL};
    static const size_t offsets[] = {offsetof(struct policy, noexec_workspace),
                                     offsetof(struct policy, noexec_tmp)};
    (void)unused;
    int place = match_choice(reader, word, "one of the task's places", places);
    if (place < 0)
        return -1;
    return entry_put_flag(reader, arena_printf(reader->arena, "noexec %s", places[place]),
                          offsets[place], word->span);
}

static int read_noexec(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_WORD, "workspace or tmp"), put_noexec,
                         NULL);
}

static const struct verb filesystem_verbs[] = {
    {"read", read_paths, "read \"/srv/data\", \"~/notes\" optional", VERB_REMOVABLE, PATH_READ},
    {"exec", read_paths, "exec \"/opt/tools\", \"~/bin\" optional", VERB_REMOVABLE, PATH_EXEC},
    {"write", read_paths, "write \"/srv/out\", \"~/cache\" optional", VERB_REMOVABLE, PATH_WRITE},
    {"deny", read_restriction, "deny \"/srv/keys\", \"~/.ssh\" optional", VERB_REMOVABLE,
     PATH_DENY},
    {"readonly", read_restriction, "readonly \"~/data/raw\"", VERB_REMOVABLE, PATH_READONLY},
    {"allow", read_allow_workspace, "allow workspace \".env\"", VERB_REMOVABLE},
    {"noexec", read_noexec, "noexec workspace, tmp", VERB_REMOVABLE},
    {0},
};
const struct block_kind filesystem_block = {"filesystem rule", filesystem_verbs};

static int put_command(struct reader *reader, const struct atom *string, const void *unused)
{
    (void)unused;
    const char *text = string->text;
    if (*text != '/' && (!*text || text[strcspn(text, "/* \t")])) {
        diagnostics_error(reader->diags, string->span, "'%s' does not name a program", text);
        return diagnostics_help(reader->diags, "write a name such as \"make\" or an absolute path, "
                                               "with no arguments or wildcards");
    }
    struct command_rule rule = {reader->verb.variant,
                                *text == '/' ? read_host_path(reader, string) : text, string->span};
    if (!rule.program)
        return -1;
    return entry_put(reader, (struct entry){ENTRY_COMMAND, verb_and_string(reader, rule.program),
                                            .span = rule.span, .command = rule});
}

static int read_commands(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a program"), put_command, NULL);
}

static const struct verb command_verbs[] = {
    {"allow", read_commands, "allow \"make\", \"/usr/bin/git\"", VERB_REMOVABLE, true},
    {"deny", read_commands, "deny \"sh\", \"bash\"", VERB_REMOVABLE, false},
    {0},
};
const struct block_kind commands_block = {"command rule", command_verbs};

int check_env_name(struct reader *reader, const struct atom *string)
{
    const char *name = string->text;
    bool valid = *name && !isdigit((unsigned char)*name);
    for (const char *at = name; *at; at++)
        valid = valid && (isalnum((unsigned char)*at) || *at == '_');
    if (!valid) {
        diagnostics_error(reader->diags, string->span, "'%s' is not a variable's name", name);
        return diagnostics_help(reader->diags, "use letters, digits and '_', as in: %s",
                                reader->verb.example);
    }
    if (text_starts_with(name, "SEALCELL_"))
        return diagnostics_error(reader->diags, string->span,
                                 "names that start with SEALCELL_ are reserved");
    return 0;
}

static int put_env(struct reader *reader, const struct atom *name, const void *value)
{
    if (check_env_name(reader, name) < 0)
        return -1;
    return entry_put(reader, (struct entry){ENTRY_ENV,
                                            name->text,
                                            {reader->verb.name, value},
                                            .span = name->span,
                                            .env = {name->text, value, name->span}});
}

static int read_set(struct reader *reader)
{
    const struct atom *name = take_one(reader, ATOM_STRING, "a variable's name");
    if (!name)
        return -1;
    if (!reader->next && (reader->removing || strchr(name->text, '=')))
        return put_env(reader, name, NULL);
    const struct atom *value = take_one(reader, ATOM_STRING, "a value");
    return value ? put_env(reader, name, value->text) : -1;
}

static int read_pass(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a variable's name"), put_env,
                         NULL);
}

static const struct verb env_verbs[] = {
    {"set", read_set, "set \"LANG\" \"C.UTF-8\"", VERB_REMOVABLE},
    {"pass", read_pass, "pass \"CI\", \"TERM\"", VERB_REMOVABLE},
    {0},
};
const struct block_kind env_block = {"env rule", env_verbs};

static int read_limit(struct reader *reader)
{
    struct span span = reader->statement->span;
    struct limit_setting setting = {.id = (enum limit_id)reader->verb.variant};
    const struct limit_kind *kind = &limit_kinds[setting.id];
    reader->verb.example = arena_printf(reader->arena, "%s %s", kind->name, kind->example);
    if (setting.id == LIMIT_GRACE || !take_keyword(reader, "unlimited")) {
        if (take_quantity(reader, kind, &setting.limit) < 0)
            return -1;
        if (setting.id == LIMIT_OUTPUT && take_keyword(reader, "kill"))
            setting.kills = (struct policy_flag){true, span};
    }
    return entry_put(reader,
                     (struct entry){ENTRY_LIMIT, kind->name, .span = span, .setting = setting});
}

static struct verb limit_verb(size_t id)
{
    if (id >= LIMIT_COUNT)
        return (struct verb){0};
    return (struct verb){limit_kinds[id].name, read_limit, "limits { wall 30s }",
                         .variant = (int)id};
}
const struct block_kind limits_block = {"limit", .verb_at = limit_verb};

static int put_artifact(struct reader *reader, const struct atom *string, const void *context)
{
    const enum entry_kind *kind = context;
    const char *pattern = read_pattern(reader, string);
    if (!pattern)
        return -1;
    return entry_put(reader, (struct entry){*kind, verb_and_string(reader, pattern),
                                            .span = string->span, .text = pattern});
}

static int read_artifacts(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a pattern"), put_artifact,
                         &(enum entry_kind){ENTRY_ARTIFACT});
}

static int read_artifact_releases(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a pattern"), put_artifact,
                         &(enum entry_kind){ENTRY_ARTIFACT_RELEASE});
}

static int read_artifact_size(struct reader *reader)
{
    struct limit_kind kind = limit_kinds[LIMIT_OUTPUT];
    kind.name = "size";
    struct entry entry = {ENTRY_ARTIFACT_SIZE, kind.name, .span = reader->statement->span};
    return take_quantity(reader, &kind, &entry.quantity) < 0 ? -1 : entry_put(reader, entry);
}

static const struct verb artifact_verbs[] = {
    {"allow", read_artifacts, "allow \"report.json\", \"dist/**\"", VERB_REMOVABLE},
    {"release", read_artifact_releases, "release \"tests/*.key\"", VERB_REMOVABLE},
    {"size", read_artifact_size, "size 50MiB"},
    {0},
};
const struct block_kind artifacts_block = {"artifacts rule", artifact_verbs};

static int read_command_digest(struct reader *reader)
{
    static const char *const forms[] = {"digest", NULL};
    if (take_choice(reader, "'digest'", forms) < 0)
        return -1;
    return entry_put_flag(reader, "command digest", offsetof(struct policy, digest_command),
                          reader->statement->span);
}

static const struct verb audit_verbs[] = {
    {"command", read_command_digest, "command digest", VERB_REMOVABLE},
    {0},
};
const struct block_kind audit_block = {"audit rule", audit_verbs};

static int read_clipboard(struct reader *reader)
{
    static const char *const uses[] = {"clipboard", NULL};
    if (take_choice(reader, "'clipboard'", uses) < 0)
        return -1;
    return entry_put_flag(reader, "allow clipboard", offsetof(struct policy, allows_clipboard),
                          reader->statement->span);
}

static const struct verb terminal_verbs[] = {
    {"allow", read_clipboard, "allow clipboard", VERB_REMOVABLE},
    {0},
};
const struct block_kind terminal_block = {"terminal rule", terminal_verbs};

static int put_project_allow(struct reader *reader, const struct atom *string, const void *kind)
{
    if (strlen(string->text) >= PATH_MAX)
        return diagnostics_error(reader->diags, string->span,
                                 "this pattern is longer than %d bytes", PATH_MAX - 1);
    if (!text_starts_with(string->text, "~/"))
        return put_artifact(reader, string, kind);
    diagnostics_error(reader->diags, string->span, "'%s' is not in the project", string->text);
    return diagnostics_help(reader->diags, "write the path from the project's own folder");
}

static int read_project_allows(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a pattern"), put_project_allow,
                         &(enum entry_kind){ENTRY_PROJECT_ALLOW});
}

static int read_project_forbid(struct reader *reader)
{
    return entry_put_flag(reader, "forbid", offsetof(struct policy, forbids_project),
                          reader->statement->span);
}

static const struct verb project_verbs[] = {
    {"allow", read_project_allows, "allow \".vscode\", \".git/hooks\"", VERB_REMOVABLE},
    {"forbid", read_project_forbid, "forbid", VERB_REMOVABLE},
    {0},
};
const struct block_kind project_block = {"project rule", project_verbs};
