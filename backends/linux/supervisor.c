/*
 * Tells an orphan's ledger from a copy of a live task's.
 *
 * A ledger without a lock has lost its supervisor, but a copy never had the lock. So the first
 * entry names the supervisor and the file that it locked. In any other file, the question is
 * whether that process lives. A rename keeps the file, and so changes nothing.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/backend.h"
#include "backends/linux/resources.h"
#include "base/fs/boot_id.h"
#include "base/fs/fd.h"
#include "base/text.h"

enum {
    MAX_LOCK_LIST_SIZE = 64 * 1024 * 1024
};

/* The supervisor keeps the file open, so its inode is not given out again while that lives. */
static json_t *name_file(const struct ledger *ledger)
{
    struct stat status;
    if (fstat(ledger->fd, &status) < 0)
        return NULL;
    return json_sprintf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

int backend_note_supervisor(struct ledger *ledger, struct error *err)
{
    AUTO_JSON *file = name_file(ledger);
    if (!file)
        return error_errno(err, "cannot look up the ledger %s", ledger->name);
    json_t *entry = backend_name_helper(getpid(), err);
    if (!entry)
        return -1;
    json_object_update_new(entry, json_pack("{s:s, s:o, s:O}", "kind", "supervisor", "name",
                                            json_sprintf("process %d", getpid()), "ledger", file));
    return ledger_add(ledger, entry, err);
}

static const json_t *find_entry(const struct ledger *ledger, const char *kind)
{
    for (size_t i = 0; i < json_array_size(ledger->resources); i++)
        if (text_equal(json_get_string(json_array_get(ledger->resources, i), "kind"), kind))
            return json_array_get(ledger->resources, i);
    return NULL;
}

static bool is_another_file(const struct ledger *ledger, const json_t *supervisor)
{
    AUTO_JSON *file = name_file(ledger);
    return !json_equal(file, json_object_get(supervisor, "ledger"));
}

/* A device may get another number at each boot. */
bool backend_ledger_is_a_copy(const struct ledger *ledger)
{
    const json_t *supervisor = find_entry(ledger, "supervisor");
    char boot_id[BOOT_ID_SIZE];
    return supervisor && is_another_file(ledger, supervisor) &&
           boot_id_read(boot_id, &(struct error){0}) == 0 &&
           text_equal(json_get_string(supervisor, "boot"), boot_id);
}

/* A supervisor's lock covers its ledger's first two bytes. */
static bool holds_a_ledger(pid_t pid)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer locks = {0};
    file_read(AT_FDCWD, "/proc/locks", MAX_LOCK_LIST_SIZE, &locks, &(struct error){0});
    const char *owner = arena_printf(&arena, " WRITE %d ", pid);
    for (const char *at = buffer_text(&locks); (at = strstr(at, owner)); at++) {
        const char *range = strchr(at + strlen(owner), ' ');
        if (range && text_starts_with(range, " 0 1\n"))
            return true;
    }
    return false;
}

/* Version 1 names no supervisor, but it is init's parent. Returns its pid, or 0. */
static pid_t find_unnamed_supervisor(const struct ledger *ledger)
{
    AUTO_ARENA struct arena arena = {0};
    const json_t *init = find_entry(ledger, "init");
    if (!init)
        init = find_entry(ledger, "keeper");
    if (!init || resources_of(&arena, ledger).ended != ENDED_NOTHING)
        return 0;
    struct process_info process;
    AUTO_FD int pidfd = container_open_process(init);
    if (pidfd < 0 || procfs_read_process((pid_t)json_get_integer(init, "pid"), &process) < 0)
        return 0;
    return holds_a_ledger(process.parent) ? process.parent : 0;
}

static int refuse_live(pid_t supervisor, struct error *err)
{
    error_coded(
        err, ERROR_OUT_OF_REACH,
        "it was left alone: its supervisor, process %d, is alive, and this ledger is only a copy",
        supervisor);
    return error_remedy(err, "recover it here once that has ended");
}

int backend_check_orphaned(const struct ledger *ledger, struct error *err)
{
    const json_t *supervisor = find_entry(ledger, "supervisor");
    if (!supervisor) {
        pid_t unnamed = find_unnamed_supervisor(ledger);
        return unnamed > 0 ? refuse_live(unnamed, err) : 0;
    }
    if (!is_another_file(ledger, supervisor))
        return 0;
    AUTO_FD int pidfd = backend_open_helper(ledger, supervisor, NULL);
    if (pidfd >= 0)
        return refuse_live((pid_t)json_get_integer(supervisor, "pid"), err);
    if (errno == ESRCH)
        return 0;
    if (errno != EXDEV)
        return error_errno(err, "cannot look up its supervisor");
    error_coded(err, ERROR_OUT_OF_REACH,
                "it was left alone: this ledger is only a copy, and its supervisor may be alive in "
                "another container");
    return error_remedy(err,
                        "recover it there, or here with CAP_DAC_READ_SEARCH once that is gone");
}
