#include "backends/gvisor/runsc.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/gvisor/gvisor.h"
#include "base/fs/path.h"
#include "base/ipc/spawn.h"
#include "base/text.h"

#define INSTALL_REMEDY "sudo apt-get install runsc, or set SEALCELL_RUNSC to its path"
#define FIRST_WITH_DIRECTFS "20230306"
#define VERSION_PREFIX "runsc version "
/* A symlink, because one is written and read atomically. It holds a stamp, then the version. */
#define VERSION_CACHE "runsc-version"

enum {
    VERSION_TIMEOUT_MS = 60000, /* runsc is large, and slow to load from a cold or busy disk */
    MAX_VERSION_LENGTH = 100
};

const char *runsc_named_path(void)
{
    const char *path = getenv("SEALCELL_RUNSC");
    return path && *path ? path : NULL;
}

static const char *locate(struct arena *arena, struct error *err)
{
    static const char *const places[] = {"/usr/local/bin/runsc", "/usr/bin/runsc"};
    const char *chosen = runsc_named_path();
    if (chosen)
        return path_from_here(arena, chosen);
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (access(places[i], F_OK) == 0)
            return places[i];
    error_set(err, "runsc is not installed");
    return NULL;
}

static const char *ask_version(struct arena *arena, const char *path, struct error *err)
{
    char text[1024] = "";
    const char *words[] = {path, "--version"};
    struct spawn_output output = {text, sizeof text - 1};
    if (spawn_run((struct spawn){.argv = {words, COUNT_OF(words)}}, VERSION_TIMEOUT_MS, -1, &output,
                  err) < 0) {
        error_context(err, "runsc does not say its version");
        return NULL;
    }
    const char *version = text + strlen(VERSION_PREFIX);
    size_t length = strcspn(version, "\r\n");
    if (text_starts_with(text, VERSION_PREFIX) && length > 0 && length <= MAX_VERSION_LENGTH &&
        utf8_is_valid(version, length))
        return arena_strndup(arena, version, length);
    error_set(err, "%s is not runsc", path);
    return NULL;
}

/* The version is cached, since running runsc for it costs a fifth of a whole task. */
static const char *version_of(struct arena *arena, const char *path, int cache_dir,
                              struct error *err)
{
    struct stat file;
    if (stat(path, &file) < 0) {
        error_errno(err, "cannot find runsc at %s", path);
        return NULL;
    }
    const char *stamp =
        arena_printf(arena, "1 %ju %ju %jd.%ld ", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino,
                     (intmax_t)file.st_ctim.tv_sec, file.st_ctim.tv_nsec);
    char cached[2 * MAX_VERSION_LENGTH] = "";
    if (readlinkat(cache_dir, VERSION_CACHE, cached, sizeof cached - 1) > 0 &&
        text_starts_with(cached, stamp))
        return arena_strdup(arena, cached + strlen(stamp));
    const char *version = ask_version(arena, path, err);
    if (version && (unlinkat(cache_dir, VERSION_CACHE, 0) == 0 || errno == ENOENT))
        (void)!symlinkat(arena_printf(arena, "%s%s", stamp, version), cache_dir, VERSION_CACHE);
    return version;
}

/* As runsc does, this looks beside the program itself, and not beside a link to it. */
static const char *find_programs(struct arena *arena, const char *path)
{
    char resolved[PATH_MAX];
    if (!realpath(path, resolved))
        return NULL;
    const char *dir = path_join(arena, dirname(resolved), RUNSC_PROGRAMS);
    return access(dir, F_OK) == 0 ? dir : NULL;
}

/*
 * A version holds a date, as in "release-20240729.0". One that has none counts as new: an old runsc
 * then refuses the flag, where a new one would silently use directfs.
 */
static bool has_directfs(const char *version)
{
    for (const char *at = version; *at; at++)
        if (strspn(at, "0123456789") == strlen(FIRST_WITH_DIRECTFS) && text_starts_with(at, "20"))
            return strcmp(at, FIRST_WITH_DIRECTFS) >= 0;
    return true;
}

int runsc_find(struct arena *arena, int cache_dir, struct runsc *out, struct error *err)
{
#ifndef __x86_64__
    return error_coded(err, ERROR_BACKEND_UNAVAILABLE, "the gvisor backend runs only on x86-64");
#endif
    out->path = locate(arena, err);
    out->version = out->path ? version_of(arena, out->path, cache_dir, err) : NULL;
    if (out->version) {
        out->programs = find_programs(arena, out->path);
        out->has_directfs = has_directfs(out->version);
        return 0;
    }
    error_remedy(err, INSTALL_REMEDY);
    return error_classify(err, ERROR_BACKEND_UNAVAILABLE);
}
