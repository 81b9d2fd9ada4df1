#include "backends/microvm/firecracker/filters.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/text.h"

#define COUNT_FIELD "\nSeccomp_filters:"
/* Since Linux 6.13, a worker of KVM's is listed among the threads. It runs only the kernel's code.
 */
#define KVM_WORKER "Name:\tkvm-nx-lpage-re\n"

struct thread_status {
    long filters;
    bool is_kvm_worker;
};

static int read_status(const char *path, struct thread_status *out, struct error *err)
{
    char text[8192];
    if (file_read_small(AT_FDCWD, path, text, sizeof text) < 0)
        return error_errno(err, "cannot read %s", path);
    const char *field = strstr(text, COUNT_FIELD);
    if (!field)
        return error_set(err, "%s does not count seccomp filters", path);
    *out = (struct thread_status){strtol(field + strlen(COUNT_FIELD), NULL, 10),
                                  text_starts_with(text, KVM_WORKER)};
    return 0;
}

int firecracker_check_filters(pid_t pid, struct error *err)
{
    struct thread_status ours = {0}, theirs = {0};
    char threads[32], path[96];
    snprintf(threads, sizeof threads, "/proc/%d/task", pid);
    AUTO_DIR struct dir_reader reader = {0};
    if (read_status("/proc/self/status", &ours, err) < 0)
        return -1;
    int more = dir_open(&reader, AT_FDCWD, threads) < 0 ? -1 : dir_next(&reader);
    for (; more > 0; more = dir_next(&reader)) {
        snprintf(path, sizeof path, "%s/%.20s/status", threads, reader.name);
        if (read_status(path, &theirs, err) < 0)
            return -1;
        if (theirs.filters <= ours.filters && !theirs.is_kvm_worker)
            return error_set(err, "this Firecracker runs without its seccomp filters; use a "
                                  "release build for musl");
    }
    return more < 0 ? error_errno(err, "cannot list Firecracker's threads") : 0;
}
