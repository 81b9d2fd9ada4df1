/* What the supervisor knows of QEMU. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backends/microvm/machine.h"
#include "base/ipc/spawn.h"
#include "base/text.h"

#define PROGRAM "qemu-system-x86_64"
#define VERSION_PREFIX "QEMU emulator version "

enum {
    VERSION_TIMEOUT_MS = 60000
};

static const char *find_program(struct arena *arena, struct error *err)
{
    const char *chosen = getenv("SEALCELL_QEMU");
    const char *path = chosen;
    char resolved[PATH_MAX];
    if (!chosen || !*chosen)
        path = access("/usr/local/bin/" PROGRAM, X_OK) == 0 ? "/usr/local/bin/" PROGRAM
                                                            : "/usr/bin/" PROGRAM;
    if (realpath(path, resolved) && access(resolved, X_OK) == 0)
        return arena_strdup(arena, resolved);
    error_errno(err, "the microvm backend needs QEMU, and cannot run %s", path);
    error_remedy(err, path == chosen ? "correct SEALCELL_QEMU" : "install qemu-system-x86");
    return NULL;
}

static const char *ask_version(struct arena *arena, const char *program, struct error *err)
{
    const char *words[] = {program, "--version"};
    char text[1024] = "";
    struct spawn_output output = {text, sizeof text - 1};
    if (spawn_run((struct spawn){.argv = {words, COUNT_OF(words)}}, VERSION_TIMEOUT_MS, -1, &output,
                  err) < 0)
        return NULL;
    if (!text_starts_with(text, VERSION_PREFIX)) {
        error_set(err, "%s is not QEMU", program);
        return NULL;
    }
    const char *version = text + strlen(VERSION_PREFIX);
    return arena_printf(arena, "QEMU %.*s", (int)strcspn(version, "\n"), version);
}

const struct machine_monitor qemu_machine_monitor = {
    .name = "qemu",
    .find_program = find_program,
    .ask_version = ask_version,
    .syscalls = "allow eventfd2, signalfd4, ppoll, preadv, preadv2, membarrier, get_mempolicy\n"
                "allow sched_getaffinity, sched_yield, rt_sigtimedwait, rt_sigpending, tgkill\n"
                "allow seccomp, sysinfo, msync, getsockname, getpeername, getcwd, getrusage\n",
    .overhead_mib = 256,
    .max_threads = 128,
};
