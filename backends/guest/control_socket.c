#include "backends/guest/control_socket.h"

#include <errno.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/ipc/fd_passing.h"

/* For each stream: twice what a guest's pipes and the mux's window can hold. */
enum {
    MAX_LAST_OUTPUT = 8 * 1024 * 1024
};

int guest_send_with(const struct guest *guest, struct guest_request guest_request, int fd)
{
    AUTO_BUFFER struct buffer bytes = {0};
    guest_request_encode(&guest_request, &bytes);
    return send_with_fds(guest->control, bytes.data, bytes.length, (int[]){fd, -1}, MSG_DONTWAIT);
}

void guest_send(const struct guest *guest, struct guest_request guest_request)
{
    guest_send_with(guest, guest_request, -1);
}

int guest_receive(struct guest *guest, int flags, struct guest_event *guest_event,
                  struct error *err)
{
    static char bytes[CONTROL_MESSAGE_CAP + 1];
    ssize_t length = recv(guest->control, bytes, sizeof bytes, flags | MSG_DONTWAIT);
    /* The relay exited with requests unread. What it sent before that can still be read. */
    if (length < 0 && errno == ECONNRESET)
        length = recv(guest->control, bytes, sizeof bytes, flags | MSG_DONTWAIT);
    if (length < 0 && (errno == EAGAIN || errno == EINTR))
        return 0;
    if (length <= 0) {
        errno = EPIPE;
        return error_errno(err, "the guest's relay has gone");
    }
    return guest_event_decode(bytes, (size_t)length, guest_event, err) < 0 ? -1 : 1;
}

void guest_note_failure(struct guest *guest, const struct error *failure)
{
    if (!*guest->failure.message)
        guest->failure = *failure;
}

static void absorb_sandbox_event(struct guest *guest, const struct sandbox_event *event)
{
    guest->command_ended |= event->kind == EVENT_ENDED || event->kind == EVENT_EXEC_FAILED ||
                            event->kind == EVENT_SETUP_FAILED;
    if (event->kind == EVENT_CRASHED)
        guest_note_failure(guest, &event->error);
}

static void absorb_sync(struct guest *guest, const struct guest_event *synced)
{
    time_t now = time(NULL);
    if (synced->folders & 1U << OWN_WORKSPACE)
        guest->workspace_synced_at = MAX(guest->started_at, MIN(synced->synced_at, now));
    if (!synced->is_last)
        return;
    guest->has_last_sync = true;
    guest->final_folders = synced->folders;
    if (synced->has_failed)
        guest->failure = synced->event.error;
}

static void absorb_output(struct guest *guest, const struct guest_event *output)
{
    struct buffer *kept = &guest->last_output[output->output];
    if (kept->length >= MAX_LAST_OUTPUT)
        guest->dropped_output = true;
    else
        buffer_append(kept, output->piece.bytes, output->piece.length);
}

void guest_absorb_event(struct guest *guest, struct guest_event *guest_event)
{
    json_decref(guest_event->processes);
    switch (guest_event->kind) {
    case GUEST_EVENT_SANDBOX:
        absorb_sandbox_event(guest, &guest_event->event);
        break;
    case GUEST_EVENT_WRITTEN_BACK:
        if (guest_event->serial != guest->write_back.serial)
            break;
        guest->write_back.result = guest_event->has_failed ? -1 : 1;
        guest->write_back.error = guest_event->event.error;
        break;
    case GUEST_EVENT_SYNCING:
        guest->heartbeat_at = clock_now_ms();
        break;
    case GUEST_EVENT_SYNCED:
        absorb_sync(guest, guest_event);
        break;
    case GUEST_EVENT_OUTPUT:
        absorb_output(guest, guest_event);
        break;
    case GUEST_EVENT_OUTPUT_ENDED:
        guest->output_has_ended = true;
        break;
    case GUEST_EVENT_OBSERVED:
        json_decref(guest_event->report.denials);
        break;
    case GUEST_EVENT_REPORT:
        json_decref(guest->report.denials);
        guest->report = guest_event->report;
        guest->has_reported = true;
        break;
    default:
        break;
    }
}

bool guest_peek(struct guest *guest, uint64_t deadline, struct guest_event *guest_event)
{
    struct error ignored;
    return guest->control >= 0 && clock_now_ms() < deadline &&
           fd_wait(guest->control, POLLIN, deadline) > 0 &&
           guest_receive(guest, MSG_PEEK, guest_event, &ignored) > 0;
}

void guest_consume(struct guest *guest)
{
    char first;
    recv(guest->control, &first, 1, MSG_DONTWAIT);
}

bool guest_take_event(struct guest *guest, uint64_t deadline)
{
    struct guest_event guest_event;
    if (!guest_peek(guest, deadline, &guest_event))
        return false;
    guest_consume(guest);
    guest_absorb_event(guest, &guest_event);
    return true;
}
