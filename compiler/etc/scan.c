/*
 * A task sees:
 * - a file that matches dpkg's or ucf's digest, or its template in /usr/share;
 * - the shipped version of an edited file, if that can be recovered: from .dpkg-dist or ucf's
 *   cache, or by removing appended lines or a few inserted ones (shipped.c);
 * - the known settings of the files in filter.c;
 * - a link to something that it sees, or an alternative.
 *
 * It never sees a file that is not world-readable, nor ucf's files for a package that asks for a
 * password, unless they equal their template.
 *
 * A task without mounts reads the host's unchanged files directly. So it sees edits that are made
 * in place, and can list the names of hidden files beside them. The rule for a host without dpkg is
 * tested only on Debian, with dpkg's database hidden.
 */
#include "compiler/etc/scan.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/text.h"
#include "compiler/etc/filter.h"
#include "compiler/policy/path_search.h"

enum {
    MAX_FILE_BYTES = 4 << 20,
    MAX_ENTRIES = 50000,
    MAX_DEPTH = 16,
};

/* These boot and run the machine, so a task has no use for them. Each is a name in /etc. */
#define MACHINE_SETTINGS                                                                           \
    "@(NetworkManager|apparmor*|cron*|dhcp|grub.d|init.d|initramfs-tools|kernel|logcheck|"         \
    "logrotate*|modprobe.d|modules*|network|pam.*|ppp|rc?.d|security|sysctl*|systemd|udev|"        \
    "update-motd.d)"

/* Without a package database, these folders and files are taken to be the distribution's. */
#define ASSUMED_SHIPPED                                                                            \
    "/etc/@(crypto-policies/*|fonts/*|inputrc|java*/*|maven/m2.conf|mime.types|os-release|"        \
    "protocols|python3.*/*|services)"

#define SYSTEM_FOLDERS "/@(usr|bin|sbin|lib|lib32|lib64|libx32)?(/*)"

struct etc_scan {
    struct arena *arena;
    struct shipped *shipped;
    etc_entry_list skipped, entries;
};

static int64_t stamp_of(const struct stat *status)
{
    const int64_t facts[] = {(int64_t)status->st_dev, (int64_t)status->st_ino, status->st_size,
                             status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
    struct digest digest;
    unsigned char bytes[SHA256_DIGEST_SIZE];
    int64_t stamp;
    digest_begin(&digest);
    digest_add(&digest, facts, sizeof facts);
    digest_end_raw(&digest, bytes);
    memcpy(&stamp, bytes, sizeof stamp);
    return stamp;
}

int64_t etc_stamp_of_path(const char *path)
{
    struct stat status;
    return lstat(path, &status) < 0 ? 0 : stamp_of(&status);
}

static void show(struct arena *arena, struct etc_entry *entry, enum etc_kind kind,
                 const char *bytes, size_t length)
{
    entry->kind = kind;
    entry->text = memcpy(arena_alloc(arena, length + 1), bytes, length);
    entry->length = length;
}

static void judge_content(struct etc_scan *scan, struct etc_entry *entry, const struct buffer *file)
{
    const char *bytes = buffer_text(file);
    const struct etc_filter *filter = etc_filter_for(entry->path);
    if (shipped_has(scan->shipped, entry->path, file) ||
        (!shipped_has_database(scan->shipped) && glob_matches(ASSUMED_SHIPPED, entry->path))) {
        show(scan->arena, entry, ETC_FILE, bytes, file->length);
        return;
    }
    AUTO_BUFFER struct buffer kept = {0};
    entry->package = shipped_package(scan->shipped, entry->path);
    if (filter) {
        entry->has_all_settings = etc_filter_apply(filter, file, &kept);
        if (kept.length == file->length)
            entry->package = NULL;
        if (kept.length > strspn(buffer_text(&kept), " \t\r\n"))
            show(scan->arena, entry, kept.length == file->length ? ETC_FILE : ETC_REDUCED,
                 kept.data, kept.length);
    } else if (shipped_find_original(scan->shipped, entry->path, file, &kept)) {
        show(scan->arena, entry, ETC_REDUCED, buffer_text(&kept), kept.length);
    }
}

/* The mode and the stamp are those of the descriptor, so they belong to the bytes that are read. */
static void judge_file(struct etc_scan *scan, struct etc_entry *entry)
{
    AUTO_FD int fd =
        fd_open_resolving(AT_FDCWD, entry->path, O_RDONLY | O_NONBLOCK, 0, RESOLVE_NO_SYMLINKS);
    AUTO_BUFFER struct buffer file = {0};
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        !(status.st_mode & S_IROTH) || fd_read_all(fd, MAX_FILE_BYTES, &file) < 0)
        return;
    entry->stamp = stamp_of(&status);
    judge_content(scan, entry, &file);
}

static bool is_skipped(const struct etc_scan *scan, const char *path)
{
    LIST_EACH (entry, scan->skipped)
        if (text_equal(entry->path, path))
            return true;
    return false;
}

static void add_tree(struct etc_scan *scan, const char *path, unsigned depth)
{
    struct stat status;
    if (scan->entries.count >= MAX_ENTRIES || lstat(path, &status) < 0)
        return;
    struct etc_entry entry = {.path = path, .kind = ETC_HIDDEN, .stamp = stamp_of(&status)};
    string_list names = {0};
    char target[PATH_MAX];
    ssize_t length = S_ISLNK(status.st_mode) ? readlink(path, target, sizeof target) : -1;
    if (length > 0)
        show(scan->arena, &entry, ETC_LINK, target, (size_t)length);
    else if (S_ISREG(status.st_mode) && (status.st_mode & S_IROTH))
        judge_file(scan, &entry);
    else if (S_ISDIR(status.st_mode) && (status.st_mode & S_IROTH) && (status.st_mode & S_IXOTH) &&
             depth < MAX_DEPTH && dir_list(scan->arena, AT_FDCWD, path, &names) == 0)
        entry.kind = ETC_DIR;
    LIST_PUSH(scan->arena, scan->entries, entry);
    LIST_EACH (name, names) {
        const char *member = path_join(scan->arena, path, *name);
        if ((depth > 0 || !glob_matches(MACHINE_SETTINGS, *name)) && !is_skipped(scan, member))
            add_tree(scan, member, depth + 1);
    }
}

/* An alternative may name a program elsewhere, such as in /opt, which a policy can grant. */
static bool leads_to_something_shown(const struct etc_scan *scan, const char *link)
{
    char end[PATH_MAX];
    if (!realpath(link, end))
        return false;
    if (glob_matches(SYSTEM_FOLDERS, end) || path_is_within(link, "/etc/alternatives"))
        return true;
    const struct etc_entry *entry = PATH_LIST_COVERING(scan->entries, end);
    return entry && text_equal(entry->path, end) && entry->kind != ETC_HIDDEN;
}

/* A program may fail if a folder that it includes, such as conf.d, is missing. */
static bool is_worth_showing(const struct etc_entry *dir, const struct etc_entry *end)
{
    const struct etc_entry *member = dir + 1;
    for (; member < end && path_is_within(member->path, dir->path); member++)
        if (member->kind != ETC_HIDDEN)
            return true;
    return glob_matches("/etc?(/*.d)", dir->path) ||
           (member == dir + 1 && glob_matches("/etc/*/*", dir->path));
}

etc_entry_list etc_scan(struct arena *arena, etc_entry_list skipped)
{
    AUTO_ARENA struct arena scratch = {0};
    struct etc_scan scan = {.arena = arena, .shipped = shipped_load(&scratch), .skipped = skipped};
    add_tree(&scan, "/etc", 0);
    LIST_EACH (entry, scan.entries) {
        if (entry->package)
            entry->package = arena_strdup(arena, entry->package);
        if (entry->kind == ETC_LINK && !leads_to_something_shown(&scan, entry->path))
            entry->kind = ETC_HIDDEN;
    }
    for (size_t i = scan.entries.count; i-- > 0;) {
        struct etc_entry *entry = &scan.entries.items[i];
        if (entry->kind == ETC_DIR &&
            !is_worth_showing(entry, scan.entries.items + scan.entries.count))
            entry->kind = ETC_HIDDEN;
    }
    return scan.entries;
}
