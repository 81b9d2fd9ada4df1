/*
 * To add a monitor, make a folder here that defines one `struct machine_monitor` (machine.h). Give
 * it a row in this file, a declaration in monitors.h, and a place among the relay's folders in
 * mk/programs.mk.
 */
#include "backends/microvm/monitors.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "base/ipc/spawn.h"
#include "base/text.h"

#define MONITOR_VARIABLE "SEALCELL_MONITOR"

enum {
    VERSION_TIMEOUT_MS = 60000
};

/* The first is the default. */
static const struct machine_monitor *const monitors[] = {&qemu_monitor, &firecracker_monitor};

/* An empty variable counts as unset. */
static const char *read_variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

const struct machine_monitor *machine_monitor_find(const char *name, struct error *err)
{
    const char *wanted = name ?: read_variable(MONITOR_VARIABLE);
    AUTO_BUFFER struct buffer names = {0};
    for (size_t i = 0; i < COUNT_OF(monitors); i++) {
        if (!wanted || text_equal(monitors[i]->name, wanted))
            return monitors[i];
        buffer_printf(&names, "%s%s", i > 0 ? " or " : "", monitors[i]->name);
    }
    error_set(err, "%s is '%.100s'; use %s", name ? "the monitor" : MONITOR_VARIABLE, wanted,
              buffer_text(&names));
    return NULL;
}

const char *machine_monitor_path(struct arena *arena, const struct machine_monitor *monitor)
{
    const char *named = read_variable(monitor->variable);
    if (named)
        return named;
    const char *local = path_join(arena, "/usr/local/bin", monitor->program);
    return access(local, X_OK) == 0 ? local : path_join(arena, "/usr/bin", monitor->program);
}

void machine_monitors_add_named_paths(struct arena *arena, string_list *paths)
{
    for (size_t i = 0; i < COUNT_OF(monitors); i++)
        if (read_variable(monitors[i]->variable))
            LIST_PUSH(arena, *paths, machine_monitor_path(arena, monitors[i]));
}

const char *machine_monitor_find_program(struct arena *arena, const struct machine_monitor *monitor,
                                         struct error *err)
{
    const char *path = machine_monitor_path(arena, monitor);
    char resolved[PATH_MAX];
    if (realpath(path, resolved) && access(resolved, X_OK) == 0)
        return arena_strdup(arena, resolved);
    error_errno(err, "the microvm backend needs %s, and cannot run %s", monitor->title, path);
    if (read_variable(monitor->variable))
        error_remedy(err, "correct %s", monitor->variable);
    else
        error_remedy(err, "%s", monitor->install_remedy);
    return NULL;
}

string_list machine_monitors_list_others(struct arena *arena)
{
    struct error ignored;
    const struct machine_monitor *chosen = machine_monitor_find(NULL, &ignored);
    string_list names = {0};
    for (size_t i = 0; i < COUNT_OF(monitors); i++)
        if (monitors[i] != chosen && (read_variable(monitors[i]->variable) ||
                                      machine_monitor_find_program(arena, monitors[i], &ignored)))
            LIST_PUSH(arena, names, monitors[i]->name);
    return names;
}

const char *machine_monitor_ask_version(struct arena *arena, const struct machine_monitor *monitor,
                                        const char *program, struct error *err)
{
    const char *words[] = {program, "--version"};
    char text[1024] = "";
    struct spawn_output output = {text, sizeof text - 1};
    if (spawn_run((struct spawn){.argv = {words, COUNT_OF(words)}}, VERSION_TIMEOUT_MS, -1, &output,
                  err) < 0)
        return NULL;
    if (!text_starts_with(text, monitor->version_prefix)) {
        error_set(err, "%s is not %s", program, monitor->title);
        return NULL;
    }
    const char *version = text + strlen(monitor->version_prefix);
    return arena_printf(arena, "%s %.*s", monitor->title, (int)strcspn(version, "\n"), version);
}
