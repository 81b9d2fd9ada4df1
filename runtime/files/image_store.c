#include "runtime/files/image_store.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fs/dir.h"
#include "base/fs/dir_store.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "compiler/compare/compare.h"
#include "runtime/files/store_record.h"
#include "runtime/files/unpack.h"

#define NAMES "names.json"
#define DETAILS "image.json"
#define ROOT "rootfs"
#define TEMP_PREFIX "scratch-"
#define PIN "@sha256:"

enum {
    MAX_NAME_LENGTH = 255,
    MAX_STORED_JSON_SIZE = 16 * 1024 * 1024
};

struct image_store {
    struct arena arena;
    struct dir_store images;
    int lock;
    struct store_record logged; /* what the next save of the names takes away */
    json_t *names;              /* NAME:TAG to {sha256, aliases, files, bytes, skipped, imported} */
};

#define STORE_NONE ((struct image_store){.images = DIR_STORE_NONE, .lock = -1})
#define AUTO_STORE __attribute__((cleanup(store_close)))
static void store_close(struct image_store *store)
{
    fd_close(&store->lock);
    dir_store_close(&store->images);
    store_record_close(&store->logged);
    json_decref(store->names);
    arena_free(&store->arena);
}

static json_t *read_object(int dir, const char *name, struct error *err)
{
    AUTO_BUFFER struct buffer text = {0};
    if (file_read(dir, name, MAX_STORED_JSON_SIZE, &text, err) < 0)
        return NULL;
    AUTO_JSON *object = json_loadb(buffer_text(&text), text.length, 0, NULL);
    if (json_is_object(object))
        return json_incref(object);
    error_set(err, "%s is damaged", name);
    return NULL;
}

static int write_object(int dir, const char *name, const json_t *object)
{
    AUTO_BUFFER struct buffer text = {0};
    json_append_canonical(&text, object);
    return publish_bytes(
        dir, name, text.data, text.length,
        (struct publish_options){.temp_name = "new.json", .sync_file = true, .sync_dir = true});
}

static int refuse_store(const struct image_store *store, struct error *err)
{
    error_context(err, "the image store %s", store->images.path);
    return error_classify(err, ERROR_STATE_UNAVAILABLE);
}

/* Takes the store's lock, and reads the names as they are under it. */
static int store_lock(struct image_store *store, int kind, struct error *err)
{
    fd_close(&store->lock);
    store->lock = dir_store_lock(&store->images, kind, NO_DEADLINE, -1);
    if (store->lock < 0)
        return error_errno(err, "cannot lock %s", store->images.path);
    json_decref(store->names);
    bool is_new = faccessat(store->images.fd, NAMES, F_OK, 0) < 0 && errno == ENOENT;
    store->names = is_new ? json_object() : read_object(store->images.fd, NAMES, err);
    return store->names ? 0 : refuse_store(store, err);
}

static int store_open(struct image_store *store, const char *state_dir, int lock, struct error *err)
{
    const char *path = path_join(&store->arena, state_dir, "images/v1");
    store->logged.state_dir = state_dir;
    if (dir_store_open(&store->images, &store->arena, path, TEMP_PREFIX) == 0)
        return store_lock(store, lock, err);
    error_errno(err, "cannot open it");
    return refuse_store(store, err);
}

static bool is_named(const struct image_store *store, const char *sha256)
{
    const char *name;
    const json_t *entry;
    json_object_foreach (store->names, name, entry)
        if (text_equal(json_get_string(entry, "sha256"), sha256))
            return true;
    return false;
}

static int remove_unless_in_use(struct image_store *store, const char *name, struct error *err)
{
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    AUTO_FD int claim = dir_store_claim(store->images.fd, name);
    if (claim < 0)
        return 0;
    if (dir_store_trash(&store->images, name, DIR_STORE_SYNC, &trashed) < 0)
        return error_errno(err, "cannot remove %s", name);
    /* Tasks need not wait for a large tree to go. */
    fd_close(&store->lock);
    int result = dir_store_delete(&store->images, &trashed, err);
    return store_lock(store, LOCK_EX, err) < 0 ? -1 : result;
}

/* Removes every folder that has no name and no user, which includes those that a crash left. */
static int sweep(struct image_store *store, struct error *err)
{
    string_list names = {0};
    if (dir_list(&store->arena, store->images.fd, ".", &names) < 0)
        return error_errno(err, "cannot list %s", store->images.path);
    LIST_EACH (name, names)
        if (!is_named(store, *name) && remove_unless_in_use(store, *name, err) < 0)
            return -1;
    return 0;
}

/* Call it before the name changes. `successor` is the digest that takes the name, or NULL. */
static void note_loss(struct image_store *store, const char *name, const char *successor)
{
    const json_t *entry = json_object_get(store->names, name);
    const char *sha256 = json_get_string(entry, "sha256");
    if (!entry || (successor && text_equal(sha256, successor)))
        return;
    store_record_add(&store->logged,
                     json_pack("{s:s, s:s, s:s, s:s, s:{s:s*}, s:o*}", "kind", "image", "name",
                               name, "action", successor ? "replace" : "remove", "cause",
                               successor ? "import" : "command", "removed", "sha256", sha256,
                               "added",
                               successor ? json_pack("{s:s}", "sha256", successor) : NULL));
}

static int save_names(struct image_store *store, struct error *err)
{
    if (store_record_begin(&store->logged, err) < 0)
        return -1;
    if (write_object(store->images.fd, NAMES, store->names) == 0)
        return store_record_end(&store->logged, true, 0, err);
    error_errno(err, "cannot write " NAMES);
    /* The new file is in place if only the folder's sync failed. */
    AUTO_JSON *stored = read_object(store->images.fd, NAMES, &(struct error){0});
    return store_record_end(&store->logged, json_equal(stored, store->names),
                            refuse_store(store, err), err);
}

/* A colon before the last slash belongs to a registry's port. */
static size_t untagged_length(const char *reference)
{
    const char *last = path_basename(reference);
    return (size_t)(last - reference) + strcspn(last, ":@");
}

static const char *with_tag(struct arena *arena, const char *name)
{
    return name[untagged_length(name)] ? name : arena_printf(arena, "%s:latest", name);
}

static bool matches(struct arena *arena, const char *reference, const char *name,
                    const json_t *entry)
{
    const char *pin = strstr(reference, PIN);
    if (!pin)
        return text_equal(with_tag(arena, reference), name);
    const json_t *aliases = json_object_get(entry, "aliases");
    bool is_same = text_equal(json_get_string(entry, "sha256"), pin + strlen(PIN));
    for (size_t i = 0; i < json_array_size(aliases); i++)
        is_same |= text_equal(json_string_value(json_array_get(aliases, i)), pin + strlen(PIN));
    size_t length = untagged_length(name);
    return is_same && length == untagged_length(reference) && strncmp(name, reference, length) == 0;
}

static const char *find_name(struct image_store *store, const char *reference, struct error *err)
{
    const char *name;
    const json_t *entry;
    json_object_foreach (store->names, name, entry)
        if (matches(&store->arena, reference, name, entry))
            return name;
    error_coded(err, ERROR_UNKNOWN_IMAGE,
                "there is no image '%.400s'; 'sealcell image ls' lists them, and 'sealcell image "
                "import' adds one",
                reference);
    return NULL;
}

static json_t *describe(const struct image_store *store, const char *name)
{
    json_t *entry = json_copy(json_object_get(store->names, name));
    const char *sha256 = json_get_string(entry, "sha256");
    json_object_update_new(entry, json_pack("{s:s, s:o}", "name", name, "digest",
                                            json_sprintf("sha256:%s", sha256 ? sha256 : "")));
    json_object_del(entry, "sha256");
    json_object_del(entry, "aliases");
    return entry;
}

static int check_name(const char *name, struct error *err)
{
    bool is_valid = isalnum((unsigned char)*name) && strlen(name) <= MAX_NAME_LENGTH;
    for (const char *at = name; *at; at++)
        is_valid &= isalnum((unsigned char)*at) || (strchr("._-/:", *at) && at[1]);
    if (is_valid)
        return 0;
    return error_coded(err, ERROR_INVALID_USAGE,
                       "'%.300s' is not an image's name; write NAME or NAME:TAG, in at most %d "
                       "letters, digits and ._-/:",
                       name, MAX_NAME_LENGTH);
}

static int open_source(const char *path, struct error *err)
{
    struct stat status;
    AUTO_FD int source = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (source < 0 || fstat(source, &status) < 0)
        return error_errno(err, "cannot open it");
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
        return error_set(err, "it is neither a file nor a folder; save it to a file first");
    return fd_take(&source);
}

/* Returns the helper's reply once all that it wrote is durable. */
static json_t *fill(int staged, struct unpacking unpacking, struct error *err)
{
    AUTO_FD int root = mkdirat(staged, ROOT, 0755) < 0 ? -1 : fd_open_dir(staged, ROOT);
    if (root < 0 || fchmod(root, 0755) < 0) {
        error_errno(err, "cannot make a folder for it");
        return NULL;
    }
    unpacking.destination = root;
    AUTO_JSON *reply = unpack_run(&unpacking, err);
    if (!reply)
        return NULL;
    AUTO_JSON *details = json_pack("{s:O*}", "env", json_object_get(reply, "env"));
    if (write_object(staged, DETAILS, details) == 0 && syncfs(staged) == 0)
        return json_incref(reply);
    error_errno(err, "cannot store it");
    return NULL;
}

static int import(struct image_store *store, struct unpacking unpacking, json_t **entry,
                  struct error *err)
{
    AUTO_TEMP_DIR struct temp_dir staged = TEMP_DIR_NONE;
    if (dir_store_stage(&store->images, &staged) < 0)
        return error_errno(err, "cannot make a folder in %s", store->images.path);
    fd_close(&store->lock);
    AUTO_JSON *reply = fill(staged.fd, unpacking, err);
    if (!reply || store_lock(store, LOCK_EX, err) < 0)
        return -1;
    const char *sha256 = json_get_string(reply, "sha256");
    /* A removal in place that was killed leaves a part of the image, without its details. */
    const char *place = path_join(&store->arena, store->images.path, sha256);
    if (access(path_join(&store->arena, place, DETAILS), F_OK) < 0 && errno == ENOENT &&
        tree_remove(place, err) < 0)
        return -1;
    /* The same image may be there already, from an import that was killed before its sync. */
    if (dir_store_commit(&store->images, &staged, sha256, DIR_STORE_SYNC) < 0 &&
        (errno != EEXIST || fsync(store->images.fd) < 0))
        return error_errno(err, "cannot store it");
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    json_object_del(reply, "env");
    json_object_set_new(reply, "imported", json_string(now));
    note_loss(store, unpacking.image, sha256);
    json_object_set(store->names, unpacking.image, reply);
    if (save_names(store, err) < 0)
        return -1;
    *entry = describe(store, unpacking.image);
    return 0;
}

int image_import(const char *state_dir, const char *name, const char *path, int interrupt,
                 json_t **entry, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_NONE;
    if (check_name(name, err) < 0 || store_open(&store, state_dir, LOCK_EX, err) < 0 ||
        sweep(&store, err) < 0)
        return -1;
    AUTO_FD int source = open_source(path, err);
    const struct unpacking unpacking = {source, -1, with_tag(&store.arena, name), NULL, interrupt};
    int result = source < 0 ? -1 : import(&store, unpacking, entry, err);
    /* What this cannot remove, the next command's sweep reports. */
    struct error ignored;
    if (store_lock(&store, LOCK_EX, &ignored) == 0)
        sweep(&store, &ignored);
    if (result == 0)
        return 0;
    error_context(err, "cannot import %s", path);
    return error_classify(err, ERROR_INVALID_IMAGE);
}

int image_list(const char *state_dir, json_t **entries, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_NONE;
    if (store_open(&store, state_dir, LOCK_EX, err) < 0 || sweep(&store, err) < 0)
        return -1;
    const char *name;
    const json_t *entry;
    *entries = json_array();
    json_object_foreach (store.names, name, entry)
        json_array_append_new(*entries, describe(&store, name));
    return 0;
}

int image_remove(const char *state_dir, const char *reference, json_t **entries, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_NONE;
    if (store_open(&store, state_dir, LOCK_EX, err) < 0)
        return -1;
    *entries = json_array();
    for (const char *name; (name = find_name(&store, reference, err));) {
        json_array_append_new(*entries, describe(&store, name));
        note_loss(&store, name, NULL);
        json_object_del(store.names, name);
    }
    return json_array_size(*entries) == 0 || save_names(&store, err) < 0 ? -1 : sweep(&store, err);
}

static void read_env(struct arena *arena, const json_t *variables, struct image *image)
{
    for (size_t i = 0; i < json_array_size(variables); i++) {
        const char *text = json_string_value(json_array_get(variables, i));
        const char *equals = text ? strchr(text, '=') : NULL;
        if (equals && equals > text)
            LIST_PUSH(arena, image->env,
                      {.name = arena_strndup(arena, text, (size_t)(equals - text)),
                       .value = arena_strdup(arena, equals + 1)});
    }
}

struct image *image_open(struct arena *arena, const char *state_dir, const char *reference,
                         struct error *err)
{
    AUTO_STORE struct image_store store = STORE_NONE;
    const char *name =
        store_open(&store, state_dir, LOCK_SH, err) < 0 ? NULL : find_name(&store, reference, err);
    if (!name)
        return NULL;
    const char *sha256 = json_get_string(json_object_get(store.names, name), "sha256");
    AUTO_FD int dir = dir_store_pin(store.images.fd, sha256 ? sha256 : "");
    AUTO_JSON *details = NULL;
    if (dir < 0)
        error_errno(err, "cannot open the image '%s'", name);
    else
        details = read_object(dir, DETAILS, err);
    if (!details) {
        refuse_store(&store, err);
        return NULL;
    }
    struct image *image = arena_alloc(arena, sizeof *image);
    *image = (struct image){reference, arena_printf(arena, "sha256:%s", sha256),
                            arena_printf(arena, "%s/%s/" ROOT, store.images.path, sha256),
                            fd_take(&dir)};
    read_env(arena, json_object_get(details, "env"), image);
    return image;
}

const struct policy *image_choose(struct arena *arena, const struct policy *policy,
                                  const char *reference, struct diagnostics *diags)
{
    if (!reference || text_equal(reference, policy->image))
        return policy;
    if (policy->image && strstr(policy->image, PIN)) {
        diagnostics_error(diags, policy->image_span, "--image cannot replace a pinned image");
        diagnostics_help(diags, "leave --image out, or change the policy");
        return NULL;
    }
    struct policy *chosen = arena_alloc(arena, sizeof *chosen);
    *chosen = *policy;
    chosen->image = reference;
    chosen->image_span = (struct span){0};
    return policy_check_ceilings(chosen, diags) < 0 ? NULL : chosen;
}
