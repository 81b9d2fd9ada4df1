/* sealcell workspace ls and gc, which cover one tenant's workspaces or every tenant's */
#include "base/fs/dir.h"
#include "base/text.h"
#include "programs/sealcell/workspace/common.h"
#include "runtime/workspace/acts.h"
#include "runtime/workspace/lock.h"
#include "runtime/workspace/session.h"
#include "runtime/workspace/tree_cache.h"

struct survey {
    const struct invocation *invocation;
    const char *state_dir;
    string_list tenants;
    json_t *other_tenants; /* those with workspaces that it does not cover */
    json_t *results;
};

static void survey_free(struct survey *survey)
{
    json_decref(survey->other_tenants);
    json_decref(survey->results);
}

#define AUTO_SURVEY __attribute__((cleanup(survey_free)))

static int locate(const struct survey *survey, const char *tenant, struct workspace_store *store,
                  struct error *err)
{
    return workspace_store_locate(store, survey->invocation->arena, survey->state_dir, tenant, err);
}

static int list_names(const struct survey *survey, const char *tenant, string_list *names,
                      struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store all = WORKSPACE_STORE_NONE;
    return locate(survey, tenant, &all, err) < 0 ? -1
                                                 : workspace_store_list_names(&all, names, err);
}

static int survey_begin(struct survey *survey, const struct invocation *invocation,
                        struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store own = WORKSPACE_STORE_NONE;
    bool covers_all = option_value(invocation, "all-tenants") != NULL;
    string_list tenants = {0};
    if (covers_all && option_value(invocation, "tenant"))
        return error_coded(err, ERROR_INVALID_USAGE, "give --tenant or --all-tenants, not both");
    if (workspace_cli_locate(invocation, &own, err) < 0)
        return -1;
    *survey = (struct survey){invocation, own.state_dir, .other_tenants = json_array(),
                              .results = json_array()};
    if (dir_list(invocation->arena, own.workspaces.fd, "..", &tenants) < 0)
        return workspace_store_fail(&own, err);
    LIST_EACH (tenant, tenants) {
        string_list names = {0};
        if (covers_all || text_equal(*tenant, own.tenant))
            LIST_PUSH(invocation->arena, survey->tenants, *tenant);
        else if (list_names(survey, *tenant, &names, err) < 0 || names.count > 0)
            json_array_append_new(survey->other_tenants, json_text(*tenant));
    }
    return 0;
}

static int survey_reply(const struct survey *survey, const char *key)
{
    const struct invocation *invocation = survey->invocation;
    size_t others = json_array_size(survey->other_tenants);
    fflush(stdout);
    if (others > 0 && !invocation->json && !option_value(invocation, "tenant"))
        cli_print_line(
            stderr,
            "sealcell: this leaves out the workspaces of %zu other tenant%s; add --all-tenants",
            others, others == 1 ? "" : "s");
    return workspace_cli_reply(invocation,
                               json_pack("{s:O, s:O*}", key, survey->results, "other_tenants",
                                         others > 0 ? survey->other_tenants : NULL));
}

static json_t *describe(const struct survey *survey, const char *tenant, const char *name)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    struct error err;
    if (locate(survey, tenant, &store, &err) < 0 || workspace_store_open(&store, name, &err) < 0)
        return json_pack("{s:s, s:s, s:o}", "name", name, "owner", tenant, "error",
                         json_from_error(&err));
    json_t *holder = workspace_live_holder(&store);
    AUTO_JSON *session = holder ? NULL : session_peek(&store);
    if (!store.record && !holder && !session)
        return NULL;
    return json_pack("{s:s, s:s, s:I, s:I, s:I, s:s?, s:b, s:o?, s:o?}", "name", name, "owner",
                     tenant, "checkpoint", (json_int_t)store.newest, "files",
                     (json_int_t)json_get_integer(store.record, "files"), "bytes",
                     (json_int_t)json_get_integer(store.record, "bytes"), "expires",
                     json_get_string(store.record, "expires"), "expired",
                     workspace_store_has_expired(&store), "holder", holder, "interrupted",
                     session ? json_pack("{s:s?}", "task", json_get_string(session, "task"))
                             : NULL);
}

static void print_row(struct arena *arena, const json_t *row)
{
    const json_t *error = json_object_get(row, "error");
    const json_t *interrupted = json_object_get(row, "interrupted");
    const char *user =
        json_is_object(interrupted)
            ? arena_printf(arena,
                           "%s (interrupted; 'workspace gc' or the next task saves its files)",
                           cli_field(interrupted, "task"))
            : cli_field(json_object_get(row, "holder"), "task");
    const char *expires =
        json_is_true(json_object_get(row, "expired")) ? "expired" : cli_field(row, "expires");
    if (error)
        cli_print_line(stdout, "%-20s %s", cli_field(row, "name"), cli_field(error, "message"));
    else
        cli_print_line(stdout, "%-20s %-10s %10lld %12lld %-20s %s", cli_field(row, "name"),
                       cli_field(row, "owner"), (long long)json_get_integer(row, "checkpoint"),
                       (long long)json_get_integer(row, "bytes"), expires, user);
}

static int run_ls(const struct invocation *invocation)
{
    AUTO_SURVEY struct survey survey = {0};
    struct error err;
    if (survey_begin(&survey, invocation, &err) < 0)
        return cli_fail(invocation, &err);
    if (!invocation->json)
        printf("%-20s %-10s %10s %12s %-20s %s\n", "NAME", "OWNER", "CHECKPOINT", "BYTES",
               "EXPIRES", "IN USE BY");
    LIST_EACH (tenant, survey.tenants) {
        string_list names = {0};
        if (list_names(&survey, *tenant, &names, &err) < 0)
            return cli_fail(invocation, &err);
        LIST_EACH (name, names) {
            json_t *row = describe(&survey, *tenant, *name);
            if (row && json_array_append_new(survey.results, row) == 0 && !invocation->json)
                print_row(invocation->arena, row);
        }
    }
    return survey_reply(&survey, "workspaces");
}

static bool is_garbage(const struct workspace_store *store)
{
    return !store->record || workspace_store_has_expired(store);
}

static bool needs_cleaning(const struct workspace_store *store)
{
    AUTO_JSON *session = session_peek(store);
    return session || is_garbage(store) || tree_cache_is_stale(store);
}

/* Taking the lock saves an interrupted task's files, which renews the workspace, or else fails. */
static int collect_garbage(const struct survey *survey, const char *tenant, const char *name,
                           struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store store = WORKSPACE_STORE_NONE;
    const struct invocation *invocation = survey->invocation;
    const struct workspace_claim claim = {.lease_ms = COMMAND_LEASE_MS, .never_waits = true};
    if (locate(survey, tenant, &store, err) < 0)
        return -1;
    int result = workspace_store_open(&store, name, err);
    if (result == 0 && !needs_cleaning(&store))
        return workspace_drop_dead_locks(&store, err);
    workspace_store_close(&store);
    if (result < 0 || locate(survey, tenant, &store, err) < 0 ||
        workspace_lock(&store, name, &claim, err) < 0)
        return err->code == ERROR_WORKSPACE_BUSY || err->code == ERROR_NO_WORKSPACE ? 0 : -1;
    if (!is_garbage(&store))
        return tree_cache_is_stale(&store) ? tree_cache_remove(&store, err) : 0;
    if (workspace_remove(&store, REMOVED_BY_EXPIRY, err) < 0)
        return -1;
    if (option_value(invocation, "all-tenants"))
        name = arena_printf(invocation->arena, "%s/%s", tenant, name);
    if (store.record)
        json_array_append_new(survey->results, json_text(name));
    if (store.record && !invocation->json)
        cli_print_line(stdout, "removed %s", name);
    return 0;
}

/* It goes on after a failure, and reports the first. */
static int collect_tenant(const struct survey *survey, const char *tenant, struct error *err)
{
    AUTO_WORKSPACE_STORE struct workspace_store all = WORKSPACE_STORE_NONE;
    string_list names = {0};
    if (locate(survey, tenant, &all, err) < 0 || workspace_store_list_names(&all, &names, err) < 0)
        return -1;
    int result = workspace_store_sweep(&all, err);
    LIST_EACH (name, names)
        result |= collect_garbage(survey, tenant, *name, result ? &(struct error){0} : err);
    return result;
}

static int run_gc(const struct invocation *invocation)
{
    AUTO_SURVEY struct survey survey = {0};
    struct error err;
    if (survey_begin(&survey, invocation, &err) < 0)
        return cli_fail(invocation, &err);
    int result = 0;
    LIST_EACH (tenant, survey.tenants)
        result |= collect_tenant(&survey, *tenant, result ? &(struct error){0} : &err);
    return result < 0 ? cli_fail(invocation, &err) : survey_reply(&survey, "removed");
}

static const struct option_spec survey_options[] = {
    TENANT_OPTION, {"all-tenants", NULL, "cover every tenant's workspaces"}, {0}};

const struct command workspace_ls_command = {
    .name = "ls",
    .summary = "List the workspaces",
    .example = "sealcell workspace ls",
    .options = survey_options,
    .run = run_ls,
};

const struct command workspace_gc_command = {
    .name = "gc",
    .summary = "Remove expired workspaces, unused caches, and what killed writers left",
    .details = "It is safe while tasks run, and leaves recordings alone.",
    .example = "sealcell workspace gc",
    .options = survey_options,
    .run = run_gc,
};
