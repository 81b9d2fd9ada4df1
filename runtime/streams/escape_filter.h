/*
 * The filter for a task's output to a terminal. It takes out the sequences that reach the
 * clipboard, passes all else unchanged, and notes which modes the task sets.
 *
 * It follows the states of a VT parser, in UTF-8, with a fixed amount of memory. Terminals disagree
 * on where a malformed sequence ends, so three rules hold in every state:
 *
 * - ESC and the C1 introducers always begin a new sequence.
 * - The start of an OSC or a DCS is held back until it is known to be harmless.
 * - If a removal interrupts another sequence, ST takes its place, so that the bytes
 *   around it cannot join into a new one.
 */
#pragma once

#include "runtime/streams/terminal_modes.h"

enum {
    MAX_HELD_BYTES = 32,
    MAX_REMOVED_BYTES = 1024 * 1024 /* of one sequence; the rest of it is shown as text */
};

enum escape_state {
    IN_TEXT,
    IN_ESCAPE,
    IN_CSI,
    IN_OSC_NUMBER,
    IN_OSC_KEY, /* iTerm2's, whose first word is the command */
    IN_OSC,
    IN_DCS_START,
    IN_DCS,
    IN_OTHER_STRING,
    IN_REMOVED_OSC,
    IN_REMOVED_DCS,
};

/* All zero to begin with, but for `allows_clipboard`. */
struct escape_filter {
    bool allows_clipboard;
    struct terminal_modes modes;

    enum escape_state state;
    enum escape_state interrupted; /* what the terminal is in, while `held` is kept from it */
    char held[MAX_HELD_BYTES];
    size_t held_length;
    unsigned char lead;     /* the first byte of an unfinished UTF-8 character */
    unsigned continuations; /* that it still needs */
    bool follows_escape;    /* in a removed DCS, or the one that ended a removed OSC */
    struct csi csi;
    unsigned number, field; /* of an OSC */
    size_t length;          /* of an OSC's number or key, a DCS's start, or what was removed */
};

/* Appends what the terminal may have of these bytes. */
void escape_filter_feed(struct escape_filter *filter, const char *bytes, size_t length,
                        struct buffer *out);
/* At the end of the output: ends any unfinished sequence, and restores the terminal's modes. */
void escape_filter_finish(struct escape_filter *filter, struct buffer *out);
