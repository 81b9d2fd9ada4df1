/* Reading is lenient, since whatever it gets wrong shows when the snapshot is taken again. */
#include "compiler/policy/snapshot_read.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "compiler/policy/snapshot.h"
#include "compiler/policy/text.h"
#include "compiler/policy/workspace_rules.h"

static const struct source recorded = {"<recorded policy>", ""};
static const struct span place = {&recorded, .line = 1};

const char *text_from_json(struct arena *arena, const json_t *value)
{
    AUTO_BUFFER struct buffer bytes = {0};
    return value && json_bytes_decode(value, &bytes) ? arena_strdup(arena, buffer_text(&bytes))
                                                     : NULL;
}

string_list texts_from_json(struct arena *arena, const json_t *array)
{
    string_list texts = {0};
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *text = text_from_json(arena, json_array_get(array, i));
        LIST_PUSH(arena, texts, text ? text : "");
    }
    return texts;
}

static const char *text_at(struct arena *arena, const json_t *object, const char *key)
{
    return text_from_json(arena, json_object_get(object, key));
}

static unsigned choice_at(const json_t *object, const char *key, const char *const *names,
                          unsigned last)
{
    while (last > 0 && !text_equal(names[last], json_get_string(object, key)))
        last--;
    return last;
}

static uint64_t hex_at(const json_t *object, const char *key)
{
    const char *text = json_get_string(object, key);
    return text ? strtoull(text, NULL, 16) : UINT64_MAX;
}

static const struct condition *read_condition(struct arena *arena, const json_t *value);

/* Halving keeps a long run of operands shallow. */
static const struct condition *join(struct arena *arena, bool is_and, const json_t *operands,
                                    size_t first, size_t count)
{
    if (count <= 1)
        return read_condition(arena, json_array_get(operands, first));
    struct condition *joint = arena_alloc(arena, sizeof *joint);
    *joint = (struct condition){
        is_and ? CONDITION_AND : CONDITION_OR, join(arena, is_and, operands, first, count / 2),
        join(arena, is_and, operands, first + count / 2, count - count / 2), .span = place};
    return joint;
}

static const struct condition *read_condition(struct arena *arena, const json_t *value)
{
    const json_t *all = json_object_get(value, "and");
    const json_t *operands = all ? all : json_object_get(value, "or");
    if (operands)
        return join(arena, all, operands, 0, json_array_size(operands));
    struct condition *comparison = arena_alloc(arena, sizeof *comparison);
    *comparison = (struct condition){
        CONDITION_COMPARE,
        .argument = (unsigned)json_get_integer(value, "arg"),
        .comparison = choice_at(value, "op", comparison_symbols, COMPARE_GE),
        .mask = hex_at(value, "mask"),
        .value = hex_at(value, "value"),
        .span = place,
    };
    return comparison;
}

static void read_syscall(struct arena *arena, const json_t *rule, struct policy *policy)
{
    const json_t *condition = json_object_get(rule, "if");
    LIST_PUSH(arena, policy->syscalls,
              {choice_at(rule, "action", syscall_action_names, SYSCALL_KILL),
               text_at(arena, rule, "name"), condition ? read_condition(arena, condition) : NULL,
               (int)json_get_integer(rule, "errno"), place});
}

static void read_path(struct arena *arena, const json_t *rule, struct policy *policy)
{
    enum path_access access = PATH_READ;
    while (access < PATH_DENY &&
           !text_equal(path_access_name(access), json_get_string(rule, "access")))
        access++;
    LIST_PUSH(arena, policy->paths,
              {access, text_at(arena, rule, "path"),
               json_is_true(json_object_get(rule, "optional")), place});
}

static void read_readonly_path(struct arena *arena, const json_t *rule, struct policy *policy)
{
    LIST_PUSH(arena, policy->readonly_paths,
              {PATH_READONLY, text_at(arena, rule, "path"),
               json_is_true(json_object_get(rule, "optional")), place});
}

static void read_workspace_rule(struct arena *arena, const json_t *rule, struct policy *policy)
{
    LIST_PUSH(arena, policy->workspace,
              {choice_at(rule, "rule", workspace_access_names, WORKSPACE_READONLY),
               text_at(arena, rule, "pattern"), place});
}

static void read_command(struct arena *arena, const json_t *rule, struct policy *policy)
{
    LIST_PUSH(arena, policy->commands,
              {text_equal(json_get_string(rule, "action"), "allow"),
               text_at(arena, rule, "program"), place});
}

static void read_env(struct arena *arena, const json_t *rule, struct policy *policy)
{
    LIST_PUSH(arena, policy->env,
              {text_at(arena, rule, "name"), text_at(arena, rule, "value"), place});
}

static void read_network(struct arena *arena, const json_t *rule, struct policy *policy)
{
    LIST_PUSH(arena, policy->network,
              {text_at(arena, rule, "host"), (uint16_t)json_get_integer(rule, "port"),
               text_at(arena, rule, "at"), place, json_is_true(json_object_get(rule, "deny")),
               text_at(arena, rule, "method"), text_at(arena, rule, "path"),
               text_equal(json_get_string(rule, "scheme"), "http")});
}

static void read_listen(struct arena *arena, const json_t *port, struct policy *policy)
{
    LIST_PUSH(arena, policy->listens, {(uint16_t)json_integer_value(port), place});
}

static void read_credential(struct arena *arena, const json_t *value, struct policy *policy)
{
    const json_t *header = json_object_get(value, "header");
    const json_t *allowed = json_object_get(value, "allow");
    void *source = json_object_iter(json_object_get(value, "from"));
    struct credential credential = {
        text_at(arena, value, "name"),
        {arena_strdup(arena, source ? json_object_iter_key(source) : ""),
         texts_from_json(arena, json_object_iter_value(source))},
        {text_at(arena, header, "name"), text_at(arena, header, "value"),
         text_at(arena, header, "basic_user")},
        .requests = limit_from_json(value, "requests"),
        .size = limit_from_json(value, "size"),
        .revoke = texts_from_json(arena, json_object_get(value, "revoke")),
        .refresh = limit_from_json(value, "refresh_ms"),
        .has_stable_placeholder = text_equal(json_get_string(value, "placeholder"), "stable"),
        .span = place,
    };
    for (size_t i = 0; i < json_array_size(allowed); i++) {
        const json_t *rule = json_array_get(allowed, i);
        LIST_PUSH(arena, credential.allowed,
                  {text_at(arena, rule, "method"), text_at(arena, rule, "host"),
                   (uint16_t)json_get_integer(rule, "port"), text_at(arena, rule, "path"), place});
    }
    LIST_PUSH(arena, policy->credentials, credential);
}

static void read_artifact(struct arena *arena, const json_t *pattern, struct policy *policy)
{
    LIST_PUSH(arena, policy->artifacts, {text_from_json(arena, pattern), place});
}

static void read_release(struct arena *arena, const json_t *pattern, struct policy *policy)
{
    LIST_PUSH(arena, policy->artifact_releases, {text_from_json(arena, pattern), place});
}

static void read_project_allow(struct arena *arena, const json_t *pattern, struct policy *policy)
{
    LIST_PUSH(arena, policy->project_allows, {text_from_json(arena, pattern), place});
}

static void read_ceiling(struct arena *arena, const json_t *digest, struct policy *policy)
{
    LIST_PUSH(arena, policy->within, {NULL, place, text_from_json(arena, digest)});
}

static void read_flag(struct arena *arena, const json_t *name, struct policy *policy)
{
    (void)arena;
    const struct {
        const char *name;
        struct policy_flag *flag;
    } flags[] = {
        {"accept_emulation", &policy->accept_emulation},
        {"accept_weaker_isolation", &policy->accept_weaker_isolation},
        {"accept_weaker_limits", &policy->accept_weaker_limits},
        {"audit_command_digest", &policy->digest_command},
        {"noexec_tmp", &policy->noexec_tmp},
        {"noexec_workspace", &policy->noexec_workspace},
        {"output_kill", &policy->output_kills},
        {"project_forbid", &policy->forbids_project},
        {"terminal_clipboard", &policy->allows_clipboard},
        {"user_root", &policy->appears_as_root},
        {"writable_image", &policy->writable_image},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (text_equal(flags[i].name, json_string_value(name)))
            *flags[i].flag = (struct policy_flag){true, place};
}

static const struct {
    const char *key;
    void (*read)(struct arena *arena, const json_t *item, struct policy *policy);
} lists[] = {
    {"artifacts", read_artifact},     {"commands", read_command},
    {"credentials", read_credential}, {"env", read_env},
    {"filesystem", read_path},        {"flags", read_flag},
    {"network", read_network},        {"syscalls", read_syscall},
    {"within", read_ceiling},         {"artifact_releases", read_release},
    {"readonly", read_readonly_path}, {"workspace", read_workspace_rule},
    {"listen", read_listen},          {"project_allows", read_project_allow},
};

struct policy *snapshot_restore(struct arena *arena, const char *name, const char *snapshot)
{
    AUTO_JSON *whole = json_loads(snapshot, 0, NULL);
    struct policy *policy = arena_alloc(arena, sizeof *policy);
    policy->name = name;
    policy->threat = choice_at(whole, "threat", threat_names, THREAT_CRITICAL);
    policy->isolation = choice_at(whole, "isolation", isolation_names, ISOLATION_MICROVM);
    policy->image = text_at(arena, whole, "image");
    policy->artifact_size = limit_from_json(whole, "artifact_bytes");
    limits_from_json(json_object_get(whole, "limits"), policy->limits);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const json_t *items = json_object_get(whole, lists[i].key);
        for (size_t at = 0; at < json_array_size(items); at++)
            lists[i].read(arena, json_array_get(items, at), policy);
    }
    policy_take_snapshot(arena, policy);
    return text_equal(policy->snapshot, snapshot) ? policy : NULL;
}
