#include "backends/linux/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"

#define RESERVATION_FORMAT RESERVATIONS "/uid-%u"

enum {
    RESERVE_ATTEMPTS = 64
};

/* Ranges that systemd's allocation leaves unused. The second fits a container's 65536 ids. */
static const struct uid_range candidates[] = {{0x70000000, 1U << 24}, {60706, 478}};

struct map_line {
    unsigned long inner, outer, count;
};

static bool next_map_line(char **text, struct map_line *line)
{
    line->inner = strtoul(*text, text, 10);
    line->outer = strtoul(*text, text, 10);
    line->count = strtoul(*text, text, 10);
    return line->count > 0;
}

static bool map_holds(char *map, struct uid_range range)
{
    for (struct map_line line; next_map_line(&map, &line);)
        if (line.inner <= range.first && range.first + range.count <= line.inner + line.count)
            return true;
    return false;
}

static bool root_is_an_ordinary_user_outside(char *map)
{
    for (struct map_line line; next_map_line(&map, &line);)
        if (line.inner == 0)
            return line.outer != 0;
    return false;
}

int identity_find_range(struct uid_range *range, struct error *err)
{
    *range = (struct uid_range){0};
    if (geteuid() != 0)
        return 0;
    char uids[4096];
    char gids[4096];
    if (file_read_small(AT_FDCWD, "/proc/self/uid_map", uids, sizeof uids) < 0 ||
        file_read_small(AT_FDCWD, "/proc/self/gid_map", gids, sizeof gids) < 0) {
        if (errno != ENOENT)
            return error_errno(err, "cannot read this process's uid map");
        *range = candidates[0]; /* the kernel has no user namespaces */
        return 0;
    }
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        if (map_holds(uids, candidates[i]) && map_holds(gids, candidates[i])) {
            *range = candidates[i];
            return 0;
        }
    }
    if (root_is_an_ordinary_user_outside(uids))
        return 0;
    return error_set(err, "this user namespace has no uid but root's, and a task never runs as "
                          "root; map at least 65536 ids, or run sealcell as an ordinary user");
}

int identity_prepare_reservations(struct arena *arena, const char **dir, struct error *err)
{
    char resolved[PATH_MAX];
    if (!realpath(RESERVATIONS, resolved) &&
        ((mkdir(RESERVATIONS, 0700) < 0 && errno != EEXIST) || !realpath(RESERVATIONS, resolved)))
        return error_errno(err, "cannot make %s, where tasks' uids are reserved", RESERVATIONS);
    *dir = arena_strdup(arena, resolved);
    return 0;
}

int identity_reserve(struct uid_range range, const char *sandbox_id, struct ledger *ledger,
                     struct identity *out, struct error *err)
{
    *out = (struct identity){geteuid(), getegid()};
    if (range.count == 0)
        return 0;
    for (int attempt = 0; attempt < RESERVE_ATTEMPTS; attempt++) {
        uid_t uid = range.first + randombytes_uniform(range.count);
        char link[64];
        snprintf(link, sizeof link, RESERVATION_FORMAT, uid);
        if (ledger_add(ledger,
                       json_pack("{s:s, s:s, s:I, s:s}", "kind", "uid", "name", link, "uid",
                                 (json_int_t)uid, "holder", sandbox_id),
                       err) < 0)
            return -1;
        if (symlink(sandbox_id, link) == 0) {
            *out = (struct identity){uid, uid};
            return 0;
        }
        if (errno != EEXIST)
            return error_errno(err, "cannot reserve a uid in %s", RESERVATIONS);
    }
    return error_set(err, "the uids for tasks are nearly all taken; try 'sealcell recover'");
}

int identity_is_reserved(const char *link, const char *sandbox_id)
{
    char holder[NAME_MAX + 1] = "";
    if (readlink(link, holder, sizeof holder - 1) < 0)
        return errno == ENOENT ? 0 : -1;
    return text_equal(holder, sandbox_id);
}

int identity_has_passed_on(uid_t uid, const char *sandbox_id)
{
    char link[64];
    struct stat status;
    snprintf(link, sizeof link, RESERVATION_FORMAT, uid);
    if (lstat(link, &status) < 0)
        return errno == ENOENT ? 0 : -1;
    int is_reserved = identity_is_reserved(link, sandbox_id);
    return is_reserved < 0 ? -1 : !is_reserved;
}
