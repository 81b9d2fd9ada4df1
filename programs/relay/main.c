/*
 * sealcell-relay: starts a guest's monitor, and is all that the guest can talk to.
 *
 * It has the rights of a `namespace` task, in the jail. Its hostile input is every frame and FUSE
 * request from the guest.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "programs/relay/relay.h"

static const struct monitor *const monitors[] = {
    &machine_driver,
    &runsc_monitor,
    NULL,
};

static const struct monitor *monitor_find(const char *name)
{
    const struct monitor *const *monitor = monitors;
    while (*monitor && !text_equal((*monitor)->name, name))
        monitor++;
    return *monitor;
}

/* The monitor must inherit neither. */
static bool take_descriptor(const char *word, int *fd)
{
    char *end;
    long number = strtol(word, &end, 10);
    if (end == word || *end || number < -1 || number > INT_MAX)
        return false;
    *fd = (int)number;
    return *fd < 0 || fcntl(*fd, F_SETFD, FD_CLOEXEC) == 0;
}

int main(int argc, char **argv)
{
    int control, guest_config;
    const struct monitor *monitor = argc > 3 ? monitor_find(argv[3]) : NULL;
    if (!monitor || !take_descriptor(argv[1], &control) ||
        !take_descriptor(argv[2], &guest_config)) {
        fputs("sealcell-relay is run by sealcell, as: CONTROL_FD BRIEF_FD MONITOR [ARGUMENT]...\n",
              stderr);
        return EXIT_FAILURE;
    }
    if (guest_config >= 0)
        return relay_task(monitor, argv + 4, control, guest_config) < 0 ? EXIT_FAILURE
                                                                        : EXIT_SUCCESS;
    struct error err;
    if (relay_monitor_job(monitor, argv + 4, &err) == 0)
        return EXIT_SUCCESS;
    fprintf(stderr, "%s\n", err.message);
    return EXIT_FAILURE;
}
