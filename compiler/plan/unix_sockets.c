/*
 * The kernel lists a socket under the name that it was bound to, which need not lead to it. A
 * server may rename its socket into place, as ssh does, so where the name is gone, every socket in
 * that folder counts. A relative name is tried from the working folder of every process.
 */
#include "compiler/plan/unix_sockets.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/path.h"
#include "base/fs/resolve.h"
#include "base/json.h"

enum {
    FIELDS_BEFORE_NAME = 7 /* in a line of /proc/net/unix */
};

struct socket_search {
    const struct plan *plan;
    path_test *is_wanted;
    json_t *seen_dirs;
    string_list found, relative_names;
};

static bool is_new(json_t *seen, const char *text)
{
    return !json_object_get(seen, text) &&
           json_object_set_new_nocheck(seen, text, json_true()) == 0;
}

/* Returns whether there is a socket, wanted or not. */
static bool add_socket(struct socket_search *search, const char *path)
{
    struct arena *arena = search->plan->arena;
    char resolved[PATH_MAX];
    struct stat status;
    if (stat(path, &status) < 0 || !S_ISSOCK(status.st_mode) || !realpath(path, resolved))
        return false;
    if (search->is_wanted(search->plan, resolved))
        LIST_PUSH(arena, search->found, arena_strdup(arena, resolved));
    return true;
}

static void follow_name(struct socket_search *search, const char *path)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_DIR struct dir_reader reader = {0};
    char dir[PATH_MAX];
    if (add_socket(search, path) || !realpath(path_parent(&arena, path), dir) ||
        !search->is_wanted(search->plan, dir) || !is_new(search->seen_dirs, dir) ||
        dir_open(&reader, AT_FDCWD, dir) < 0)
        return;
    while (dir_next(&reader) > 0)
        if (reader.type == DT_SOCK || reader.type == DT_UNKNOWN)
            add_socket(search, path_join(&arena, dir, reader.name));
}

static int take_as_written(void *context, struct path_step *step)
{
    (void)context;
    (void)step;
    return 0;
}

/* It touches only what is wanted, since any process may be in a file system that hangs. */
static void follow_relative_names(struct socket_search *search, const char *working_dir)
{
    const struct link_resolver lexical = {.look_up = take_as_written};
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer clean = {0};
    LIST_EACH (name, search->relative_names) {
        const char *path = path_join(&arena, working_dir, *name);
        if (resolve_links(&lexical, path, &clean) == 0 &&
            search->is_wanted(search->plan, clean.data))
            follow_name(search, path);
    }
}

static void search_working_dirs(struct socket_search *search)
{
    AUTO_JSON *seen = json_object();
    AUTO_DIR struct dir_reader proc = {0};
    if (dir_open(&proc, AT_FDCWD, "/proc") < 0)
        return;
    while (dir_next(&proc) > 0) {
        char link[NAME_MAX + sizeof "/cwd"], dir[PATH_MAX] = "";
        snprintf(link, sizeof link, "%s/cwd", proc.name);
        if (readlinkat(proc.fd, link, dir, sizeof dir - 1) > 0 && is_new(seen, dir))
            follow_relative_names(search, dir);
    }
}

/* Empty for a socket that has none. */
static const char *name_in(char *line)
{
    line[strcspn(line, "\n")] = '\0';
    for (int field = 0; field < FIELDS_BEFORE_NAME; field++) {
        line += strspn(line, " ");
        line += strcspn(line, " ");
    }
    return line + (*line == ' ');
}

string_list unix_socket_paths(const struct plan *plan, path_test *is_wanted)
{
    AUTO_JSON *names = json_object();
    AUTO_JSON *dirs = json_object();
    struct socket_search search = {plan, is_wanted, dirs};
    char line[PATH_MAX];
    FILE *table = fopen("/proc/net/unix", "re");
    if (!table)
        return search.found;
    (void)!fgets(line, sizeof line, table); /* the heading */
    while (fgets(line, sizeof line, table)) {
        const char *name = name_in(line);
        /* An abstract name starts with @. Each connection repeats its server's name. */
        if (!*name || *name == '@' || !is_new(names, name))
            continue;
        if (*name == '/')
            follow_name(&search, name);
        else
            LIST_PUSH(plan->arena, search.relative_names, arena_strdup(plan->arena, name));
    }
    fclose(table);
    if (search.relative_names.count > 0)
        search_working_dirs(&search);
    return search.found;
}
