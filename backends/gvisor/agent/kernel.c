/* The agent on gVisor's kernel. runsc has put the task's root together. */
#include "backends/gvisor/gvisor.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "backends/guest/protocol/kernel.h"
#include "backends/gvisor/agent/init.h"

static int boot(char *const *arguments, struct guest_channel *out, struct error *err)
{
    (void)arguments;
    out->mux = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (out->mux < 0 || dup2(STDERR_FILENO, STDIN_FILENO) < 0)
        return error_errno(err, "cannot take the guest channel");
    /* The task process becomes pid 1 of the new namespace, so the task cannot see the mux. */
    if (unshare(CLONE_NEWPID) < 0)
        return error_errno(err, "cannot make the task's pid namespace");
    /* With the task's effective uid, the pipes and the terminal are the task's, and it can open
     * them again as /dev/stdout. */
    if (setresgid(GVISOR_AGENT_ID, GVISOR_AGENT_ID, GVISOR_AGENT_ID) < 0 ||
        setresuid(GVISOR_AGENT_ID, GVISOR_TASK_ID, GVISOR_AGENT_ID) < 0)
        return error_errno(err, "cannot take the agent's uid");
    return 0;
}

/* gVisor uses the host's clock and randomness, so it needs nothing from `resume_info`. */
static int wake(struct arena *arena, const struct resume_info *resume_info,
                struct backend_host **host, struct ledger *ledger, struct error *err)
{
    (void)arena, (void)resume_info, (void)ledger;
    *host = NULL;
    /* What the task wrote in /dev would not count as disk. */
    if ((unlink("/dev/net/tun") == 0 && rmdir("/dev/net") < 0) ||
        chown("/dev", GVISOR_AGENT_ID, GVISOR_AGENT_ID) < 0 || chmod("/dev", 0755) < 0 ||
        (chown("/dev/sealcell", GVISOR_AGENT_ID, GVISOR_AGENT_ID) < 0 && errno != ENOENT))
        return error_errno(err, "cannot close /dev to the task");
    return 0;
}

const struct guest_kernel gvisor_kernel = {.name = "gvisor",
                                           .boot = boot,
                                           .wake = wake,
                                           .mute_terminals = true,
                                           .lacks_extproc = true,
                                           .backend = &backend_in_gvisor};
