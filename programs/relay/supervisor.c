/* The relay's end of the control socket: the supervisor's requests, and the events that it gets. */
#include <errno.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"
#include "programs/relay/state.h"
#include "programs/relay/streams.h"

/* Past wall time and grace. The supervisor, and the init in the guest, should have acted by then.
 */
enum {
    EXPIRY_MS = 10000
};

void relay_tell_supervisor(const struct relay *relay, const void *bytes, size_t length)
{
    while (length > 0 && send(relay->control, bytes, length, MSG_NOSIGNAL) < 0 && errno == EAGAIN)
        fd_wait(relay->control, POLLOUT, NO_DEADLINE);
}

void relay_tell_event(const struct relay *relay, const struct guest_event *guest_event)
{
    AUTO_BUFFER struct buffer bytes = {0};
    guest_event_encode(guest_event, &bytes);
    relay_tell_supervisor(relay, bytes.data, bytes.length);
}

void relay_ask_guest(struct relay *relay, const struct guest_request *guest_request)
{
    AUTO_BUFFER struct buffer bytes = {0};
    guest_request_encode(guest_request, &bytes);
    mux_send(&relay->mux, &(struct mux_frame){FRAME_MESSAGE, 0, bytes.data, bytes.length});
}

static int start_task(struct relay *relay, int loopback, struct error *err)
{
    const struct limit *limits = relay->task.plan->limits;
    relay->has_started = true;
    relay->inbound.channel = loopback;
    syncs_note_start(&relay->syncs);
    if (limits[LIMIT_WALL].set && relay->task.plan->guest_disk.exists)
        relay->expires_at =
            clock_now_ms() + limits[LIMIT_WALL].value + limits[LIMIT_GRACE].value + EXPIRY_MS;
    streams_pass_size(&relay->mux, &relay->task);
    return streams_start_input(&relay->mux, err);
}

/* Does the relay's part of a request. `fd` came with it, or is -1. */
static int follow_request(struct relay *relay, const struct guest_request *guest_request, int fd,
                          struct error *err)
{
    switch (guest_request->kind) {
    case GUEST_REQUEST_START:
        return start_task(relay, fd, err);
    case GUEST_REQUEST_COPY_IN:
        syncs_copy_in(&relay->syncs);
        break;
    case GUEST_REQUEST_KEEP:
        if (guest_request->folder == OWN_WORKSPACE)
            syncs_select(&relay->syncs, &guest_request->selection);
        syncs_keep(&relay->syncs, guest_request->folder, fd);
        break;
    case GUEST_REQUEST_WRITE_BACK:
        syncs_hold(&relay->syncs, guest_request->serial);
        break;
    case GUEST_REQUEST_THAW:
        syncs_release(&relay->syncs);
        break;
    case GUEST_REQUEST_ABANDON:
        relay->is_over = true;
        break;
    case GUEST_REQUEST_COLLECT:
        relay->is_collecting = true;
        /* A guest that is still booting has nothing to report. */
        relay->is_over |= !relay->has_hello;
        break;
    default:
        break;
    }
    return 0;
}

int relay_take_request(struct relay *relay, bool is_ending, struct error *err)
{
    char bytes[CONTROL_MESSAGE_CAP];
    struct guest_request guest_request;
    int fds[MAX_PASSED_FDS];
    ssize_t got = receive_with_fds(relay->control, bytes, sizeof bytes, fds);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (got < 0 && errno == ECONNRESET)
        return 1;
    if (got <= 0) {
        relay->is_over = relay->has_lost_supervisor = true;
        return 0;
    }
    if (guest_request_decode(bytes, (size_t)got, &guest_request, err) < 0)
        return -1;
    if (is_ending && guest_request.kind != GUEST_REQUEST_KEEP)
        return 1;
    if (guest_request.kind != GUEST_REQUEST_KEEP && guest_request.kind != GUEST_REQUEST_ABANDON)
        relay_ask_guest(relay, &guest_request);
    return follow_request(relay, &guest_request, fds[0], err) < 0 ? -1 : 1;
}

int relay_take_last_requests(struct relay *relay, struct error *err)
{
    int more;
    while ((more = relay_take_request(relay, true, err)) > 0)
        continue;
    return more;
}
