/* What a task's output has changed in a terminal, and the sequences that change it back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"

enum {
    MAX_CSI_PARAMETERS = 32,
    MAX_KEYBOARD_PUSHES = 256
};

/* A control sequence: ESC [ prefix parameters intermediate final. Absent parts are 0. */
struct csi {
    unsigned char prefix, intermediate, final;
    unsigned last; /* the index of the last parameter */
    uint16_t parameters[MAX_CSI_PARAMETERS];
};

/* The kitty keyboard protocol, of which each screen has a stack. */
struct keyboard_stack {
    unsigned pushes;
    bool is_base_changed;
};

/* All zero where nothing has changed. */
struct terminal_modes {
    uint64_t switched;         /* a bit for each mode in the table */
    unsigned colours;          /* a bit for the palette, and one for each dynamic colour */
    unsigned alternate_screen; /* the mode that entered it, or 0 */
    struct keyboard_stack keyboards[2];
    bool has_attributes, has_margins, has_cursor_style, has_keypad, has_other_keys, has_charset,
        is_shifted, has_link;
};

void terminal_modes_note_csi(struct terminal_modes *modes, const struct csi *csi);
void terminal_modes_note_escape(struct terminal_modes *modes, unsigned char intermediate,
                                unsigned char final);
/* A byte of the OSC with this number, in the field that follows `field` semicolons. */
void terminal_modes_note_osc(struct terminal_modes *modes, unsigned number, unsigned field,
                             unsigned char byte);
/* Sets what was changed to the terminal's defaults. Appends nothing if nothing was. */
void terminal_modes_undo(struct terminal_modes *modes, struct buffer *out);
