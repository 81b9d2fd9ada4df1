/* The task's streams, which are the relay's own standard three, on their way over the mux. */
#pragma once

#include "backends/backend.h"
#include "backends/guest/mux/mux.h"

/* With 2>&1 one pipe serves both, in the guest too, which keeps their order. */
bool streams_are_merged(const struct sandbox_spec *task);
/* Takes output from now on, but reads no input yet. */
int streams_connect(struct mux *mux, const struct sandbox_spec *task, struct error *err);
int streams_start_input(struct mux *mux, struct error *err);
void streams_pass_size(struct mux *mux, const struct sandbox_spec *task);
/* For a shared terminal: gives the jail's the modes of the guest's, which the supervisor follows.
 */
int streams_follow_modes(const struct termios *tasks);

/* Once the task is dead: enlarges the pipes, which is nearly always room for all that is coming. */
void streams_make_room(void);
bool streams_are_delivered(const struct mux *mux);
/* Whether output has arrived that its descriptor has no room for. */
bool streams_are_stalled(const struct mux *mux);
/*
 * Moves up to `max` bytes of that to `out`, and returns the stream's index in a report's
 * `last_output`, or -1. The rest of that stream then comes only this way.
 */
int streams_take_stalled(struct mux *mux, size_t max, struct buffer *out);
