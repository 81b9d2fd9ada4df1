#include "base/text.h"
#include "programs/relay/relay.h"

static const struct monitor *const monitors[] = {
    &qemu_monitor,
    &runsc_monitor,
    NULL,
};

const struct monitor *monitor_find(const char *name)
{
    const struct monitor *const *monitor = monitors;
    while (*monitor && !text_equal((*monitor)->name, name))
        monitor++;
    return *monitor;
}
