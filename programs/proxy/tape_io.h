/* The proxy's end of a tape (runtime/replay/tape.h): one that it writes, or one that it replays. */
#pragma once

#include "base/digest.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/slice.h"
#include "runtime/replay/tape.h"

enum tape_io_mode {
    TAPE_IO_OFF,
    TAPE_IO_RECORDS,
    TAPE_IO_REPLAYS
};

struct recorded_exchange {
    LIST(struct tape_frame) reply;
    enum tape_ending ending;
    char body[SHA256_HEX_SIZE]; /* empty if it was answered before its body had come */
};

/* A zeroed one neither records nor replays. */
struct tape_io {
    enum tape_io_mode mode;
    bool has_failed; /* a write did */

    uint64_t room;
    uint32_t exchange_count, frame_count;
    bool has_gap;

    struct arena arena;
    LIST(struct recorded_exchange) exchanges;
    json_t *unplayed; /* lists of positions in `exchanges`, by the digest of the request's line */
    json_t *servers;  /* the set of those with a recorded request, as "host:port" */
    uint32_t unrecorded_count;
};

/* `settings` is the set-up's `tape`, or NULL. */
int tape_io_load(struct tape_io *tape_io, const json_t *settings, struct error *err);
int tape_io_finish(struct tape_io *tape_io);

/* After a gap or a failure these write nothing more. tape_io_begin returns the exchange's number.
 */
uint32_t tape_io_begin(struct tape_io *tape_io, struct slice line);
void tape_io_write(struct tape_io *tape_io, enum frame_kind kind, uint32_t number,
                   struct slice bytes);
PRINTF(2) void tape_io_note_gap(struct tape_io *tape_io, const char *format, ...);

/*
 * Takes the earliest unplayed exchange with this line and body, or returns NULL. While the body is
 * not known, and NULL, only the very next with this line will do, if it needs none.
 */
const struct recorded_exchange *tape_io_next_match(struct tape_io *tape_io, struct slice line,
                                                   const char *body);
bool tape_io_knows_server(const struct tape_io *tape_io, const char *name);
void tape_io_note_unrecorded(struct tape_io *tape_io, struct slice line);
