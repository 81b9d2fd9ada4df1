/*
 * At a reload, a tenant with a fault keeps its old policies and settings, but gets the tokens that
 * are now listed. A new tenant with a fault is left out. A hash that is malformed, repeated or past
 * the cap is such a fault, and its token is refused.
 */
#include "runtime/service/config.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/text_file.h"
#include "base/slice.h"
#include "base/text.h"
#include "compiler/plan/plan.h"
#include "policy-lang/profiles.h"
#include "runtime/request/caller.h"
#include "runtime/service/config_reader.h"
#include "runtime/service/protocol.h"
#include "runtime/service/settings.h"
#include "runtime/state/journal.h"

enum {
    CONFIG_VERSION = 1
};

static void leave_memory(struct config_memory *memory)
{
    if (--memory->users > 0)
        return;
    arena_free(&memory->arena);
    free(memory);
}

static void release(const struct service_config *config, const struct tenant_policy *entry)
{
    if (entry->memory != config->memory)
        leave_memory(entry->memory);
}

static void forget_policies(struct service_config *config, const char *tenant)
{
    size_t kept = 0;
    LIST_EACH (entry, config->policies) {
        if (text_equal(entry->tenant, tenant))
            release(config, entry);
        else
            config->policies.items[kept++] = *entry;
    }
    config->policies.count = kept;
}

static void keep_policy(const struct config_reader *reader, const struct tenant_policy *old)
{
    struct tenant_policy entry = *old;
    entry.policy = arena_alloc(reader->arena, sizeof *entry.policy);
    *entry.policy = *old->policy;
    entry.memory->users++;
    config_add_own_files(reader, entry.policy->files);
    LIST_EACH (bound, entry.policy->within)
        config_add_own_files(reader, bound->policy->files);
    LIST_PUSH(reader->arena, reader->config->policies, entry);
}

/* After a tenant's fault. Only a reload goes on, with all but the tenant's tokens as they were. */
static int keep_previous(const struct config_reader *reader, const char *name)
{
    struct service_config *config = reader->config;
    if (!reader->previous)
        return reader->dir ? error_context(reader->err, "tenant %.100s", name) : -1;
    AUTO_JSON *shown = json_message(arena_printf(reader->arena, "%.100s", name));
    json_object_set_new(config->stale, json_string_value(shown),
                        json_message(reader->err->message));
    forget_policies(config, name);
    json_t *tenants = json_object_get(config->settings, "tenants");
    json_t *kept = json_copy(config_tenant(reader->previous, name));
    if (!kept)
        return json_object_del(tenants, name);
    json_object_set(kept, "token_sha256",
                    json_object_get(config_tenant(config, name), "token_sha256"));
    LIST_EACH (old, reader->previous->policies)
        if (text_equal(old->tenant, name))
            keep_policy(reader, old);
    return json_object_set_new(tenants, name, kept);
}

/* A task that could change any tenant's files would rule the service after the next reload. */
static void protect_own_files(const struct config_reader *reader)
{
    struct arena *arena = reader->arena;
    credential_list credentials = {0};
    LIST_EACH (entry, reader->config->policies)
        LIST_EACH (credential, entry->policy->credentials) {
            const char *file = secret_file(arena, &credential->source);
            LIST_PUSH(arena, credentials, *credential);
            config_add_own_files(reader, (string_list){&file, file != NULL});
        }
    LIST_EACH (entry, reader->config->policies)
        entry->policy->service = (struct service_assets){*reader->own_files, credentials};
}

static int read_tenants(const struct config_reader *reader, json_t *all)
{
    json_t *tenants = json_object();
    json_object_set_new(reader->config->settings, "tenants", tenants);
    const char *name;
    json_t *tenant;
    json_object_foreach (all, name, tenant) {
        json_t *out = json_object();
        json_object_set_new(tenants, name, out);
        if (config_read_tenant(reader, name, tenant, out) < 0 && keep_previous(reader, name) < 0)
            return -1;
    }
    protect_own_files(reader);
    json_object_foreach (all, name, tenant)
        if (config_check_tenant(reader, name) < 0 && keep_previous(reader, name) < 0)
            return -1;
    protect_own_files(reader); /* with those of the policies that were just kept */
    json_object_foreach (tenants, name, tenant)
        config_drop_repeated_tokens(reader, json_object_get(tenant, "token_sha256"));
    config_drop_repeated_tokens(reader,
                                json_object_get(reader->config->settings, "metrics_token_sha256"));
    return 0;
}

static int read_own_settings(const struct config_reader *reader, const json_t *given)
{
    static const char *const others[] = {"version", "tenants", "metrics_token_sha256", NULL};
    struct service_config *config = reader->config;
    config->settings = settings_read(SETTINGS_SERVICE, given, others, reader->err);
    bool are_read = config->settings;
    if (!are_read && !reader->previous)
        return -1;
    if (!are_read)
        config->settings = json_copy(reader->previous->settings);
    if (config_read_tokens(reader, given, "metrics_token_sha256", config->settings) == 0 &&
        are_read)
        return 0;
    config->settings_error = arena_strdup(reader->arena, reader->err->message);
    return reader->previous ? 0 : -1;
}

static int read_service(struct config_reader *reader, string_list own_files, const json_t *given)
{
    reader->arena = &reader->config->memory->arena;
    struct error *err = reader->err;
    AUTO_JSON *seen_tokens = reader->seen_tokens = json_object();
    reader->own_files = arena_alloc(reader->arena, sizeof *reader->own_files);
    config_add_own_files(reader, own_files);
    const json_t *version = json_object_get(given, "version");
    if (version && !json_is_number(version))
        return error_set(err, "version: must be a number, without quotes: %d", CONFIG_VERSION);
    if (version && json_number_value(version) != CONFIG_VERSION)
        return error_set(err, "version: this sealcell knows only version %d", CONFIG_VERSION);
    if (read_own_settings(reader, given) < 0)
        return -1;
    json_t *all = json_object_get(given, "tenants");
    if (!json_is_object(all) || json_object_size(all) > MAX_TENANTS)
        return error_set(err, "tenants: must be an object with at most %d members", MAX_TENANTS);
    return read_tenants(reader, all);
}

static struct service_config empty_config(void)
{
    struct config_memory *memory = must_alloc(sizeof *memory);
    *memory = (struct config_memory){.users = 1};
    return (struct service_config){memory, .stale = json_object()};
}

static void add_hashes(struct slice line, json_t *hashes)
{
    char hash[SHA256_HEX_SIZE] = "";
    size_t digits = 0;
    for (size_t i = 0; i < line.length; i++) {
        if (!isxdigit((unsigned char)line.at[i]) || digits == sizeof hash - 1) {
            digits = 0;
            continue;
        }
        hash[digits++] = (char)tolower((unsigned char)line.at[i]);
        if (digits == sizeof hash - 1)
            json_object_set_new(hashes, hash, json_true());
    }
}

/* Takes the string that `text` begins with. One that is not closed ends with its line. */
static struct slice take_string(struct slice *text)
{
    struct slice string = {text->at, 1};
    for (bool is_escaped = false; string.length < text->length;) {
        char next = text->at[string.length++];
        if (next == '\n' || (next == '"' && !is_escaped))
            break;
        is_escaped = next == '\\' && !is_escaped;
    }
    *text = slice_from(*text, string.length);
    return string;
}

/* A block comment that is never closed ends with its line, so a typo locks no later tenant out. */
static bool skip_comment(struct slice *text, bool *may_close)
{
    if (slice_skip(text, "/*")) {
        const char *end = *may_close ? memmem(text->at, text->length, "*/", 2) : NULL;
        *may_close = end != NULL;
        if (end) {
            *text = slice_from(*text, (size_t)(end - text->at) + 2);
            return true;
        }
    } else if (!slice_skip(text, "//") && !slice_skip(text, "#")) {
        return false;
    }
    slice_split(text, '\n');
    return true;
}

/*
 * Skips what is commented out, though JSON has no comments. Returns NULL for a text that is not
 * meant as a configuration, such as an empty one, which says nothing of tokens.
 */
static json_t *find_hashes(struct slice text)
{
    json_t *hashes = slice_contains(text, "tenants") ? json_object() : NULL;
    bool may_close = true;
    while (hashes && text.length > 0) {
        if (*text.at == '"') {
            add_hashes(take_string(&text), hashes);
        } else if (!skip_comment(&text, &may_close)) {
            size_t length = 1 + slice_span_until(slice_from(text, 1), "\"/#");
            add_hashes((struct slice){text.at, length}, hashes);
            text = slice_from(text, length);
        }
    }
    return hashes;
}

static int parse_config(const char *path, struct slice text, string_list own_files,
                        struct config_reader *reader)
{
    struct arena *arena = &reader->config->memory->arena;
    json_error_t fault;
    AUTO_JSON *given =
        json_loadb(text.at, text.length, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY, &fault);
    if (!given)
        return error_set(reader->err, "%s:%d:%d: %s", path, fault.line, fault.column, fault.text);
    reader->dir = path_parent(arena, path_from_here(arena, path));
    return read_service(reader, own_files, given) < 0 ? error_context(reader->err, "%s", path) : 0;
}

int config_read(const char *path, string_list own_files, const struct service_config *previous,
                struct service_config *out, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    *out = empty_config();
    if (file_read(AT_FDCWD, path, MAX_CONFIG_SIZE, &text, err) < 0)
        return error_classify(err, ERROR_INVALID_CONFIG);
    sha256_hex(buffer_text(&text), text.length, out->sha256);
    text_file_decode(&text);
    const struct slice decoded = {buffer_text(&text), text.length};
    if (parse_config(path, decoded, own_files,
                     &(struct config_reader){out, .previous = previous, .err = err}) == 0)
        return 0;
    out->seen_hashes = find_hashes(decoded);
    return error_classify(err, ERROR_INVALID_CONFIG);
}

int config_make_up(const struct sole_tenant *sole, string_list own_files,
                   const struct service_config *previous, struct service_config *out,
                   struct error *err)
{
    *out = empty_config();
    AUTO_JSON *given = json_pack("{s:{s:{s:s*, s:{s:s}, s:s*, s:{s:s*}}}}", "tenants",
                                 DEFAULT_TENANT, "token_sha256", sole->token_sha256, "policies",
                                 DEFAULT_POLICY_NAME, sole->policy ? sole->policy : DEFAULT_PROFILE,
                                 "backend", sole->backend, "pool", "max", sole->pool);
    if (!given)
        return error_coded(err, ERROR_INVALID_USAGE, "an option's value is not UTF-8");
    if (read_service(
            &(struct config_reader){out, .with = sole->with, .previous = previous, .err = err},
            own_files, given) < 0)
        return error_classify(err, ERROR_INVALID_USAGE);
    return json_object_set_new(out->settings, "owner", json_integer(geteuid()));
}

void config_free(struct service_config *config)
{
    json_decref(config->settings);
    json_decref(config->stale);
    json_decref(config->seen_hashes);
    LIST_EACH (entry, config->policies)
        release(config, entry);
    if (config->memory)
        leave_memory(config->memory);
    *config = (struct service_config){0};
}

const struct tenant_policy *config_find_policy(const struct service_config *config,
                                               const char *tenant, const char *name)
{
    LIST_EACH (entry, config->policies)
        if (text_equal(entry->tenant, tenant) && text_equal(entry->name, name))
            return entry;
    return NULL;
}

json_t *config_tenant(const struct service_config *config, const char *name)
{
    return json_object_get(json_object_get(config->settings, "tenants"), name);
}

static void withdraw_unseen(json_t *hashes, const json_t *seen, json_t *withdrawn)
{
    for (size_t i = json_array_size(hashes); seen && i-- > 0;) {
        const char *hash = json_string_value(json_array_get(hashes, i));
        if (json_object_get(seen, hash))
            continue;
        json_array_append_new(withdrawn, json_stringn(hash, TOKEN_FINGERPRINT_DIGITS));
        json_array_remove(hashes, i);
    }
}

json_t *config_withdraw_tokens(struct service_config *config, const struct service_config *rejected)
{
    json_t *withdrawn = json_array(), *tenant;
    const char *name;
    withdraw_unseen(json_object_get(config->settings, "metrics_token_sha256"),
                    rejected->seen_hashes, withdrawn);
    json_object_foreach (json_object_get(config->settings, "tenants"), name, tenant)
        withdraw_unseen(json_object_get(tenant, "token_sha256"), rejected->seen_hashes, withdrawn);
    return withdrawn;
}

static void cut_to_fingerprints(json_t *owner, const char *key, const char *new_key)
{
    const json_t *hashes = json_object_get(owner, key);
    json_t *fingerprints = json_array();
    for (size_t i = 0; i < json_array_size(hashes); i++)
        json_array_append_new(
            fingerprints,
            json_stringn(json_string_value(json_array_get(hashes, i)), TOKEN_FINGERPRINT_DIGITS));
    json_object_del(owner, key);
    json_object_set_new(owner, new_key, fingerprints);
}

json_t *config_describe(const struct service_config *config)
{
    json_t *described = json_deep_copy(config->settings);
    cut_to_fingerprints(described, "metrics_token_sha256", "metrics_tokens");
    const char *name;
    json_t *tenant;
    json_object_foreach (json_object_get(described, "tenants"), name, tenant)
        cut_to_fingerprints(tenant, "token_sha256", "tokens");
    return described;
}
