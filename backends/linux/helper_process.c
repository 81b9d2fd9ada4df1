/* Finding a task's helper, such as its proxy, again from the ledger, even after a restart. */
#include <errno.h>

#include "backends/backend.h"
#include "backends/linux/container.h"
#include "backends/linux/procfs.h"
#include "base/fs/boot_id.h"
#include "base/text.h"

json_t *backend_name_helper(pid_t pid, struct error *err)
{
    char boot_id[BOOT_ID_SIZE];
    if (boot_id_read(boot_id, err) < 0)
        return NULL;
    json_t *named = container_name_process(pid);
    if (named)
        json_object_set_new(named, "boot", json_string(boot_id));
    else
        error_errno(err, "cannot look up process %d", pid);
    return named;
}

static int open_helper(const json_t *named, bool container_has_ended)
{
    char boot_id[BOOT_ID_SIZE];
    struct error unreadable;
    if (boot_id_read(boot_id, &unreadable) < 0)
        return -1;
    if (text_equal(json_get_string(named, "boot"), boot_id) && !container_has_ended)
        return container_open_process(named);
    errno = ESRCH;
    return -1;
}

int backend_open_helper(const struct ledger *ledger, const json_t *named, const char **method)
{
    bool container_has_ended = container_of(ledger) == CONTAINER_ENDED;
    int pidfd = open_helper(named, container_has_ended);
    if (method)
        *method = pidfd < 0 && errno == EXDEV ? CONTAINER_FOREIGN_PID_METHOD
                  : container_has_ended       ? CONTAINER_ENDED_METHOD
                                              : "pidfd and start time";
    return pidfd;
}
