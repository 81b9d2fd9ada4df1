#include "backends/gvisor/relay/bundle.h"

#include "backends/gvisor/gvisor.h"
#include "base/fs/path.h"
#include "compiler/plan/guest.h"

static const char *outside(struct arena *arena, const char *path)
{
    return arena_printf(arena, JAIL_TASK "%s", path);
}

static json_t *bind_mount(const char *source, const char *target, unsigned rights)
{
    return json_pack("{s:s, s:s, s:s, s:[s, s, s]}", "type", "bind", "source", source,
                     "destination", target, "options", "rbind", rights & RIGHT_WRITE ? "rw" : "ro",
                     rights & RIGHT_EXEC ? "exec" : "noexec");
}

/*
 * The jail's mounts hold the task to its rights, and gVisor's root shows them all. But the root
 * knows nothing of noexec, and its cache misses the host's changes and writes through a hard link.
 * That suits only the system's own files.
 */
static bool needs_own_mount(const struct mount_op *op)
{
    /* gVisor's /dev hides the root's. */
    if (op->kind == MOUNT_FILE)
        return path_is_within(op->target, "/dev");
    return op->kind == MOUNT_BIND && op->is_from_policy && !(op->rights & RIGHT_DEVICE);
}

/* A type that runsc does not know keeps it from putting a file system of its own there. */
static json_t *no_mount(const char *target)
{
    return json_pack("{s:s, s:s, s:s}", "type", "absent", "source", "absent", "destination",
                     target);
}

static json_t *list_mounts(struct arena *arena, const struct plan *plan)
{
    json_t *mounts = json_pack("[o, o]", no_mount("/proc"), no_mount("/sys"));
    LIST_EACH (op, plan->mounts) {
        if (needs_own_mount(op) &&
            json_array_append_new(
                mounts, bind_mount(outside(arena, op->target), op->target, op->rights)) < 0) {
            json_decref(mounts);
            return NULL;
        }
    }
    return mounts;
}

static json_t *describe_agent(void)
{
    AUTO_JSON *held =
        json_pack("[s, s, s, s, s, s, s, s, s, s, s]", "CAP_CHOWN", "CAP_DAC_OVERRIDE",
                  "CAP_FOWNER", "CAP_KILL", "CAP_NET_ADMIN", "CAP_NET_BIND_SERVICE", "CAP_SETGID",
                  "CAP_SETPCAP", "CAP_SETUID", "CAP_SYS_ADMIN", "CAP_SYS_PTRACE");
    return json_pack("{s:[s, s], s:s, s:{s:i, s:i}, s:{s:O, s:O, s:O}}", "args",
                     GVISOR_AGENT_DIR "/" GVISOR_AGENT, "gvisor", "cwd", "/", "user", "uid",
                     GVISOR_AGENT_ID, "gid", GVISOR_AGENT_ID, "capabilities", "bounding", held,
                     "effective", held, "permitted", held);
}

json_t *runsc_configuration(struct arena *arena, const struct plan *plan)
{
    return json_pack("{s:s, s:s, s:{s:s}, s:o, s:o}", "ociVersion", "1.0.2", "hostname", "sealcell",
                     "root", "path", JAIL_TASK, "process", describe_agent(), "mounts",
                     list_mounts(arena, plan));
}
