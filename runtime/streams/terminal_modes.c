/*
 * The screen, cursor, colour, mouse and keyboard modes are restored. The window's title is not.
 * Nothing is restored here if sealcell is killed: only the line settings are (line_settings.h).
 */
#include "runtime/streams/terminal_modes.h"

#include <ctype.h>
#include <sys/param.h>

#include "base/memory.h"

enum {
    OSC_PALETTE = 4,
    OSC_LINK = 8,
    OSC_FIRST_COLOUR = 10,
    OSC_LAST_COLOUR = 19,
    OSC_RESET = 100 /* added to a colour's number */
};

static const struct mode {
    uint16_t number;
    bool is_normally_on;
    bool is_ansi; /* else it is private, and written after "?" */
} known_modes[] = {
    {2026},                /* synchronized output */
    {2, .is_ansi = true},  /* keyboard lock */
    {4, .is_ansi = true},  /* insert */
    {12, true, true},      /* no local echo */
    {20, .is_ansi = true}, /* new line */
    {1},                   /* application cursor keys */
    {5},                   /* reverse video */
    {6},                   /* origin */
    {7, true},             /* wrapping */
    {12},                  /* blinking cursor */
    {25, true},            /* visible cursor */
    {66},                  /* application keypad */
    {69},                  /* side margins */
    {9},                   /* mouse reports */
    {1000},
    {1001},
    {1002},
    {1003},
    {1005}, /* their encodings */
    {1006},
    {1015},
    {1016},
    {1004}, /* focus reports */
    {2004}, /* bracketed paste */
    {2031}, /* colour scheme reports */
    {2048}, /* size reports */
    {5522}, /* paste reports */
    {9001}, /* Windows key events */
};

static void note_mode(struct terminal_modes *modes, bool is_ansi, unsigned number, bool is_on)
{
    if (!is_ansi && (number == 47 || number == 1047 || number == 1049))
        modes->alternate_screen = is_on ? number : 0;
    for (size_t i = 0; i < COUNT_OF(known_modes); i++) {
        if (known_modes[i].number != number || known_modes[i].is_ansi != is_ansi)
            continue;
        modes->switched &= ~(UINT64_C(1) << i);
        modes->switched |= (uint64_t)(is_on != known_modes[i].is_normally_on) << i;
    }
}

static void note_keyboard(struct terminal_modes *modes, const struct csi *csi)
{
    struct keyboard_stack *stack = &modes->keyboards[modes->alternate_screen != 0];
    unsigned first = csi->parameters[0];
    if (csi->prefix == '>')
        stack->pushes = MIN(stack->pushes + 1, MAX_KEYBOARD_PUSHES);
    else if (csi->prefix == '<')
        stack->pushes -= MIN(stack->pushes, MAX(first, 1));
    else if (csi->prefix == '=' && stack->pushes == 0)
        stack->is_base_changed = first != 0 || (stack->is_base_changed && csi->parameters[1] > 1);
}

void terminal_modes_note_csi(struct terminal_modes *modes, const struct csi *csi)
{
    unsigned first = csi->parameters[0];
    bool has_values = first != 0 || csi->last > 0;
    if (csi->intermediate) {
        if (csi->intermediate == ' ' && csi->final == 'q')
            modes->has_cursor_style = first != 0;
    } else if ((csi->final == 'h' || csi->final == 'l') && (!csi->prefix || csi->prefix == '?')) {
        for (unsigned i = 0; i <= csi->last; i++)
            note_mode(modes, !csi->prefix, csi->parameters[i], csi->final == 'h');
    } else if (csi->final == 'm' && !csi->prefix) {
        modes->has_attributes = has_values;
    } else if (csi->final == 'm' && csi->prefix == '>' && first == 4) {
        modes->has_other_keys = csi->parameters[1] != 0;
    } else if (csi->final == 'r' && !csi->prefix) {
        modes->has_margins = has_values;
    } else if (csi->final == 'u') {
        note_keyboard(modes, csi);
    }
}

void terminal_modes_note_escape(struct terminal_modes *modes, unsigned char intermediate,
                                unsigned char final)
{
    if (intermediate == '(')
        modes->has_charset = final != 'B';
    else if (!intermediate && (final == '=' || final == '>'))
        modes->has_keypad = final == '=';
}

/* A colour is a name or has a "#"; a query is a "?". Each further field sets the next colour. */
void terminal_modes_note_osc(struct terminal_modes *modes, unsigned number, unsigned field,
                             unsigned char byte)
{
    bool sets = isalpha(byte) || byte == '#';
    if (number == OSC_LINK && field == 2)
        modes->has_link = byte != ';';
    else if (number == OSC_PALETTE && sets)
        modes->colours |= 1U << OSC_PALETTE;
    else if (number >= OSC_FIRST_COLOUR && field > 0 && number + field - 1 <= OSC_LAST_COLOUR &&
             sets)
        modes->colours |= 1U << (number + field - 1);
}

static void undo_keyboard(const struct keyboard_stack *stack, struct buffer *out)
{
    if (stack->pushes > 0)
        buffer_printf(out, "\033[<%uu", stack->pushes);
    if (stack->is_base_changed)
        buffer_puts(out, "\033[=0u");
}

/* Setting the margins moves the cursor, so it is saved and put back. */
static void undo_switches(const struct terminal_modes *modes, struct buffer *out)
{
    if (modes->has_margins)
        buffer_puts(out, "\0337\033[r\0338");
    for (size_t i = 0; i < COUNT_OF(known_modes); i++) {
        const struct mode *mode = &known_modes[i];
        if (modes->switched >> i & 1)
            buffer_printf(out, "\033[%s%u%c", mode->is_ansi ? "" : "?", mode->number,
                          mode->is_normally_on ? 'h' : 'l');
    }
}

void terminal_modes_undo(struct terminal_modes *modes, struct buffer *out)
{
    if (modes->alternate_screen) {
        undo_keyboard(&modes->keyboards[1], out);
        buffer_printf(out, "\033[?%ul", modes->alternate_screen);
    }
    undo_keyboard(&modes->keyboards[0], out);
    undo_switches(modes, out);
    for (unsigned number = OSC_PALETTE; number <= OSC_LAST_COLOUR; number++)
        if (modes->colours >> number & 1)
            buffer_printf(out, "\033]%u\033\\", OSC_RESET + number);
    const struct {
        bool is_needed;
        const char *sequence;
    } resets[] = {
        {modes->has_other_keys, "\033[>4m"},   {modes->has_keypad, "\033>"},
        {modes->has_cursor_style, "\033[0 q"}, {modes->has_link, "\033]8;;\033\\"},
        {modes->has_charset, "\033(B"},        {modes->is_shifted, "\017"},
        {modes->has_attributes, "\033[0m"},
    };
    for (size_t i = 0; i < COUNT_OF(resets); i++)
        if (resets[i].is_needed)
            buffer_puts(out, resets[i].sequence);
    *modes = (struct terminal_modes){0};
}
