#include "backends/linux/early_network.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>

#include "backends/linux/child/launch.h"
#include "base/cpus.h"

enum {
    STACK_SIZE = 256 * 1024
};

static void *make_network(void *unused)
{
    (void)unused;
    intptr_t network = -1;
    if (unshare(CLONE_NEWNET) == 0 && namespaces_bring_loopback_up() == 0)
        network = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    return (void *)network; // NOLINT(performance-no-int-to-ptr)
}

void early_network_start(struct early_network *network)
{
    pthread_attr_t settings;
    cpu_set_t others;
    sigset_t all;
    if (!cpus_find_others(&others) || pthread_attr_init(&settings) != 0)
        return;
    sigfillset(&all);
    network->was_ordered = pthread_attr_setstacksize(&settings, STACK_SIZE) == 0 &&
                           pthread_attr_setaffinity_np(&settings, sizeof others, &others) == 0 &&
                           pthread_attr_setsigmask_np(&settings, &all) == 0 &&
                           pthread_create(&network->maker, &settings, make_network, NULL) == 0;
    pthread_attr_destroy(&settings);
}

int early_network_take(struct early_network *network)
{
    void *made;
    bool is_made = network->was_ordered && pthread_join(network->maker, &made) == 0;
    network->was_ordered = false;
    return is_made ? (int)(intptr_t)made : -1;
}
