#include "compiler/plan/environment.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "compiler/network/gateway.h"
#include "compiler/plan/etc.h"
#include "compiler/plan/guest.h"
#include "compiler/plan/project.h"
#include "compiler/policy/agent.h"
#include "compiler/policy/path_search.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"

static string_list absolute_entries(struct arena *arena, const char *search_path)
{
    string_list entries = {0};
    char *rest = arena_strdup(arena, search_path ? search_path : "");
    for (const char *entry; (entry = strsep(&rest, ":"));)
        if (*entry == '/')
            LIST_PUSH(arena, entries, entry);
    return entries;
}

static const char *system_search_path(const struct plan *plan)
{
    const char *search_path = SYSTEM_PATH;
    if (plan->target.image)
        LIST_EACH (rule, plan->target.image->env)
            search_path = text_equal(rule->name, "PATH") ? rule->value : search_path;
    return search_path;
}

static bool is_granted_to_run(const struct plan *plan, const char *path)
{
    char resolved[PATH_MAX];
    const struct grant *grant =
        realpath(path, resolved) ? plan_grant_covering(plan, resolved) : NULL;
    return grant && grant->rule && (grant->rights & RIGHT_EXEC);
}

/* Where the task finds a folder of the caller's to run programs from; NULL if it cannot. */
static const char *folder_for_task(const struct plan *plan, const char *workspace, const char *path)
{
    const char *place = plan_place_in_input(plan, path);
    if (path && *path == '/' && is_granted_to_run(plan, path))
        return path;
    /* A system folder stays the system's, even if the input holds it. */
    if (!place || strstr(":" SYSTEM_PATH ":", arena_printf(plan->arena, ":%s:", path)))
        return NULL;
    return arena_printf(plan->arena, "%s%s", workspace, place);
}

static const char *search_path_in(const struct plan *plan, const char *workspace)
{
    bool grants_programs = plan->input_origin || plan->project;
    LIST_EACH (rule, plan->policy->paths)
        grants_programs |= rule->access == PATH_EXEC;
    LIST_EACH (rule, plan->policy->env) {
        const char *chosen = rule->value ? rule->value : getenv(rule->name);
        if (text_equal(rule->name, "PATH") && chosen)
            return chosen;
    }
    if (!grants_programs)
        return system_search_path(plan);

    AUTO_BUFFER struct buffer search_path = {0};
    string_list entries = absolute_entries(plan->arena, getenv("PATH"));
    LIST_EACH (entry, entries) {
        const char *folder = folder_for_task(plan, workspace, *entry);
        if (folder)
            buffer_printf(&search_path, "%s:", folder);
    }
    return arena_printf(plan->arena, "%s%s", buffer_text(&search_path), system_search_path(plan));
}

const char *plan_search_path(const struct plan *plan)
{
    return search_path_in(plan, plan->input_origin);
}

/* The file at an absolute path, without links: the image's, unless the host's is granted there. */
static const char *real_file(struct arena *arena, const struct plan *plan, const char *path,
                             struct stat *status)
{
    char resolved[PATH_MAX];
    bool is_on_host = realpath(path, resolved) && stat(resolved, status) == 0;
    if (plan && plan->target.image && !(is_on_host && plan_grant_covering(plan, resolved)))
        return image_resolve(arena, plan->target.image, path, status);
    return is_on_host ? arena_strdup(arena, resolved) : NULL;
}

/* Without a plan, it looks on the host. */
static const char *find_for_task(struct arena *arena, const struct plan *plan,
                                 const char *search_path, const char *name)
{
    if (strchr(name, '/'))
        return name;
    string_list entries = absolute_entries(arena, search_path);
    LIST_EACH (entry, entries) {
        const char *path = path_join(arena, *entry, name);
        struct stat status;
        if (real_file(arena, plan, path, &status) && S_ISREG(status.st_mode) &&
            (status.st_mode & 0111))
            return path;
    }
    return NULL;
}

const char *find_program(struct arena *arena, const char *search_path, const char *name)
{
    return find_for_task(arena, NULL, search_path, name);
}

static void set_each(json_t *variables, const char *const *names, const char *value)
{
    for (; value && *names; names++)
        json_object_set_new(variables, *names, json_string_nocheck(value));
}

#define SET(variables, value, ...)                                                                 \
    set_each(variables, (const char *const[]){__VA_ARGS__, NULL}, value)

static void set_network_variables(const struct plan *plan, json_t *variables)
{
    SET(variables, arena_printf(plan->arena, "http://%s:%d", GATEWAY_TEXT, GATEWAY_PROXY_PORT),
        "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy");
    SET(variables,
        "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8," TASK_HOST_NAME "," TASK_FULL_HOST_NAME,
        "NO_PROXY", "no_proxy");
    SET(variables, plan->network.bundle_path, "SSL_CERT_FILE", "CURL_CA_BUNDLE",
        "REQUESTS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE",
        "CARGO_HTTP_CAINFO", "DENO_CERT", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH");
}

/* Gradle has a setting of its own for a cache that it cannot write. */
static void set_gradle_cache(const struct plan *plan, json_t *variables)
{
    LIST_EACH (rule, plan->policy->paths) {
        const char *path = text_equal(rule->path, "~/.gradle/caches/modules-2")
                               ? expand_home(plan->arena, rule->path)
                               : NULL;
        char resolved[PATH_MAX];
        unsigned rights = path && realpath(path, resolved) ? plan_rights_on(plan, resolved) : 0;
        if (rights && !(rights & RIGHT_WRITE))
            SET(variables, path_parent(plan->arena, path), "GRADLE_RO_DEP_CACHE");
    }
}

/* Each step overrides those before it. The caller's own proxy settings would be of no use. */
char **plan_environment(const struct plan *plan, const char *workspace, const char *tmp,
                        const env_rule_list *overrides)
{
    AUTO_JSON *variables = json_object();
    if (plan->target.image)
        LIST_EACH (rule, plan->target.image->env)
            SET(variables, rule->value, rule->name);
    SET(variables, search_path_in(plan, workspace), "PATH");
    SET(variables, folder_for_task(plan, workspace, getenv("VIRTUAL_ENV")), "VIRTUAL_ENV");
    SET(variables, plan_home_path(plan, tmp), "HOME");
    SET(variables, tmp, "TMPDIR");
    SET(variables, workspace, "SEALCELL_WORKSPACE");
    SET(variables, plan->input.path && plan->target.rootfs ? ROOTFS_INPUT : plan->input.path,
        "SEALCELL_INPUT");
    SET(variables, plan_user_name(plan), "USER", "LOGNAME");
    set_gradle_cache(plan, variables);
    env_rule_list for_etc = plan_etc_variables(plan);
    LIST_EACH (rule, for_etc)
        SET(variables, rule->value, rule->name);
    if (plan->project)
        SET(variables, ROOTFS_COPIES "/" PROJECT_GIT_SETTINGS, "GIT_CONFIG_SYSTEM");
    /* The leak check needs ptrace, and without it fails a correct program as that exits. */
    if (plan->target.guest && plan->target.guest->traces_syscalls)
        SET(variables, "detect_leaks=0", "LSAN_OPTIONS");
    LIST_EACH (rule, plan->policy->env)
        SET(variables, rule->value ? NULL : getenv(rule->name), rule->name);
    LIST_EACH (credential, plan->policy->credentials)
        if (text_equal(credential->source.kind, "env"))
            json_object_del(variables, credential->source.words.items[0]);
    if (plan->network.is_on)
        set_network_variables(plan, variables);
    LIST_EACH (rule, plan->policy->env)
        SET(variables, rule->value, rule->name);
    LIST_EACH (rule, *overrides)
        SET(variables, rule->value, rule->name);

    char **environment =
        arena_alloc(plan->arena, (json_object_size(variables) + 1) * sizeof(char *));
    char **next = environment;
    const char *name;
    const json_t *value;
    json_object_foreach (variables, name, value)
        *next++ = arena_printf(plan->arena, "%s=%s", name, json_string_value(value));
    return environment;
}

static const struct credential *credential_in(const struct policy *policy, const char *name)
{
    LIST_EACH (credential, policy->credentials) {
        if (text_equal(credential->source.kind, "env") &&
            text_equal(credential->source.words.items[0], name))
            return credential;
        if (!policy->agent)
            continue;
        LIST_EACH (key, policy->agent->keys)
            LIST_EACH (variable, key->variables)
                if (text_equal(key->credential, credential->name) && text_equal(*variable, name))
                    return credential;
    }
    return NULL;
}

/*
 * Each program has variables of its own that make it run other code, such as LD_PRELOAD, BASH_ENV
 * and GIT_SSH_COMMAND, so no list of them could be complete. Where only some programs are allowed,
 * the policy must therefore name the variable. Where none is, `env` could set it anyway.
 */
static int check_against_commands(const struct policy *policy, const char *name, bool is_passed,
                                  struct diagnostics *diags)
{
    LIST_EACH (rule, policy->commands) {
        if (text_equal(name, "PATH"))
            return diagnostics_error(diags, rule->span,
                                     "a request cannot set PATH, since the policy's rules for "
                                     "commands depend on it");
        if (!rule->allow || is_passed)
            continue;
        diagnostics_error(diags, rule->span,
                          "the policy allows only some commands, so a request cannot set %s", name);
        return diagnostics_help(diags, "to allow it, add: env { pass \"%s\" }", name);
    }
    return 0;
}

static int check_variable(const struct policy *policy, const struct env_rule *variable,
                          struct diagnostics *diags)
{
    const char *name = variable->name;
    const struct credential *credential = credential_in(policy, name);
    if (credential)
        return diagnostics_error(diags, credential->span,
                                 "a request cannot set %s, which belongs to the credential '%s'",
                                 name, credential->name);
    bool is_passed = false;
    LIST_EACH (rule, policy->env) {
        if (!text_equal(rule->name, name))
            continue;
        is_passed = !rule->value;
        if (text_equal(rule->value, variable->value))
            return 0;
    }
    return check_against_commands(policy, name, is_passed, diags);
}

int plan_check_variables(const struct plan *plan, const env_rule_list *variables,
                         struct diagnostics *diags)
{
    LIST_EACH (variable, *variables)
        if (check_variable(plan->policy, variable, diags) < 0)
            return -1;
    return 0;
}

/* An allow matches strictly: the rule and the request must resolve to the same path. */
static bool is_allowed_by(const struct plan *plan, const char *search_path, const char *rule,
                          const char *program)
{
    return text_equal(rule, program) ||
           text_equal(find_for_task(plan->arena, plan, search_path, rule),
                      find_for_task(plan->arena, plan, search_path, program));
}

/* A deny matches loosely: the same name in any folder, or the same file through any link. */
static bool is_denied_by(const struct plan *plan, const char *search_path, const char *rule,
                         const char *program)
{
    const char *denied = find_for_task(plan->arena, plan, search_path, rule);
    const char *requested = find_for_task(plan->arena, plan, search_path, program);
    struct stat status;
    return text_equal(rule, program) || text_equal(rule, path_basename(program)) ||
           (denied && requested && *requested == '/' &&
            text_equal(real_file(plan->arena, plan, denied, &status),
                       real_file(plan->arena, plan, requested, &status)));
}

int plan_check_command(const struct plan *plan, const char *program, struct diagnostics *diags)
{
    if (plan->policy->commands.count == 0)
        return 0;
    const char *search_path = plan_search_path(plan);
    const struct command_rule *first_allow = NULL;
    bool allowed = false;
    LIST_EACH (rule, plan->policy->commands) {
        if (rule->allow) {
            first_allow = first_allow ? first_allow : rule;
            allowed |= is_allowed_by(plan, search_path, rule->program, program);
        } else if (is_denied_by(plan, search_path, rule->program, program)) {
            return diagnostics_error(diags, rule->span, "the policy denies the command '%s'",
                                     program);
        }
    }
    if (allowed || !first_allow)
        return 0;
    AUTO_BUFFER struct buffer literal = {0};
    policy_append_string(&literal, program);
    diagnostics_error(diags, first_allow->span, "the policy does not allow the command '%s'",
                      program);
    return diagnostics_help(diags, "to allow it, add: commands { allow %s }", literal.data);
}
