/* What a task that took the proxy over would be left with: sockets, and memory. */
#include <sys/resource.h>

#include "backends/linux/helper_confine.h"
#include "programs/proxy/proxy.h"

enum {
    SPARE_DESCRIPTORS = 128, /* for doors and name servers */
};

/* A socket's type is masked to leave out its flags. */
static const char syscalls_to_go_out[] =
    "allow connect\n"
    "allow socket if (arg0 == AF_INET or arg0 == AF_INET6) and arg1 & 15 == SOCK_STREAM and "
    "arg2 == 0\n"
    "allow socket if (arg0 == AF_INET or arg0 == AF_INET6) and arg1 & 15 == SOCK_DGRAM and "
    "arg2 == 0\n";
static const char syscalls_to_replay[] = "allow pread64\n";

/* Sets the limit to `wanted`, or as near as the hard limit lets it. Returns that, or -1. */
static long set_limit(__rlimit_resource_t resource, rlim_t wanted)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) < 0)
        return -1;
    limit.rlim_cur = limit.rlim_max = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    return setrlimit(resource, &limit) < 0 ? -1 : (long)limit.rlim_cur;
}

static int limit_resources(struct proxy *proxy, struct error *err)
{
    long descriptors = set_limit(RLIMIT_NOFILE, MAX_DESCRIPTORS);
    if (descriptors < 0 || set_limit(RLIMIT_AS, MAX_MEMORY) < 0 || set_limit(RLIMIT_CORE, 0) < 0)
        return error_errno(err, "cannot set its resource limits");
    long pairs = (descriptors - SPARE_DESCRIPTORS - MAX_TURNED_AWAY) / 2;
    if (pairs < 1)
        return error_set(err, "a limit of %ld open files is too low", descriptors);
    proxy->max_connections = (size_t)(pairs < MAX_CONNECTIONS ? pairs : MAX_CONNECTIONS);
    return 0;
}

int proxy_confine(struct proxy *proxy, struct error *err)
{
    if (limit_resources(proxy, err) < 0)
        return -1;
    return helper_confine(
        proxy->tape_io.mode == TAPE_IO_REPLAYS ? syscalls_to_replay : syscalls_to_go_out, err);
}
