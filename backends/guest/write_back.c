#include "backends/guest/write_back.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "backends/guest/control_socket.h"
#include "backends/guest/jail.h"
#include "backends/guest/protocol/sync_protocol.h"
#include "base/clock.h"
#include "base/fs/fd.h"

/* The relay's deadline must pass first, because only it can say why. */
enum {
    RELAY_SLACK_MS = 5000
};

int guest_allow_wind_down(struct sandbox *sandbox, struct error *err)
{
    return sandbox_allow_wind_down(sandbox, sandbox->guest->sync_timeout_ms + RELAY_SLACK_MS, err);
}

static int keep(struct sandbox *sandbox, enum own_folder folder, string_list patterns,
                int *sync_channel, struct error *err)
{
    struct guest *guest = sandbox->guest;
    AUTO_FD int relay_end = -1;
    if (!(guest->held_folders & 1U << folder))
        return 0;
    if (sync_channel && fd_socket_pair(SOCK_SEQPACKET, sync_channel, &relay_end) < 0)
        return error_errno(err, "cannot make the saver's channel to the guest");
    const struct guest_request request = {GUEST_REQUEST_KEEP, .folder = folder,
                                          .selection = sync_selection_of(patterns)};
    /* If the jail has died, its events say why. */
    if (guest_send_with(guest, request, relay_end) < 0 && errno != EPIPE)
        return error_errno(err, "cannot reach the guest's relay");
    guest->kept_folders |= 1U << folder;
    return guest_allow_wind_down(sandbox, err);
}

/* The relay's heartbeats extend a wait, but only so far: whoever escapes a guest controls it. */
static uint64_t deadline_of_wait(const struct guest *guest, uint64_t began_at)
{
    return MIN(guest->heartbeat_at, began_at + guest->sync_timeout_ms) + SYNC_PATIENCE_MS;
}

static void begin(struct sandbox *sandbox, bool freezes)
{
    struct guest *guest = sandbox->guest;
    guest->write_back.result = 0;
    guest->write_back.serial++;
    guest->write_back.began_at = guest->heartbeat_at = clock_now_ms();
    guest_send(guest,
               (struct guest_request){GUEST_REQUEST_WRITE_BACK, .serial = guest->write_back.serial,
                                      .freezes = freezes});
}

static int check(struct sandbox *sandbox, struct error *err)
{
    const struct guest *guest = sandbox->guest;
    uint64_t now = clock_now_ms();
    if (guest->write_back.result < 0)
        return error_set(err, "the guest could not write its files to the host: %.900s",
                         guest->write_back.error.message);
    if (guest->write_back.result == 0 && now >= deadline_of_wait(guest, guest->write_back.began_at))
        return error_set(err, "the guest did not write its files to the host within %u s",
                         (unsigned)((now - guest->write_back.began_at) / 1000));
    return guest->write_back.result;
}

static void end(struct sandbox *sandbox)
{
    guest_send(sandbox->guest, (struct guest_request){GUEST_REQUEST_THAW});
}

const struct write_back guest_write_back = {keep, begin, check, end};

/* The task is over, so the last sync counts against neither its CPU time nor its share. */
void guest_await_last_sync(struct sandbox *sandbox, struct lost_changes *out)
{
    struct guest *guest = sandbox->guest;
    const struct cgroup *cgroup = &sandbox->launch.cgroup;
    const int64_t cpu_before_ms = cgroup_cpu_time_ms(cgroup);
    const uint64_t began_at = guest->heartbeat_at = clock_now_ms();
    cgroup_lift_cpu_share(cgroup);
    guest_send(guest, (struct guest_request){GUEST_REQUEST_ABANDON});
    while (!guest->has_last_sync && guest_take_event(guest, deadline_of_wait(guest, began_at)))
        continue;
    if (cpu_before_ms != UNMEASURED)
        sandbox->spared_cpu_ms += MAX(cgroup_cpu_time_ms(cgroup), cpu_before_ms) - cpu_before_ms;
    unsigned lost = guest->kept_folders & ~guest->final_folders;
    if (!lost)
        return;
    for (enum own_folder folder = 0; folder < OWN_FOLDER_COUNT; folder++)
        out->in[folder] = lost & 1U << folder;
    out->synced_at = guest->workspace_synced_at;
    out->cause = *guest->failure.message ? guest->failure.message
                                         : "the guest's relay died, or stopped answering";
}
