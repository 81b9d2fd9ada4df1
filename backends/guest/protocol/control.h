/*
 * The control protocol between supervisor and agent. The supervisor sends guest_requests, the agent
 * sends guest_events, and the relay forwards both, one message at a time.
 *
 * The agent sends READY once the task is set up. No user code runs before START. An event that ends
 * the task is sent only after the host has all of the task's output and shared files, and REPORT
 * follows it without a request. COLLECT makes the agent kill what is left and do the same. If the
 * guest fails or dies, the relay sends the event.
 *
 * No stalled reader delays that: once the task is dead, the relay sends the output that the
 * supervisor's pipes have no room for as OUTPUT events. OUTPUT_ENDED says that none is missing.
 *
 * START carries the serving end of the task's loopback channel, if it has one, for the relay.
 *
 * A guest with a disk of its own has the host's files before READY, and again after each COPY_IN.
 * The relay fetches the folders that KEEP has named: before it passes WRITTEN_BACK on, and after
 * REPORT. SYNCED with `is_last` ends that. The relay does the same by itself if the supervisor
 * hangs up, or lets the wall limit pass. See sync_protocol.h.
 */
#pragma once

#include "backends/backend.h"
#include "backends/guest/protocol/sync_selection.h"

enum {
    CONTROL_MESSAGE_CAP = 60 * 1024,
    OUTPUT_PIECE_CAP = 32 * 1024
};

struct guest_request {
    enum {
        GUEST_REQUEST_START,
        GUEST_REQUEST_SIGNAL,
        GUEST_REQUEST_LIST,
        GUEST_REQUEST_OBSERVE,
        GUEST_REQUEST_WRITE_BACK,
        GUEST_REQUEST_THAW,
        GUEST_REQUEST_COPY_IN, /* before START, of what the host has added since; READY follows */
        GUEST_REQUEST_KEEP,    /* for the relay; it may carry a saver's sync channel */
        GUEST_REQUEST_ABANDON, /* COLLECT, once the host serves nothing more but the last sync */
        GUEST_REQUEST_COLLECT
    } kind;
    enum signal_scope scope;
    int signal;
    int64_t serial;                  /* of a WRITE_BACK */
    bool freezes;                    /* it freezes the task first, until THAW */
    enum own_folder folder;          /* to KEEP */
    struct sync_selection selection; /* of that folder */
};

struct guest_event {
    enum {
        GUEST_EVENT_READY,
        GUEST_EVENT_SANDBOX,
        GUEST_EVENT_PROCESSES,
        GUEST_EVENT_WRITTEN_BACK,
        GUEST_EVENT_SYNCING, /* the wait goes on; from the agent only before START */
        GUEST_EVENT_SYNCED,  /* only from the relay, as are the next two */
        GUEST_EVENT_OUTPUT,
        GUEST_EVENT_OUTPUT_ENDED,
        GUEST_EVENT_OBSERVED, /* a report so far */
        GUEST_EVENT_REPORT
    } kind;
    struct sandbox_event event;   /* SETUP_FAILED and CRASHED carry their reason in `error` */
    json_t *processes;            /* the receiver owns it */
    struct sandbox_report report; /* and its denials */
    int64_t serial;               /* of the WRITE_BACK that this answers */
    bool has_failed; /* with the reason in `event.error`, as for a SYNCED that is the last */
    /* For SYNCED: the host has these folders, as bits, with all that was written before that time.
     */
    unsigned folders;
    time_t synced_at;
    bool is_last;
    /* For OUTPUT: an index of the report's `last_output`, and bytes that point into the message. */
    unsigned output;
    struct last_output piece;
};

void guest_request_encode(const struct guest_request *guest_request, struct buffer *out);
int guest_request_decode(const void *bytes, size_t length, struct guest_request *out,
                         struct error *err);
void guest_event_encode(const struct guest_event *guest_event, struct buffer *out);
/* The guest is untrusted: each field is checked, and what is kept is rebuilt from those. */
int guest_event_decode(const void *bytes, size_t length, struct guest_event *out,
                       struct error *err);
