#include "compiler/plan/unix_sockets.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

string_list unix_socket_paths(struct arena *arena)
{
    string_list paths = {0};
    FILE *table = fopen("/proc/net/unix", "re");
    if (!table)
        return paths;
    for (char line[PATH_MAX]; fgets(line, sizeof line, table);) {
        char resolved[PATH_MAX];
        struct stat status;
        line[strcspn(line, "\n")] = '\0';
        const char *path = strstr(line, " /");
        if (path && realpath(path + 1, resolved) && stat(resolved, &status) == 0 &&
            S_ISSOCK(status.st_mode))
            LIST_PUSH(arena, paths, arena_strdup(arena, resolved));
    }
    fclose(table);
    return paths;
}
