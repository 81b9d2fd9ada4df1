#include "runtime/image/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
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
#include "base/fs/tree.h"
#include "base/text.h"
#include "runtime/files/store_record.h"
#include "runtime/image/folder.h"

#define NAMES "names.json"
#define TEMP_PREFIX "scratch-"

struct image_store {
    struct arena arena;
    struct dir_store images;
    int lock;
    struct store_record logged; /* what the next save of the names takes away */
    json_t *names; /* NAME:TAG to {sha256, aliases, files, bytes, skipped, imported, origin} */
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
    store->names = is_new ? json_object() : image_json_read(store->images.fd, NAMES, err);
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

int image_hold(const struct image *image, int dir, const char *name)
{
    return linkat(image->dir, DETAILS, dir, name, 0);
}

/* How many names the details have in the folder `name`; 0 if it has none. */
static nlink_t count_links(struct image_store *store, const char *name)
{
    struct stat status;
    const char *path = path_join(&store->arena, name, DETAILS);
    return fstatat(store->images.fd, path, &status, 0) == 0 ? status.st_nlink : 0;
}

static int remove_unless_in_use(struct image_store *store, const char *name, struct error *err)
{
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    AUTO_FD int claim = dir_store_claim(store->images.fd, name);
    if (claim < 0 || count_links(store, name) > 1)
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
static void note_loss(struct image_store *store, const char *name, const char *successor,
                      const char *cause)
{
    const json_t *entry = json_object_get(store->names, name);
    const char *sha256 = json_get_string(entry, "sha256");
    if (!entry || (successor && text_equal(sha256, successor)))
        return;
    store_record_add(&store->logged,
                     json_pack("{s:s, s:s, s:s, s:s, s:{s:s*}, s:o*}", "kind", "image", "name",
                               name, "action", successor ? "replace" : "remove", "cause", cause,
                               "removed", "sha256", sha256, "added",
                               successor ? json_pack("{s:s}", "sha256", successor) : NULL));
}

static int save_names(struct image_store *store, struct error *err)
{
    if (store_record_begin(&store->logged, err) < 0)
        return -1;
    if (image_json_write(store->images.fd, NAMES, store->names) == 0)
        return store_record_end(&store->logged, true, 0, err);
    error_errno(err, "cannot write " NAMES);
    /* The new file is in place if only the folder's sync failed. */
    AUTO_JSON *stored = image_json_read(store->images.fd, NAMES, &(struct error){0});
    return store_record_end(&store->logged, json_equal(stored, store->names),
                            refuse_store(store, err), err);
}

static bool has_alias(const json_t *entry, const char *sha256)
{
    const json_t *aliases = json_object_get(entry, "aliases");
    for (size_t i = 0; i < json_array_size(aliases); i++)
        if (text_equal(json_string_value(json_array_get(aliases, i)), sha256))
            return true;
    return false;
}

static bool matches(struct arena *arena, const char *reference, const char *name,
                    const json_t *entry)
{
    const char *pin = strstr(reference, IMAGE_PIN);
    if (!pin)
        return text_equal(image_with_tag(arena, reference), name);
    pin += strlen(IMAGE_PIN);
    bool is_same = text_equal(json_get_string(entry, "sha256"), pin) || has_alias(entry, pin);
    size_t length = image_untagged_length(name);
    return is_same && length == image_untagged_length(reference) &&
           strncmp(name, reference, length) == 0;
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
                "pull' or 'import' adds one",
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

/*
 * Tasks that use the old folder keep it, under the staged one's name, until a sweep. Where the file
 * system cannot exchange two folders, the old one must be idle.
 */
static int replace_older_version(struct image_store *store, struct temp_dir *staged,
                                 const char *sha256)
{
    int dir = store->images.fd;
    if (renameat2(dir, path_basename(staged->path), dir, sha256, RENAME_EXCHANGE) == 0)
        return fsync(dir);
    if (errno != EXDEV && errno != EINVAL)
        return -1;
    AUTO_TEMP_DIR struct temp_dir trashed = TEMP_DIR_NONE;
    AUTO_FD int claim = dir_store_claim(dir, sha256);
    if (claim < 0 || dir_store_trash(&store->images, sha256, DIR_STORE_SYNC, &trashed) < 0)
        return -1;
    return dir_store_commit(&store->images, staged, sha256, DIR_STORE_SYNC);
}

static int commit(struct image_store *store, struct temp_dir *staged, const char *sha256,
                  struct error *err)
{
    const char *place = path_join(&store->arena, store->images.path, sha256);
    const char *details_path = path_join(&store->arena, place, DETAILS);
    /* A removal in place that was killed leaves a part of the image, without its details. */
    if (access(details_path, F_OK) < 0 && errno == ENOENT && tree_remove(place, err) < 0)
        return -1;
    if (dir_store_commit(&store->images, staged, sha256, DIR_STORE_SYNC) == 0)
        return 0;
    if (errno != EEXIST)
        return error_errno(err, "cannot store it");
    /* The same image is there already, perhaps from an import that was killed before its sync. */
    AUTO_JSON *details = image_json_read(AT_FDCWD, details_path, &(struct error){0});
    int result = json_get_integer(details, "version") < IMAGE_VERSION
                     ? replace_older_version(store, staged, sha256)
                     : fsync(store->images.fd);
    return result < 0 ? error_errno(err, "cannot store it") : 0;
}

/* A registry may list the same image in a newer index, and pins of the older one must hold. */
static void keep_aliases(const json_t *old, json_t *reply)
{
    if (!text_equal(json_get_string(old, "sha256"), json_get_string(reply, "sha256")))
        return;
    if (!json_is_array(json_object_get(reply, "aliases")))
        json_object_set_new(reply, "aliases", json_array());
    json_t *aliases = json_object_get(reply, "aliases");
    const json_t *known = json_object_get(old, "aliases");
    for (size_t i = 0; i < json_array_size(known); i++)
        if (!has_alias(reply, json_string_value(json_array_get(known, i))))
            json_array_append(aliases, json_array_get(known, i));
}

static int add(struct image_store *store, const char *name, const struct image_source *source,
               json_t **entry, struct error *err)
{
    AUTO_TEMP_DIR struct temp_dir staged = TEMP_DIR_NONE;
    if (dir_store_stage(&store->images, &staged) < 0)
        return error_errno(err, "cannot make a folder in %s", store->images.path);
    fd_close(&store->lock);
    AUTO_JSON *reply = image_folder_fill(&staged, name, source, err);
    const char *sha256 = json_get_string(reply, "sha256");
    if (!reply || store_lock(store, LOCK_EX, err) < 0 || commit(store, &staged, sha256, err) < 0)
        return -1;
    char now[TIMESTAMP_SIZE];
    clock_timestamp(now);
    json_object_set_new(reply, "imported", json_string(now));
    keep_aliases(json_object_get(store->names, name), reply);
    note_loss(store, name, sha256, source->action);
    json_object_set(store->names, name, reply);
    if (save_names(store, err) < 0)
        return -1;
    *entry = describe(store, name);
    return 0;
}

int image_add(const char *state_dir, const char *name, const struct image_source *source,
              json_t **entry, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_NONE;
    if (image_check_name(name, err) < 0 || store_open(&store, state_dir, LOCK_EX, err) < 0 ||
        sweep(&store, err) < 0)
        return -1;
    int result = add(&store, image_with_tag(&store.arena, name), source, entry, err);
    /* What this cannot remove, the next command's sweep reports. */
    struct error ignored;
    if (store_lock(&store, LOCK_EX, &ignored) == 0)
        sweep(&store, &ignored);
    return result;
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
        note_loss(&store, name, NULL, "command");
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

static struct image *open_image(struct arena *arena, const char *state_dir, const char *reference,
                                const char *held, struct error *err)
{
    AUTO_STORE struct image_store store = STORE_NONE;
    if (store_open(&store, state_dir, LOCK_SH, err) < 0)
        return NULL;
    const char *name = reference;
    const char *sha256 =
        held && text_starts_with(held, "sha256:") ? held + strlen("sha256:") : NULL;
    if (!sha256 || count_links(&store, sha256) == 0) {
        if (!(name = find_name(&store, reference, err)))
            return NULL;
        sha256 = json_get_string(json_object_get(store.names, name), "sha256");
    }
    AUTO_FD int dir = dir_store_pin(store.images.fd, sha256 ? sha256 : "");
    AUTO_JSON *details = NULL;
    if (dir < 0)
        error_errno(err, "cannot open the image '%s'", name);
    else
        details = image_json_read(dir, DETAILS, err);
    bool is_too_new = json_get_integer(details, "version") > IMAGE_VERSION;
    if (is_too_new)
        error_set(err, "a newer sealcell stored the image '%s'", name);
    if (!details || is_too_new) {
        refuse_store(&store, err);
        return NULL;
    }
    const char *place = path_join(arena, store.images.path, sha256);
    const char *working_dir = json_get_string(details, "working_dir");
    bool has_private = faccessat(dir, FULL_ROOT, F_OK, 0) == 0;
    struct image *image = arena_alloc(arena, sizeof *image);
    *image = (struct image){.name = reference,
                            .digest = arena_printf(arena, "sha256:%s", sha256),
                            .root = path_join(arena, place, ROOT),
                            .full_root = path_join(arena, place, has_private ? FULL_ROOT : ROOT),
                            .working_dir = working_dir ? arena_strdup(arena, working_dir) : NULL,
                            .dir = fd_take(&dir)};
    read_env(arena, json_object_get(details, "env"), image);
    return image;
}

struct image *image_open(struct arena *arena, const char *state_dir, const char *reference,
                         struct error *err)
{
    return open_image(arena, state_dir, reference, NULL, err);
}

struct image *image_open_for(struct arena *arena, const char *state_dir,
                             const struct policy *policy, const char *held, struct error *err)
{
    struct image *image = open_image(arena, state_dir, policy->image, held, err);
    if (image && policy->appears_as_root.set)
        image->root = image->full_root;
    return image;
}
