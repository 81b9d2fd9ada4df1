#include "backends/microvm/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"
#include "compiler/etc/view.h"

#define CURRENT "current"
#define NAME_START "abcdefghijklmnopqrstuvwxyz0123456789"

enum {
    MAX_IMAGE_ROOTS = 8,
    EROFS_TIMEOUT_MS = 30 * 60 * 1000
};

struct assembly {
    struct arena *arena;
    const struct parts_request *request;
    const char *previous;
    int interrupt;
    bool is_unchanged;
};

struct conversion {
    struct arena *arena;
    const char *dir;
    int interrupt;
};

static int open_current(const struct cache_dir *guests, struct cache_entry *out, struct error *err)
{
    const char *link = path_join(guests->arena, guests->path, CURRENT);
    /* A build may replace it between the two steps. */
    for (int attempt = 0; attempt < 2; attempt++) {
        char key[NAME_MAX + 1] = "";
        if (readlink(link, key, sizeof key - 1) < 0)
            break;
        if (cache_dir_find(guests, key, out, err) == 0)
            return 0;
        if (err->errnum != ENOENT)
            return error_remedy(err, "run 'sealcell guest build'");
    }
    return error_coded(err, ERROR_NO_GUEST,
                       "the microvm backend has no guest yet; run 'sealcell guest build'");
}

int parts_open(struct arena *arena, struct cache_entry *out, struct error *err)
{
    struct cache_dir guests;
    return cache_dir_open(arena, CACHE_DIR_GUESTS, 1, &guests, err) < 0
               ? -1
               : open_current(&guests, out, err);
}

static int make_erofs(void *context, const char *path, json_t *details, struct error *err)
{
    (void)details;
    const struct conversion *conversion = context;
    const char *words[] = {"mkfs.erofs",
                           "--quiet",
                           "--all-root",
                           "-x-1",
                           path_join(conversion->arena, path, PART_ROOT),
                           conversion->dir};
    struct spawn spawn = {.argv = {words, COUNT_OF(words)}, .inherits_environment = true};
    if (spawn_run(spawn, EROFS_TIMEOUT_MS, conversion->interrupt, NULL, err) == 0)
        return 0;
    if (err->errnum == ENOENT)
        error_remedy(err, "install erofs-utils");
    return error_context(err, "cannot pack the guest's root into %s", path);
}

int parts_open_image(struct arena *arena, const struct image *image, int interrupt,
                     struct cache_entry *out, struct error *err)
{
    struct cache_dir roots;
    struct conversion conversion = {arena, image->root, interrupt};
    if (cache_dir_open(arena, CACHE_DIR_ROOTS, MAX_IMAGE_ROOTS, &roots, err) < 0)
        return -1;
    /* Not by digest alone: the tree that an older version stored shows the private files. */
    const char *tree =
        arena_printf(arena, "%s %s", image->digest, cache_file_identity(arena, image->root));
    char key[SHA256_HEX_SIZE];
    sha256_hex(tree, strlen(tree), key);
    return cache_dir_obtain(&roots, key, make_erofs, &conversion, interrupt, out, err);
}

static int add_digest(json_t *details, const char *key, const char *path, struct error *err)
{
    AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC);
    struct digest digest;
    char bytes[64 * 1024];
    char hex[SHA256_HEX_SIZE];
    ssize_t got = -1;
    digest_begin(&digest);
    while (file >= 0 && (got = read(file, bytes, sizeof bytes)) > 0)
        digest_add(&digest, bytes, (size_t)got);
    if (got < 0)
        return error_errno(err, "cannot read %s", path);
    digest_end(&digest, hex);
    return json_object_set_new(details, key, json_sprintf("sha256:%s", hex));
}

/* It has a process group of its own, so that an interruption ends its pipelines too. */
static int run_script(const struct assembly *assembly, const char *path, const char *etc,
                      struct error *err)
{
    struct arena *arena = assembly->arena;
    struct spawn spawn = {
        .inherits_environment = true, .fds = {-1, STDERR_FILENO, STDERR_FILENO}, .fd_count = 3};
    const char *script = spawn_find_helper(arena, "sealcell-assemble", err);
    const struct parts_request *request = assembly->request;
    const struct image *image = request->image;
    const char *const words[] = {script,
                                 path,
                                 assembly->previous,
                                 etc,
                                 request->kernel,
                                 request->modules,
                                 request->kernel_config,
                                 image ? image->root : NULL,
                                 image ? arena_printf(arena, "%s %s", image->name, image->digest)
                                       : NULL};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        LIST_PUSH(arena, spawn.argv, words[i] ? words[i] : "");
    LIST_EACH (package, request->packages)
        LIST_PUSH(arena, spawn.argv, *package);
    const struct spawn_watch watch = {.pid = script ? spawn_start(&spawn, true, err) : -1,
                                      .kills_group = true};
    if (watch.pid < 0)
        return -1;
    int status;
    spawn_wait(&watch, NO_DEADLINE, assembly->interrupt, &status, err);
    if (fd_wait(assembly->interrupt, POLLIN, 0) > 0)
        return error_set(err, "interrupted; the guest is as it was");
    return status == 0 ? 0 : error_set(err, "the guest could not be assembled, and is as it was");
}

/* The script removes its folder "work" when it is done, and this copy of /etc with it. */
static int run_script_with_etc(const struct assembly *assembly, const char *path, struct error *err)
{
    struct arena *arena = assembly->arena;
    const char *work = path_join(arena, path, "work");
    if (assembly->request->image)
        return run_script(assembly, path, NULL, err);
    if (mkdir(work, 0700) < 0)
        return error_errno(err, "cannot make %s", work);
    struct etc_view *view = etc_view_open(arena, &(struct etc_request){.cache_path = work});
    etc_view_close(view);
    if (!view->copy)
        return error_set(err, "cannot copy the settings in /etc to %s", work);
    return run_script(assembly, path, path_join(arena, view->copy, "etc"), err);
}

static void describe_image(const struct image *image, json_t *details)
{
    json_t *env = json_object();
    LIST_EACH (rule, image->env)
        json_object_set_new(env, rule->name, json_string(rule->value));
    json_object_set_new(details, "image", image_to_json(image));
    json_object_set_new(details, "env", env);
}

static int assemble(void *context, const char *path, json_t *details, struct error *err)
{
    struct assembly *assembly = context;
    struct arena *arena = assembly->arena;
    struct conversion root = {arena, path_join(arena, path, PART_ROOT_DIR), assembly->interrupt};
    char release[128];
    char now[TIMESTAMP_SIZE];
    if (run_script_with_etc(assembly, path, err) < 0)
        return -1;
    if (file_read_small(AT_FDCWD, path_join(arena, path, "release"), release, sizeof release) < 0) {
        assembly->is_unchanged = errno == ENOENT;
        return error_errno(err, "cannot read the kernel's release in %s", path);
    }
    dprintf(STDERR_FILENO, "[4/5] Packing the root\n");
    if (make_erofs(&root, path, details, err) < 0)
        return -1;
    dprintf(STDERR_FILENO, "[5/5] Taking digests\n");
    json_t *packages = json_array();
    LIST_EACH (package, assembly->request->packages)
        json_array_append_new(packages, json_string(*package));
    clock_timestamp(now);
    json_object_update_new(details, json_pack("{s:s, s:o, s:o}", "built", now, "packages", packages,
                                              "kernel_release", json_message(release)));
    if (assembly->request->image)
        describe_image(assembly->request->image, details);
    if (add_digest(details, "kernel_digest", path_join(arena, path, PART_KERNEL), err) < 0)
        return -1;
    return add_digest(details, "root_digest", path_join(arena, path, PART_ROOT), err);
}

static int check_package_names(string_list packages, struct error *err)
{
    LIST_EACH (name, packages)
        if (strspn(*name, NAME_START) == 0 || (*name)[strspn(*name, NAME_START "+-.")] != '\0')
            return error_coded(err, ERROR_INVALID_USAGE, "'%s' is not the name of a package",
                               *name);
    return 0;
}

static int empty_cache_dir(struct arena *arena, const char *name, struct error *err)
{
    struct cache_dir cache_dir;
    if (cache_dir_open(arena, name, 0, &cache_dir, err) < 0)
        return -1;
    AUTO_FD int lock = cache_dir_lock(&cache_dir, -1, err);
    if (lock < 0)
        return -1;
    unlinkat(lock, CURRENT, 0);
    return cache_dir_sweep(&cache_dir, 0, err);
}

int parts_remove(struct arena *arena, bool keeps_guest, struct error *err)
{
    cache_recover(arena);
    if (empty_cache_dir(arena, CACHE_DIR_TEMPLATES, err) < 0 ||
        empty_cache_dir(arena, CACHE_DIR_ROOTS, err) < 0 ||
        empty_cache_dir(arena, CACHE_DIR_PROBES, err) < 0)
        return -1;
    return keeps_guest ? 0 : empty_cache_dir(arena, CACHE_DIR_GUESTS, err);
}

static int make_current(int guests, const char *key, struct error *err)
{
    unlinkat(guests, "next", 0);
    if (symlinkat(key, guests, "next") < 0 || renameat(guests, "next", guests, CURRENT) < 0)
        return error_errno(err, "cannot put the new guest in place");
    return 0;
}

int parts_build(struct arena *arena, const struct parts_request *request, int interrupt,
                bool *changed, struct error *err)
{
    struct cache_dir guests;
    if (check_package_names(request->packages, err) < 0 ||
        cache_dir_open(arena, CACHE_DIR_GUESTS, 1, &guests, err) < 0)
        return -1;
    AUTO_FD int lock = cache_dir_lock(&guests, interrupt, err);
    if (lock < 0)
        return -1;
    AUTO_CACHE_ENTRY struct cache_entry current = CACHE_ENTRY_NONE;
    struct assembly assembly = {arena, request, "/nonexistent", interrupt};
    if (open_current(&guests, &current, err) == 0)
        assembly.previous = current.path;
    char key[17];
    random_hex(key, sizeof key);
    *changed = cache_dir_make(&guests, key, assemble, &assembly, err) == 0;
    if (!*changed && !assembly.is_unchanged)
        return -1;
    if (*changed && (make_current(lock, key, err) < 0 || open_current(&guests, &current, err) < 0 ||
                     empty_cache_dir(arena, CACHE_DIR_TEMPLATES, err) < 0))
        return -1;
    return cache_dir_sweep(&guests, 0, err);
}
