/* The supervisor's end of the control protocol, and what it remembers of the guest's events. */
#pragma once

#include "backends/guest/protocol/control.h"

struct guest {
    struct arena *arena;
    int control;
    struct sandbox_handles handles;
    int interrupt;
    uint64_t boot_timeout_ms, answer_timeout_ms;
    bool has_disk, has_started, command_ended, has_reported;
    struct sandbox_report report;
    struct error failure; /* the first sign that the guest was lost; no message until then */
    struct buffer last_output[TASK_OUTPUT_COUNT];
    bool output_has_ended, dropped_output;

    /* Folders are bits, by enum own_folder. */
    unsigned held_folders;  /* on the guest's own disk */
    unsigned kept_folders;  /* those of them that the caller will read */
    unsigned final_folders; /* those that the last sync brought */
    bool has_last_sync;
    uint64_t sync_timeout_ms;
    uint64_t heartbeat_at; /* when the current wait began, or last had a GUEST_EVENT_SYNCING */
    time_t started_at, workspace_synced_at;

    struct {
        int64_t serial; /* of the last request, so that a late answer is not taken for its own */
        uint64_t began_at;
        int result; /* as `check` returns it */
        struct error error;
    } write_back;
};

/* Nothing here waits, unless it takes a deadline. `fd` may be -1. */
int guest_send_with(const struct guest *guest, struct guest_request guest_request, int fd);
void guest_send(const struct guest *guest, struct guest_request guest_request);
/* Returns 1 for an event, 0 if none is waiting, and -1 if no more can arrive. */
int guest_receive(struct guest *guest, int flags, struct guest_event *guest_event,
                  struct error *err);
/* Keeps what must be remembered, and frees the rest. */
void guest_absorb_event(struct guest *guest, struct guest_event *guest_event);
void guest_note_failure(struct guest *guest, const struct error *failure);

/* Waits for an event without consuming it. False if the deadline passes or the guest is gone. */
bool guest_peek(struct guest *guest, uint64_t deadline, struct guest_event *guest_event);
void guest_consume(struct guest *guest);
/* The same wait, for an event that is consumed and absorbed. */
bool guest_take_event(struct guest *guest, uint64_t deadline);
