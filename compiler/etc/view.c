/*
 * Keeps the view in the cache folder. Each copy is an entry of a directory store, with the tree
 * and an index. A link beside the store names the newest copy, and the key that it was made for.
 *
 * The key covers the few paths that change when packages, certificates or alternatives do, so it is
 * cheap enough for every start. All other paths are compared once the link is a minute old. A copy
 * that is out of date holds nothing that the task could not see before, so that delay leaks
 * nothing.
 */
#include "compiler/etc/view.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/boot_id.h"
#include "base/fs/dir.h"
#include "base/fs/dir_store.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/wire.h"
#include "base/text.h"
#include "compiler/etc/filter.h"
#include "compiler/etc/scan.h"
#include "compiler/policy/path_search.h"

/* Change this with the index's layout, or with the code that decides what is shown. */
#define FORMAT "sealcell-etc-2"
#define STORE "etc"
#define NEWEST "etc-newest"
#define INDEX "index"
#define TEMP_PREFIX "draft-"

enum {
    RECHECK_SECONDS = 60,
    MAX_INDEX_BYTES = 64 << 20,
    COPY_NAME_SIZE = 17,
};

static const char *const key_paths[] = {
    "/etc",           "/etc/alternatives", "/etc/gitconfig",
    "/etc/ssl/certs", DPKG_STATUS,         "/etc/pki/ca-trust/extracted/pem",
};

/* A copy is not synced, and a backup may not keep its links, so the key says where it was made. */
static void make_key(const struct etc_request *request, int cache, char key[SHA256_HEX_SIZE])
{
    struct digest digest;
    struct error ignored;
    char boot_id[BOOT_ID_SIZE] = "";
    struct stat folder = {0};
    boot_id_read(boot_id, &ignored);
    fstat(cache, &folder);
    digest_begin(&digest);
    digest_add(&digest, FORMAT, sizeof FORMAT);
    etc_filters_add_to_digest(&digest);
    digest_add(&digest, boot_id, sizeof boot_id);
    digest_add(&digest, &folder.st_ino, sizeof folder.st_ino);
    for (size_t i = 0; i < COUNT_OF(key_paths); i++) {
        int64_t stamp = etc_stamp_of_path(key_paths[i]);
        digest_add(&digest, &stamp, sizeof stamp);
    }
    LIST_EACH (file, request->generated)
        digest_add(&digest, file->text, strlen(file->text) + 1);
    digest_end(&digest, key);
}

static void move_entries(struct wire *wire, etc_entry_list *entries)
{
    WIRE_LIST(wire, *entries);
    LIST_EACH (entry, *entries) {
        WIRE_TEXT(wire, entry->path);
        WIRE_RANGE(wire, entry->kind, 0, ETC_HIDDEN);
        WIRE_TEXT(wire, entry->package);
        WIRE_NUMBER(wire, entry->has_all_settings);
        WIRE_NUMBER(wire, entry->stamp);
        if (entry->kind == ETC_LINK)
            WIRE_TEXT(wire, entry->text);
        wire->failed |= !entry->path || (entry->kind == ETC_LINK && !entry->text);
    }
}

static bool load_index(struct etc_view *view)
{
    if (view->has_entries)
        return true;
    AUTO_FD int fd = openat(view->pin, INDEX, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    AUTO_BUFFER struct buffer index = {0};
    if (fd < 0 || fd_read_all(fd, MAX_INDEX_BYTES, &index) < 0)
        return false;
    struct wire wire = {
        .next = (const uint8_t *)index.data, .left = index.length, .arena = view->arena};
    etc_entry_list entries = {0};
    move_entries(&wire, &entries);
    view->has_entries = wire_was_read_whole(&wire);
    if (view->has_entries)
        view->entries = entries;
    return view->has_entries;
}

etc_entry_list etc_view_entries(struct etc_view *view)
{
    view->lost_index |= !load_index(view);
    return view->entries;
}

const struct etc_entry *etc_view_find(struct etc_view *view, const char *path)
{
    if (!path_is_within(path, "/etc"))
        return NULL;
    etc_entry_list entries = etc_view_entries(view);
    const struct etc_entry *entry = PATH_LIST_COVERING(entries, path);
    return entry && text_equal(entry->path, path) && entry->kind != ETC_HIDDEN ? entry : NULL;
}

bool etc_view_matches_host_files(struct etc_view *view)
{
    if (!load_index(view))
        return false;
    LIST_EACH (entry, view->entries)
        if (entry->kind == ETC_FILE && entry->stamp != etc_stamp_of_path(entry->path))
            return false;
    return true;
}

/* A link cannot change without its folder changing. */
static bool matches_host(struct etc_view *view)
{
    if (!load_index(view))
        return false;
    LIST_EACH (entry, view->entries)
        if (entry->kind != ETC_LINK && entry->stamp != etc_stamp_of_path(entry->path))
            return false;
    return true;
}

static bool is_due_for_recheck(int cache_dir)
{
    struct stat status;
    return fstatat(cache_dir, NEWEST, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
           llabs(time(NULL) - status.st_mtime) >= RECHECK_SECONDS;
}

static bool open_newest(struct etc_view *view, const struct etc_request *request, int cache,
                        const char *key)
{
    char link[SHA256_HEX_SIZE + COPY_NAME_SIZE] = "";
    if (readlinkat(cache, NEWEST, link, sizeof link - 1) < 0 || !text_starts_with(link, key))
        return false;
    const char *name = path_join(view->arena, STORE, link + strlen(key));
    view->pin = dir_store_pin(cache, name);
    view->copy = path_join(view->arena, request->cache_path, name);
    if (view->pin < 0)
        return false;
    if (!is_due_for_recheck(cache))
        return !request->uses_host_files || etc_view_matches_host_files(view);
    if (!matches_host(view))
        return false;
    utimensat(cache, NEWEST, NULL, AT_SYMLINK_NOFOLLOW);
    return true;
}

static int write_file(int dir, const char *path, const char *bytes, size_t length)
{
    AUTO_FD int fd = openat(dir, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    return fd < 0 || fchmod(fd, 0644) < 0 ? -1 : fd_write_all(fd, bytes, length);
}

/* The task's uid is not the owner's, so the modes may not depend on the umask. */
static int write_entry(int root, const struct etc_entry *entry)
{
    const char *path = entry->path + 1;
    switch (entry->kind) {
    case ETC_DIR:
        return mkdirat(root, path, 0755) < 0 ? -1 : fchmodat(root, path, 0755, 0);
    case ETC_LINK:
        return symlinkat(entry->text, root, path);
    case ETC_HIDDEN:
        return 0;
    default:
        return write_file(root, path, entry->text, entry->length);
    }
}

/* A link does not count, since it could lead out of the copy. */
static bool has_dir_for(etc_entry_list entries, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    const char *parent = path_parent(&arena, path);
    LIST_EACH (entry, entries)
        if (text_equal(entry->path, parent))
            return entry->kind == ETC_DIR;
    return false;
}

static int write_copy(int root, etc_entry_list entries, etc_entry_list generated)
{
    LIST_EACH (entry, entries)
        if (write_entry(root, entry) < 0)
            return -1;
    LIST_EACH (entry, generated)
        if (has_dir_for(entries, entry->path) && write_entry(root, entry) < 0)
            return -1;
    AUTO_BUFFER struct buffer index = {0};
    struct wire wire = {.out = &index};
    move_entries(&wire, &entries);
    return write_file(root, INDEX, index.data, index.length) < 0 ? -1 : fchmod(root, 0755);
}

static void remove_unused_copies(const struct dir_store *store)
{
    struct error ignored;
    string_list names;
    dir_list(store->arena, store->fd, ".", &names);
    LIST_EACH (name, names) {
        AUTO_FD int claim =
            text_starts_with(*name, TEMP_PREFIX) ? -1 : dir_store_claim(store->fd, *name);
        if (claim >= 0)
            renameat(store->fd, *name, store->fd,
                     arena_printf(store->arena, TEMP_PREFIX "%s", *name));
    }
    dir_store_sweep(store, &ignored);
}

static void store_copy(struct etc_view *view, const struct etc_request *request, int cache,
                       const char *key)
{
    struct arena *arena = view->arena;
    AUTO_DIR_STORE struct dir_store store = DIR_STORE_NONE;
    AUTO_TEMP_DIR struct temp_dir draft = TEMP_DIR_NONE;
    struct error ignored;
    char name[COPY_NAME_SIZE];
    random_hex(name, sizeof name);
    if (dir_store_open(&store, arena, path_join(arena, request->cache_path, STORE), TEMP_PREFIX) <
        0)
        return;
    remove_unused_copies(&store);
    if (dir_store_stage(&store, &draft) < 0)
        return;
    if (write_copy(draft.fd, view->entries, request->generated) < 0 ||
        dir_store_commit(&store, &draft, name, DIR_STORE_NO_SYNC) < 0) {
        dir_store_delete(&store, &draft, &ignored);
        return;
    }
    view->pin = dir_store_pin(store.fd, name);
    if (view->pin < 0)
        return;
    view->copy = path_join(arena, store.path, name);
    /* If another writer comes between these calls, its copy is as good. */
    unlinkat(cache, NEWEST, 0);
    (void)!symlinkat(arena_printf(arena, "%s%s", key, name), cache, NEWEST);
}

struct etc_view *etc_view_open(struct arena *arena, const struct etc_request *request)
{
    struct etc_view *view = arena_alloc(arena, sizeof *view);
    char key[SHA256_HEX_SIZE];
    view->arena = arena;
    view->pin = -1;
    AUTO_FD int cache = request->cache_path ? fd_open_dir(AT_FDCWD, request->cache_path) : -1;
    make_key(request, cache, key);
    if (cache >= 0 && open_newest(view, request, cache, key))
        return view;
    etc_view_close(view);
    *view = (struct etc_view){.arena = arena,
                              .pin = -1,
                              .has_entries = true,
                              .entries = etc_scan(arena, request->generated)};
    if (cache >= 0)
        store_copy(view, request, cache, key);
    return view;
}

void etc_view_close(struct etc_view *view)
{
    fd_close(&view->pin);
}
