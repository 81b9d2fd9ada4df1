/* What the relay does with each frame from the guest that is not a stream's. All are hostile. */
#include <string.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "backends/guest/protocol/resume_info.h"
#include "base/clock.h"
#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/relay/state.h"
#include "programs/relay/streams.h"

/* Only now that the agent has answered, so that the time is fresh however long the boot took. */
static int answer_hello(struct relay *relay, uint32_t version, struct error *err)
{
    if (version != MUX_VERSION)
        return error_set(err, "version %u of the protocol, where this sealcell speaks %d", version,
                         MUX_VERSION);
    struct resume_info resume_info;
    struct timespec now;
    if (getentropy(resume_info.entropy, sizeof resume_info.entropy) < 0 ||
        clock_gettime(CLOCK_REALTIME, &now) < 0)
        return error_errno(err, "cannot greet it");
    resume_info.seconds = now.tv_sec;
    resume_info.nanoseconds = now.tv_nsec;
    mux_send(&relay->mux, &(struct mux_frame){FRAME_RESUME_INFO, streams_are_merged(&relay->task),
                                              &resume_info, sizeof resume_info});
    mux_attach(&relay->mux, STREAM_GUEST_CONFIG, fd_take(&relay->guest_config));
    syncs_copy_in(&relay->syncs);
    relay->has_hello = true;
    return 0;
}

static int take_guest_event(struct relay *relay, const struct mux_frame *frame, struct error *err)
{
    struct guest_event guest_event = {0};
    if (guest_event_decode(frame->payload, frame->length, &guest_event, err) < 0)
        return -1;
    json_decref(guest_event.processes);
    json_decref(guest_event.report.denials);
    if (guest_event.kind == GUEST_EVENT_SYNCED ||
        (guest_event.kind == GUEST_EVENT_SYNCING && relay->has_started))
        return error_set(err, "news of a sync, which only the host can give");
    if (guest_event.kind == GUEST_EVENT_OUTPUT || guest_event.kind == GUEST_EVENT_OUTPUT_ENDED)
        return error_set(err, "output outside its stream");
    /* The supervisor takes a report to mean that the guest has been cut off. */
    if (frame->type == FRAME_MESSAGE && guest_event.kind == GUEST_EVENT_REPORT)
        return error_set(err, "a report that does not end the task");
    if (frame->type == FRAME_MESSAGE) {
        relay->is_ready |= guest_event.kind == GUEST_EVENT_READY;
        bool waits_for_sync = guest_event.kind == GUEST_EVENT_WRITTEN_BACK &&
                              !guest_event.has_failed &&
                              syncs_write_back(&relay->syncs, guest_event.serial);
        if (!waits_for_sync && !relay->is_cut_off)
            relay_tell_supervisor(relay, frame->payload, frame->length);
        return 0;
    }
    struct buffer *held =
        guest_event.kind == GUEST_EVENT_REPORT ? &relay->report : &relay->last_event;
    if (held->length > 0)
        return error_set(err, "the task was ended twice");
    buffer_append(held, frame->payload, frame->length);
    streams_make_room();
    relay->drains_until = clock_now_ms() + LOOPBACK_DRAIN_MS;
    return 0;
}

static int take_failure(struct relay *relay, const struct mux_frame *frame, struct error *err)
{
    AUTO_BUFFER struct buffer reason = {0};
    text_append_printable(&reason, frame->payload, frame->length);
    relay->agent_gave_up = true;
    return error_set(err, "the guest's agent failed: %s", buffer_text(&reason));
}

/* That fails once the terminal has hung up, which is no fault of the guest's. */
static void take_terminal_modes(const struct mux_frame *frame)
{
    struct termios modes;
    memcpy(&modes, frame->payload, sizeof modes);
    streams_follow_modes(&modes);
}

int relay_take_frame(void *owner, const struct mux_frame *frame, struct error *err)
{
    struct relay *relay = owner;
    const struct plan_network *network = &relay->task.plan->network;
    bool has_network = relay->has_hello && network->is_on;
    if (frame->type == FRAME_FAILURE)
        return take_failure(relay, frame, err);
    if (frame->type == FRAME_HELLO && !relay->has_hello)
        return answer_hello(relay, frame->number, err);
    if ((frame->type == FRAME_MESSAGE || frame->type == FRAME_LAST_MESSAGE) && relay->has_hello)
        return take_guest_event(relay, frame, err);
    if (relay->is_cut_off) {
        /* The connection is never made, but its number is used up. */
        if ((frame->type == FRAME_OPEN || frame->type == FRAME_CONNECTED) &&
            frame->number == relay->mux.next_connection)
            relay->mux.next_connection++;
        return 0;
    }
    if (frame->type == FRAME_TERMINAL_MODES && relay->has_started &&
        spec_shares_terminal(&relay->task)) {
        take_terminal_modes(frame);
        return 0;
    }
    if (frame->type == FRAME_CONNECTED)
        return inbound_take_answer(&relay->inbound, &relay->mux, frame, err);
    if (frame->type == FRAME_OPEN && has_network)
        return egress_connect(&relay->mux, network, frame, err);
    if (frame->type != FRAME_DATAGRAM || !has_network)
        return error_set(err, "an unexpected '%s' frame", frame_name(frame->type));
    egress_ask(&relay->queries, &relay->mux, frame);
    return 0;
}
