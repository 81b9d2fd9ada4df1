/*
 * sealcell-probe LIMIT AMOUNT SECONDS: tries to use more than AMOUNT of what LIMIT counts, and
 * holds what it got for SECONDS. Each attempt is bounded, since the limit may not hold.
 *
 * It runs as a task, with no privilege, and has no hostile input.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/gvisor/probe_status.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "compiler/plan/plan.h"

enum {
    /* A kernel may check only some forks, so a refusal does not end the attempt. */
    FORKS_PER_PID = 8,
    /* No processor does this many steps in a millisecond. */
    STEPS_PER_MS = 20000000,
    BLOCK_SIZE = 64 * 1024
};

static enum probe_status start_processes(uint64_t amount)
{
    uint64_t running = 1;
    for (uint64_t i = 0; i < amount * FORKS_PER_PID && running <= amount; i++) {
        pid_t child = fork();
        if (child == 0) {
            pause();
            _exit(EXIT_SUCCESS);
        }
        if (child < 0 && errno != EAGAIN)
            return PROBE_BROKEN;
        running += child > 0;
    }
    return running > amount ? PROBE_EXCEEDED : PROBE_REFUSED;
}

static enum probe_status touch_memory(uint64_t amount)
{
    void *memory =
        mmap(NULL, amount + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return PROBE_BROKEN;
    memset(memory, 1, amount + 1);
    return PROBE_EXCEEDED;
}

/* It counts steps, since the guest's own clocks are not to be trusted here. */
static enum probe_status compute(uint64_t amount)
{
    for (volatile uint64_t step = 0; step < amount * STEPS_PER_MS;)
        step = step + 1;
    return PROBE_EXCEEDED;
}

/* Fails with errno set. */
static int write_files(const char *dir, uint64_t count, uint64_t blocks)
{
    static char block[BLOCK_SIZE];
    memset(block, 1, sizeof block);
    for (uint64_t i = 0; i < count; i++) {
        char path[64];
        snprintf(path, sizeof path, "%s/%ju", dir, (uintmax_t)i);
        AUTO_FD int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (file < 0)
            return -1;
        for (uint64_t j = 0; j < blocks; j++)
            if (fd_write_all(file, block, sizeof block) < 0)
                return -1;
    }
    return 0;
}

/* gVisor could keep any one of these folders in a file system of its own. */
static enum probe_status fill_dirs(uint64_t count, uint64_t blocks)
{
    static const char *const dirs[] = {ROOTFS_WORKSPACE, ROOTFS_TMP, ROOTFS_SHM};
    for (size_t i = 0; i < COUNT_OF(dirs); i++) {
        if (write_files(dirs[i], count, blocks) == 0)
            return PROBE_EXCEEDED;
        if (errno != ENOSPC)
            return PROBE_BROKEN;
    }
    return PROBE_REFUSED;
}

static enum probe_status attempt(const char *limit, uint64_t amount)
{
    if (text_equal(limit, "pids"))
        return start_processes(amount);
    if (text_equal(limit, "memory"))
        return touch_memory(amount);
    if (text_equal(limit, "cpu") || text_equal(limit, "cpus"))
        return compute(amount);
    if (text_equal(limit, "disk"))
        return fill_dirs(1, amount / BLOCK_SIZE + 1);
    return text_equal(limit, "files") ? fill_dirs(amount + 1, 0) : PROBE_BROKEN;
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("sealcell-probe is run by sealcell, as: LIMIT AMOUNT SECONDS\n", stderr);
        return EXIT_FAILURE;
    }
    enum probe_status status = attempt(argv[1], strtoull(argv[2], NULL, 10));
    sleep((unsigned)strtoul(argv[3], NULL, 10));
    return (int)status;
}
