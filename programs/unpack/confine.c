#include "programs/unpack/confine.h"

#include <signal.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "programs/unpack/convert_filter.h"
#include "programs/unpack/unpack_filter.h"
#include "runtime/confine/confine.h"
#include "runtime/files/unpack_protocol.h"

static int confine_as(struct identity owner, pid_t parent, bool source_is_dir, struct error *err)
{
    struct resource_limit limits[] = {
        /* Unlike 0, a limit of 1 also stops a dump that would be piped to the host's handler. */
        {RLIMIT_CORE, 1},
        {RLIMIT_CPU, UNPACK_DEADLINE_S},
        {RLIMIT_DATA, UINT64_C(2) << 30},
        {RLIMIT_FSIZE, UNPACK_MAX_BYTES},
        {RLIMIT_NOFILE, 2 * UNPACK_MAX_DEPTH},
        {RLIMIT_NPROC, 0},
    };
    const struct confined_dir dirs[] = {{.fd = UNPACK_DESTINATION_FD, .is_writable = true},
                                        {.fd = UNPACK_SOURCE_FD}};
    const struct confinement confinement = {
        .identity = &owner,
        .limits = limits,
        .limit_count = COUNT_OF(limits),
        .parent = &parent,
        .dirs = dirs,
        .dir_count = source_is_dir ? 2 : 1,
        .filter = &unpack_filter,
    };
    return confine_helper(&confinement, err);
}

int confine_self(pid_t parent, bool source_is_dir, struct error *err)
{
    struct stat destination;
    if (fstat(UNPACK_DESTINATION_FD, &destination) < 0 || signal(SIGXFSZ, SIG_IGN) == SIG_ERR)
        return error_errno(err, "cannot set up the unpacker");
    const struct identity owner = {.uid = destination.st_uid, .gid = destination.st_gid};
    return confine_as(owner, parent, source_is_dir, err) < 0 ? error_context(err, "the unpacker")
                                                             : 0;
}

/* It runs outside the cell's limits, so its own are tight. */
int confine_to_pipes(pid_t parent, struct error *err)
{
    struct resource_limit limits[] = {
        {RLIMIT_CORE, 1},
        {RLIMIT_CPU, UNPACK_CELL_CPU_S},
        {RLIMIT_DATA, UNPACK_CELL_MEMORY},
        {RLIMIT_NPROC, 0},
    };
    const struct confinement confinement = {
        .limits = limits,
        .limit_count = COUNT_OF(limits),
        .parent = &parent,
        .filter = &convert_filter,
    };
    return confine_helper(&confinement, err) < 0 ? error_context(err, "the unpacker") : 0;
}
