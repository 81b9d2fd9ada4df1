#include "runtime/service/config_reader.h"

#include <ctype.h>
#include <string.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/compare/compare.h"
#include "compiler/compile.h"
#include "compiler/network/destination.h"
#include "compiler/plan/guest.h"
#include "policy-lang/profiles.h"
#include "runtime/image/store.h"
#include "runtime/request/caller.h"
#include "runtime/service/protocol.h"
#include "runtime/service/settings.h"
#include "runtime/state/journal.h"
#include "runtime/state/state_dir.h"
#include "runtime/task/compile.h"

enum {
    MAX_TOKENS = 8,
    MAX_TENANT_IMAGES = 256
};

static int check_name(const char *name, struct error *err)
{
    if (request_check_task_id(name, err) == 0 && strlen(name) <= MAX_TENANT_LENGTH)
        return 0;
    return error_set(err,
                     "a name is 1 to %d letters, digits, '.', '_' or '-', and starts with a letter "
                     "or digit",
                     MAX_TENANT_LENGTH);
}

static int add_token(const struct config_reader *reader, const json_t *given, json_t *tokens)
{
    char hash[SHA256_HEX_SIZE] = "";
    const char *text = json_is_string(given) ? json_string_value(given) : "";
    if (strlen(text) != sizeof hash - 1 || text[strspn(text, "0123456789abcdefABCDEF")])
        return error_set(reader->err, "must be a token's SHA-256, as 64 hex digits; "
                                      "'sealcell token' makes a token and its hash");
    for (size_t i = 0; text[i]; i++)
        hash[i] = (char)tolower((unsigned char)text[i]);
    bool is_new = !json_object_get(reader->seen_tokens, hash);
    json_object_set_new(reader->seen_tokens, hash, json_boolean(is_new));
    if (!is_new)
        return error_set(reader->err, "the same token is given twice");
    return json_array_append_new(tokens, json_string(hash));
}

/* Several let a token be replaced without a gap. A bad one does not hide the rest. */
int config_read_tokens(const struct config_reader *reader, const json_t *given, const char *key,
                       json_t *out)
{
    const json_t *value = json_object_get(given, key);
    json_t *tokens = json_array();
    json_object_set_new(out, key, tokens);
    int result = value && !json_is_array(value) ? add_token(reader, value, tokens) : 0;
    for (size_t i = 0; i < json_array_size(value) && i < MAX_TOKENS; i++)
        result |= add_token(reader, json_array_get(value, i), tokens);
    if (json_array_size(value) > MAX_TOKENS)
        result = error_set(reader->err, "there are more than the cap of %d", MAX_TOKENS);
    return result < 0 ? error_context(reader->err, "%s", key) : 0;
}

/* A token that is given twice could stand for either holder, so it stands for neither. */
void config_drop_repeated_tokens(const struct config_reader *reader, json_t *tokens)
{
    for (size_t i = json_array_size(tokens); i-- > 0;)
        if (json_is_false(
                json_object_get(reader->seen_tokens, json_string_value(json_array_get(tokens, i)))))
            json_array_remove(tokens, i);
}

void config_add_own_files(const struct config_reader *reader, string_list paths)
{
    struct arena *arena = reader->arena;
    LIST_EACH (path, paths) {
        const char *whole = path_from_here(arena, arena_strdup(arena, *path));
        bool is_new = !text_starts_with(whole, "/dev/fd/") && !text_equal(whole, "/dev/stdin");
        LIST_EACH (known, *reader->own_files)
            is_new &= !text_equal(*known, whole);
        if (is_new)
            LIST_PUSH(arena, *reader->own_files, whole);
    }
}

static const struct policy *load_policy(const struct config_reader *reader, const json_t *given)
{
    struct arena *arena = reader->arena;
    struct diagnostics diags = {.arena = arena};
    if (!json_is_string(given)) {
        error_set(reader->err, "must be a built-in profile's name, or a policy file");
        return NULL;
    }
    const char *name = arena_strdup(arena, json_string_value(given));
    if (reader->dir && *name != '/' && !profile_named(name))
        name = path_join(arena, reader->dir, name);
    const struct policy *policy = policy_load(arena, name, reader->with, &diags);
    if (policy)
        config_add_own_files(reader, policy->files);
    else
        error_from_diagnostics(reader->err, ERROR_INVALID_POLICY, &diags);
    return policy;
}

/* As if it said `within`, so that links are looked at again for each task. */
static int put_under(const struct config_reader *reader, struct policy *policy,
                     const struct policy *ceiling)
{
    struct arena *arena = reader->arena;
    struct diagnostics diags = {.arena = arena};
    if (policy_check_ceiling(policy, ceiling, (struct span){0}, &diags) < 0) {
        error_from_diagnostics(reader->err, ERROR_WIDENS_POLICY, &diags);
        return -1;
    }
    LIST_PUSH(arena, policy->within, {ceiling, .sha256 = ceiling->sha256, .is_tenants = true});
    return 0;
}

static int check_is_enforceable(const struct tenant_policy *entry, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    struct compiled compiled;
    int result = compile_for_host(&arena, entry->policy, entry->policy->limits, entry->backend,
                                  NULL, &compiled, &diags, err);
    compiled_leave(&compiled);
    return result;
}

static int add_policy(const struct config_reader *reader, struct tenant_policy entry,
                      const json_t *given, const struct policy *ceiling, string_list images,
                      json_t *described)
{
    const struct policy *policy = load_policy(reader, given);
    if (!policy)
        return -1;
    entry.policy = arena_alloc(reader->arena, sizeof *policy);
    *entry.policy = *policy;
    entry.policy->other_images = images;
    entry.policy->monitor = entry.monitor;
    if (ceiling && put_under(reader, entry.policy, ceiling) < 0)
        return -1;
    entry.backend = entry.backend ? entry.backend : isolation_name(policy->isolation);
    entry.memory = reader->config->memory;
    LIST_PUSH(reader->arena, reader->config->policies, entry);
    return json_array_append_new(
        described, json_pack("{s:s, s:s, s:s, s:o, s:b, s:b, s:s*}", "name", entry.name, "sha256",
                             policy->sha256, "backend", entry.backend, "limits",
                             limits_to_json(policy->limits), "has_network",
                             network_allows_any(&policy->network), "has_credentials",
                             policy->credentials.count > 0, "image", policy->image));
}

static int check_is_stored(const char *reference, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const char *state_dir;
    struct image *image = state_dir_prepare(&arena, &state_dir, err) < 0
                              ? NULL
                              : image_open(&arena, state_dir, reference, err);
    if (image)
        fd_close(&image->dir);
    return image ? 0 : -1;
}

static int read_images(const struct config_reader *reader, json_t *given, string_list *images,
                       json_t *out)
{
    if (!given)
        return 0;
    if (!json_is_array(given) || json_array_size(given) > MAX_TENANT_IMAGES)
        return error_set(reader->err, "must be an array of at most %d names", MAX_TENANT_IMAGES);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *reference = json_string_value(json_array_get(given, i));
        if (!reference || !image_reference_is_valid(reference))
            return error_set(reader->err,
                             "item %zu: write NAME or NAME:TAG, and perhaps @sha256:DIGEST", i);
        if (check_is_stored(reference, reader->err) < 0)
            return -1;
        LIST_PUSH(reader->arena, *images, arena_strdup(reader->arena, reference));
    }
    return json_object_set(out, "images", given);
}

static int read_policies(const struct config_reader *reader, struct tenant_policy entry,
                         const json_t *tenant, json_t *out)
{
    struct error *err = reader->err;
    const json_t *bound = json_object_get(tenant, "ceiling");
    const struct policy *ceiling = bound ? load_policy(reader, bound) : NULL;
    if (bound && !ceiling)
        return error_context(err, "ceiling");
    json_object_set_new(out, "ceiling", json_text(ceiling ? ceiling->sha256 : NULL));
    string_list images = {0};
    if (read_images(reader, json_object_get(tenant, "images"), &images, out) < 0)
        return error_context(err, "images");
    AUTO_JSON *fallback = json_pack("{s:s}", DEFAULT_POLICY_NAME, DEFAULT_PROFILE);
    json_t *given = json_object_get(tenant, "policies");
    given = given ? given : fallback;
    if (json_object_size(given) == 0 || json_object_size(given) > MAX_TENANT_POLICIES)
        return error_set(err, "policies: must be an object with 1 to %d members, such as %s",
                         MAX_TENANT_POLICIES, "{\"default\": \"medium\"}");
    if (json_object_size(given) > 1 && !json_object_get(given, DEFAULT_POLICY_NAME))
        return error_set(err, "policies: one of several must be named '" DEFAULT_POLICY_NAME "'");
    json_t *described = json_array();
    json_object_set_new(out, "policies", described);
    const char *name;
    const json_t *value;
    json_object_foreach (given, name, value) {
        entry.name = arena_strdup(reader->arena, name);
        if (check_name(name, err) < 0 ||
            add_policy(reader, entry, value, ceiling, images, described) < 0)
            return reader->dir ? error_context(err, "policies: %.100s", name) : -1;
    }
    return 0;
}

static int read_group(enum settings_group group, const json_t *tenant, const char *key, json_t *out,
                      struct error *err)
{
    json_t *read = settings_read(group, json_object_get(tenant, key), NULL, err);
    return read ? json_object_set_new(out, key, read) : error_context(err, "%s", key);
}

/* A monitor that no policy uses would suggest a boundary which the tenant does not have. */
static int note_monitor(const char *monitor, json_t *tenant, struct error *err)
{
    const json_t *policies = json_object_get(tenant, "policies");
    for (size_t i = 0; i < json_array_size(policies); i++)
        if (text_equal(json_get_string(json_array_get(policies, i), "backend"),
                       isolation_name(ISOLATION_MICROVM)))
            return json_object_set_new(tenant, "monitor", json_string(monitor));
    return error_set(err, "monitor: none of the tenant's policies runs on the microvm backend");
}

int config_read_tenant(const struct config_reader *reader, const char *name, const json_t *given,
                       json_t *out)
{
    static const char *const others[] = {"token_sha256", "policies", "ceiling", "backend", "quotas",
                                         "pool",         "images",   "monitor", NULL};
    struct arena *arena = reader->arena;
    struct error *err = reader->err;
    if (check_name(name, err) < 0)
        return -1;
    /* First, so that they are read whatever else is wrong. */
    int tokens = config_read_tokens(reader, given, "token_sha256", out);
    json_t *numbers = settings_read(SETTINGS_TENANT, given, others, err);
    if (!numbers || json_object_update_new(out, numbers) < 0 || tokens < 0 ||
        read_group(SETTINGS_QUOTAS, given, "quotas", out, err) < 0 ||
        read_group(SETTINGS_POOL, given, "pool", out, err) < 0)
        return -1;
    if (reader->dir && !json_object_get(given, "token_sha256"))
        return error_set(err, "token_sha256 is required; 'sealcell token' makes one");
    const json_t *pool = json_object_get(out, "pool");
    if (json_get_integer(pool, "min") > json_get_integer(pool, "max"))
        return error_set(err, "pool: min is more than max");
    const char *backend = json_get_string(given, "backend");
    if (!backend && json_object_get(given, "backend"))
        return error_set(err, "backend: must be " BACKEND_NAMES);
    const char *monitor = json_get_string(given, "monitor");
    if (!monitor && json_object_get(given, "monitor"))
        return error_set(err, "monitor: must be a monitor's name");
    const struct tenant_policy entry = {arena_strdup(arena, name),
                                        .backend = backend ? arena_strdup(arena, backend) : NULL,
                                        .monitor = monitor ? arena_strdup(arena, monitor) : NULL};
    if (read_policies(reader, entry, given, out) < 0)
        return -1;
    return monitor ? note_monitor(monitor, out, err) : 0;
}

/* Kept policies are not checked here. Each task checks its own, and is refused if that fails. */
int config_check_tenant(const struct config_reader *reader, const char *name)
{
    LIST_EACH (entry, reader->config->policies)
        if (text_equal(entry->tenant, name) && entry->memory == reader->config->memory &&
            check_is_enforceable(entry, reader->err) < 0)
            return reader->dir ? error_context(reader->err, "policies: %s", entry->name) : -1;
    return 0;
}
