/* A task that compromised the proxy would gain only its sockets and its memory. */
#include "runtime/confine/confine.h"

#include <sys/param.h>

#include "programs/proxy/live_filter.h"
#include "programs/proxy/proxy.h"
#include "programs/proxy/replay_filter.h"

enum {
    RESERVED_DESCRIPTORS = 128, /* for listeners and name servers */
};

int proxy_confine(struct proxy *proxy, struct error *err)
{
    struct resource_limit limits[] = {
        {RLIMIT_NOFILE, MAX_DESCRIPTORS}, {RLIMIT_AS, MAX_MEMORY}, {RLIMIT_CORE, 0}};
    const struct confinement confinement = {
        .limits = limits,
        .limit_count = COUNT_OF(limits),
        .filter = proxy->tape_io.mode == TAPE_IO_REPLAYS ? &replay_filter : &live_filter,
    };
    if (confine_helper(&confinement, err) < 0)
        return -1;
    /* A connection takes two descriptors: the task's socket and the server's. */
    long descriptors = (long)limits[0].value;
    long connections = (descriptors - RESERVED_DESCRIPTORS - MAX_TURNED_AWAY) / 2;
    if (connections < 1)
        return error_set(err, "a limit of %ld open files is too low", descriptors);
    proxy->max_connections = (size_t)MIN(connections, MAX_CONNECTIONS);
    return 0;
}
