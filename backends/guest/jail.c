#include "backends/guest/jail.h"

#include <fcntl.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/ipc/spawn.h"

/* Saves what the host's kernel offers, which the jail needs, before the guest's replaces it. */
static struct plan_guest *add_guest(struct arena *arena, struct plan_guest abilities,
                                    struct plan_target *target)
{
    struct plan_guest *guest = arena_alloc(arena, sizeof *guest);
    *guest = abilities;
    guest->host_landlock_abi = target->landlock_abi;
    guest->host_has_core_handler = target->core_handler;
    target->guest = guest;
    return guest;
}

static void use_guest_kernel(struct plan_target *target)
{
    target->landlock_abi = target->guest->landlock_abi;
    target->seccomp_listener = target->guest->seccomp_listener;
    target->core_handler = false;
}

int guest_describe(struct arena *arena, const struct plan_guest *abilities,
                   struct plan_target *target, struct error *err)
{
    target->namespaces = true;
    if (linux_describe(arena, target, err) < 0)
        return -1;
    add_guest(arena, *abilities, target);
    use_guest_kernel(target);
    return 0;
}

int guest_probe(const struct guest_kind *kind, struct arena *arena, struct plan_target *target,
                struct backend_host **out, struct error *err)
{
    target->namespaces = true;
    if (linux_probe(arena, target, out, err) < 0)
        return -1;
    struct plan_guest *guest = add_guest(arena, (struct plan_guest){0}, target);

    struct guest_host *host = (*out)->guest = arena_alloc(arena, sizeof *host);
    *host = (struct guest_host){kind, NULL, *target};
    host->target.cache_dir = fcntl(target->cache_dir, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (kind->probe(arena, *out, target, guest, &host->state, err) < 0) {
        struct error *failure = arena_alloc(arena, sizeof *failure);
        error_classify(err, ERROR_BACKEND_UNAVAILABLE);
        *failure = *err;
        guest->failure = failure;
        guest->why_emulated = NULL;
        guest->boundary = guest->files = "a guest that cannot be started";
    }
    use_guest_kernel(target);
    return 0;
}

void guest_leave(struct backend_host *host)
{
    if (host->guest && host->guest->state && host->guest->kind->leave)
        host->guest->kind->leave(host->guest->state);
    if (host->guest)
        fd_close(&host->guest->target.cache_dir);
    linux_leave(host);
}

int jail_add_relay(struct arena *arena, struct monitor_launch *launch, struct error *err)
{
    const char *relay = spawn_find_helper(arena, "sealcell-relay", err);
    if (!relay)
        return -1;
    LIST_PUSH(arena, launch->needs.paths, {relay, JAIL_RELAY, RIGHT_READ | RIGHT_EXEC});
    return 0;
}

void jail_set_command(struct arena *arena, const struct monitor_launch *launch, int control,
                      int guest_config, struct sandbox_spec *spec)
{
    char **argv = arena_alloc(arena, (launch->words.count + 4) * sizeof *argv);
    spec->argv = argv;
    *argv++ = arena_strdup(arena, JAIL_RELAY);
    *argv++ = arena_printf(arena, "%d", control);
    *argv++ = arena_printf(arena, "%d", guest_config);
    LIST_EACH (word, launch->words)
        *argv++ = arena_strdup(arena, *word);
    spec->cwd = "";
    spec->environment = arena_alloc(arena, 3 * sizeof *spec->environment);
    spec->environment[0] = arena_strdup(arena, "PATH=/usr/bin:/bin:/usr/sbin:/sbin");
    spec->environment[1] = arena_strdup(arena, "HOME=" JAIL_SCRATCH);
    for (size_t i = 0; i < launch->fd_count; i++)
        LIST_PUSH(arena, spec->passed_fds, launch->fds[i]);
    if (control >= 0) {
        LIST_PUSH(arena, spec->passed_fds, control);
        LIST_PUSH(arena, spec->passed_fds, guest_config);
    }
}

void monitor_launch_close(struct monitor_launch *launch)
{
    while (launch->fd_count > 0)
        fd_close(&launch->fds[--launch->fd_count]);
}

int jail_plan_error(const struct diagnostics *diags, struct error *err)
{
    error_set(err, "cannot confine the monitor");
    LIST_EACH (first, diags->list)
        if (first->is_error)
            return error_remedy(err, "%s", first->message);
    return -1;
}

int jail_explain(const struct sandbox_event *event, struct error *err)
{
    switch (event->kind) {
    case EVENT_SETUP_FAILED:
        *err = event->error;
        return -1;
    case EVENT_EXEC_FAILED:
        return error_set(err, "cannot execute sealcell-relay: %s", strerror(event->status));
    case EVENT_LIMIT:
        return error_set(err, "the guest's monitor reached the '%s' limit",
                         limit_kinds[event->limit].name);
    case EVENT_ENDED:
        if (WIFSIGNALED(event->status))
            return error_set(err, "the guest's relay died: %s", strsignal(WTERMSIG(event->status)));
        return error_set(err, "the guest's relay exited with %d", WEXITSTATUS(event->status));
    default:
        return error_set(err, "the sandbox around the guest died");
    }
}
