/*
 * The filter removes OSC 52, kitty's OSC 5522, iTerm2's Copy, malformed OSC numbers, and the
 * passthrough sequences of tmux and screen, which could wrap any of those.
 */
#include "runtime/streams/escape_filter.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "base/memory.h"

#define TERMINATOR "\033\\"
#define TMUX_PREFIX "tmux;"

enum {
    BEL = 0x07,
    SHIFT_OUT = 0x0e,
    SHIFT_IN = 0x0f,
    CAN = 0x18,
    SUB = 0x1a,
    ESC = 0x1b,
    DEL = 0x7f,
    C1_DCS = 0x90,
    C1_CSI = 0x9b,
    C1_ST = 0x9c,
    C1_OSC = 0x9d,
    C1_LEAD = 0xc2, /* in UTF-8 */
    NOT_ASCII = 0xff
};

enum {
    OSC_OLD_ITERM = 50,
    OSC_CLIPBOARD = 52,
    OSC_ITERM = 1337,
    OSC_KITTY_CLIPBOARD = 5522,
    MAX_OSC_NUMBER = 65535, /* a terminal might wrap a larger one round to 52 */
    MAX_OSC_DIGITS = 16
};

/* An ASCII byte, a C1 control in either encoding, or any other byte. */
struct symbol {
    unsigned char code; /* NOT_ASCII for the last kind */
    unsigned char bytes[2];
    size_t length;
};

static bool is_removing(const struct escape_filter *filter)
{
    return filter->state == IN_REMOVED_OSC || filter->state == IN_REMOVED_DCS;
}

static bool is_undecided(const struct escape_filter *filter)
{
    return filter->state == IN_OSC_NUMBER || filter->state == IN_OSC_KEY ||
           filter->state == IN_DCS_START;
}

static bool is_introducer(unsigned char code)
{
    return code == ESC || code == C1_DCS || code == C1_CSI || code == C1_OSC;
}

static bool ends_osc(unsigned char code)
{
    return code == BEL || code == C1_ST || code == CAN || code == SUB;
}

/* The ends that no terminal would skip, to read on. */
static bool surely_ends_osc(struct symbol symbol)
{
    return symbol.code == BEL || symbol.code == ESC || (symbol.code == C1_ST && symbol.length == 2);
}

static void hold(struct escape_filter *filter, struct symbol symbol)
{
    memcpy(filter->held + filter->held_length, symbol.bytes, symbol.length);
    filter->held_length += symbol.length;
}

static void release(struct escape_filter *filter, struct buffer *out)
{
    buffer_append(out, filter->held, filter->held_length);
    filter->held_length = 0;
}

static void pass(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    release(filter, out);
    buffer_append(out, (const char *)symbol.bytes, symbol.length);
}

static void enter(struct escape_filter *filter, enum escape_state state)
{
    filter->state = state;
    filter->number = filter->field = 0;
    filter->length = 0;
    filter->follows_escape = false;
    if (state == IN_CSI || state == IN_ESCAPE)
        filter->csi = (struct csi){0};
}

static void discard_held(struct escape_filter *filter, struct buffer *out)
{
    if (filter->interrupted != IN_TEXT)
        buffer_puts(out, TERMINATOR);
    filter->interrupted = IN_TEXT;
    filter->held_length = 0;
}

/* Settles a sequence whose start was held back. */
static void decide(struct escape_filter *filter, bool is_harmless, struct buffer *out)
{
    bool is_dcs = filter->state == IN_DCS_START;
    if (is_harmless || filter->allows_clipboard) {
        release(filter, out);
        filter->state = is_dcs ? IN_DCS : IN_OSC;
        return;
    }
    discard_held(filter, out);
    enter(filter, is_dcs ? IN_REMOVED_DCS : IN_REMOVED_OSC);
}

/* Each read_ function returns false to have the symbol read again, in the state that it entered. */

static bool read_osc_number(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    unsigned char code = symbol.code;
    unsigned number = filter->number;
    if (isdigit(code) && filter->length < MAX_OSC_DIGITS && number <= MAX_OSC_NUMBER) {
        filter->number = number * 10 + (code - '0');
        filter->length++;
        hold(filter, symbol);
        return true;
    }
    if (code == ';' && (number == OSC_ITERM || number == OSC_OLD_ITERM)) {
        filter->state = IN_OSC_KEY;
        filter->length = 0;
        hold(filter, symbol);
        return true;
    }
    /* Some terminals skip controls, spaces and signs in a number, so those are not let through. */
    bool is_whole =
        code == ';' || surely_ends_osc(symbol) || (filter->length == 0 && isalpha(code));
    /* A lone byte 0x9d is more often part of a binary file than the start of a sequence. */
    bool is_stray = filter->held_length == 1 && (unsigned char)*filter->held == C1_OSC;
    decide(filter,
           is_whole && !is_stray && number <= MAX_OSC_NUMBER && number != OSC_CLIPBOARD &&
               number != OSC_KITTY_CLIPBOARD,
           out);
    if (is_stray)
        enter(filter, IN_TEXT);
    return false;
}

/* Copy=, CopyToClipboard= and EndCopy. */
static bool read_osc_key(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    static const char *const commands[] = {"copy", "endcopy"};
    const char *key = filter->held + filter->held_length - filter->length;
    for (size_t i = 0; i < COUNT_OF(commands); i++) {
        if (strlen(commands[i]) <= filter->length ||
            strncasecmp(key, commands[i], filter->length) != 0 ||
            commands[i][filter->length] != tolower(symbol.code))
            continue;
        hold(filter, symbol);
        if (!commands[i][++filter->length])
            decide(filter, false, out);
        return true;
    }
    unsigned char code = symbol.code;
    decide(filter, (isgraph(code) && code != ';') || surely_ends_osc(symbol), out);
    return false;
}

/*
 * tmux hands the outer terminal what follows "tmux;", and screen hands it any DCS. A sequence could
 * be cut over several of them, so none that holds an escape is let through.
 */
static bool read_dcs_start(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    if (symbol.code == (unsigned char)TMUX_PREFIX[filter->length]) {
        hold(filter, symbol);
        if (!TMUX_PREFIX[++filter->length])
            decide(filter, false, out);
        return true;
    }
    decide(filter, filter->length > 0 || !is_introducer(symbol.code), out);
    return false;
}

static bool read_removed(struct escape_filter *filter, struct symbol symbol)
{
    unsigned char code = symbol.code;
    if (filter->state == IN_REMOVED_OSC && is_introducer(code)) {
        /* The terminator goes too, should this be one. */
        enter(filter, IN_ESCAPE);
        filter->follows_escape = true;
        if (code == ESC)
            hold(filter, symbol);
        else
            enter(filter, IN_TEXT);
        return code == ESC;
    }
    bool is_end = filter->state == IN_REMOVED_OSC ? ends_osc(code)
                                                  : code == C1_ST || code == CAN || code == SUB ||
                                                        (filter->follows_escape && code == '\\');
    /* Within a passthrough, two escapes stand for one. */
    filter->follows_escape = code == ESC && !filter->follows_escape;
    /* Stopping within a character would leave a byte that could pass for a C1 control. */
    if (is_end || (++filter->length >= MAX_REMOVED_BYTES && filter->continuations == 0))
        enter(filter, IN_TEXT);
    return true;
}

/* Only ST ends a DCS in every terminal, so one that anything else interrupts is given an ST. */
static void close_interrupted_dcs(struct escape_filter *filter, struct buffer *out)
{
    if (filter->interrupted != IN_DCS || filter->allows_clipboard)
        return;
    buffer_puts(out, TERMINATOR);
    filter->interrupted = IN_TEXT;
}

static void begin_sequence(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    if (filter->held_length > 0)
        close_interrupted_dcs(filter, out);
    release(filter, out);
    filter->interrupted = filter->state;
    if (symbol.code != ESC)
        close_interrupted_dcs(filter, out);
    hold(filter, symbol);
    enter(filter, symbol.code == ESC      ? IN_ESCAPE
                  : symbol.code == C1_OSC ? IN_OSC_NUMBER
                  : symbol.code == C1_DCS ? IN_DCS_START
                                          : IN_CSI);
    if (filter->state == IN_CSI)
        release(filter, out);
}

static void read_escape(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    unsigned char code = symbol.code, intermediate = filter->csi.intermediate;
    if (code == '\\' && filter->follows_escape) {
        filter->held_length = 0;
        enter(filter, IN_TEXT);
        return;
    }
    filter->follows_escape = false;
    if (code != '\\')
        close_interrupted_dcs(filter, out);
    if (!intermediate && (code == ']' || code == 'P')) {
        hold(filter, symbol);
        enter(filter, code == ']' ? IN_OSC_NUMBER : IN_DCS_START);
        return;
    }
    pass(filter, symbol, out);
    filter->interrupted = IN_ESCAPE;
    /* A terminal may skip controls and other bytes here, and take what follows as the final. */
    if (code == CAN || code == SUB) {
        enter(filter, IN_TEXT);
    } else if (code >= ' ' && code < '0') {
        filter->csi.intermediate = code;
    } else if (code >= '0' && code < DEL) {
        terminal_modes_note_escape(&filter->modes, intermediate, code);
        enter(filter, intermediate                                ? IN_TEXT
                      : code == '['                               ? IN_CSI
                      : code == 'X' || code == '^' || code == '_' ? IN_OTHER_STRING
                                                                  : IN_TEXT);
    }
}

static void read_csi(struct escape_filter *filter, unsigned char code)
{
    struct csi *csi = &filter->csi;
    uint16_t *value = &csi->parameters[csi->last];
    if (isdigit(code)) {
        *value = (uint16_t)MIN(*value * 10 + (code - '0'), UINT16_MAX);
    } else if (code == ';' || code == ':') {
        csi->last = MIN(csi->last + 1, MAX_CSI_PARAMETERS - 1);
        csi->parameters[csi->last] = 0;
    } else if (code >= '<' && code <= '?') {
        csi->prefix = code;
    } else if (code >= ' ' && code < '0') {
        csi->intermediate = code;
    } else if ((code >= '@' && code < DEL) || code == CAN || code == SUB) {
        csi->final = code;
        terminal_modes_note_csi(&filter->modes, csi);
        enter(filter, IN_TEXT);
    }
}

static void read_passed(struct escape_filter *filter, unsigned char code)
{
    if (filter->state == IN_CSI) {
        read_csi(filter, code);
    } else if (filter->state == IN_TEXT) {
        if (code == SHIFT_OUT || code == SHIFT_IN)
            filter->modes.is_shifted = code == SHIFT_OUT;
    } else if (filter->state == IN_OSC && !ends_osc(code)) {
        filter->field += code == ';' && filter->field < UINT16_MAX;
        terminal_modes_note_osc(&filter->modes, filter->number, filter->field, code);
    } else if (filter->state == IN_OSC || (filter->state == IN_OTHER_STRING && code == C1_ST)) {
        enter(filter, IN_TEXT);
    }
}

static bool read_symbol(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    if (is_removing(filter))
        return read_removed(filter, symbol);
    if (is_undecided(filter))
        return (filter->state == IN_OSC_NUMBER ? read_osc_number
                : filter->state == IN_OSC_KEY  ? read_osc_key
                                               : read_dcs_start)(filter, symbol, out);
    if (is_introducer(symbol.code)) {
        begin_sequence(filter, symbol, out);
    } else if (filter->state == IN_ESCAPE) {
        read_escape(filter, symbol, out);
    } else {
        pass(filter, symbol, out);
        read_passed(filter, symbol.code);
    }
    return true;
}

static void take(struct escape_filter *filter, struct symbol symbol, struct buffer *out)
{
    while (!read_symbol(filter, symbol, out))
        continue;
}

/* Overlong forms are no characters, so a C1 control cannot hide in one. */
static bool continues_character(const struct escape_filter *filter, unsigned char byte)
{
    unsigned char lowest = filter->lead == 0xe0 ? 0xa0 : filter->lead == 0xf0 ? 0x90 : 0x80;
    unsigned char highest = filter->lead == 0xed ? 0x9f : filter->lead == 0xf4 ? 0x8f : 0xbf;
    return filter->continuations > 0 && byte >= lowest && byte <= highest;
}

static void take_byte(struct escape_filter *filter, unsigned char byte, struct buffer *out)
{
    bool continues = continues_character(filter, byte), may_be_c1 = filter->lead == C1_LEAD;
    filter->continuations = continues ? filter->continuations - 1 : 0;
    filter->lead = 0;
    if (may_be_c1 && continues && byte < 0xa0) {
        take(filter, (struct symbol){byte, {C1_LEAD, byte}, 2}, out);
        return;
    }
    if (may_be_c1)
        take(filter, (struct symbol){NOT_ASCII, {C1_LEAD}, 1}, out);
    if (byte >= C1_LEAD && byte <= 0xf4) {
        filter->lead = byte;
        filter->continuations = byte < 0xe0 ? 1 : byte < 0xf0 ? 2 : 3;
    }
    if (byte != C1_LEAD)
        take(filter, (struct symbol){continues || byte >= 0xa0 ? NOT_ASCII : byte, {byte}, 1}, out);
}

static size_t count_plain_text(const char *bytes, size_t length)
{
    size_t count = 0;
    while (count < length && (unsigned char)bytes[count] >= ' ' &&
           (unsigned char)bytes[count] < DEL)
        count++;
    return count;
}

void escape_filter_feed(struct escape_filter *filter, const char *bytes, size_t length,
                        struct buffer *out)
{
    for (size_t at = 0, count; at < length; at += MAX(count, 1)) {
        bool is_at_rest = filter->state == IN_TEXT && filter->continuations == 0;
        count = is_at_rest ? count_plain_text(bytes + at, length - at) : 0;
        if (count > 0)
            buffer_append(out, bytes + at, count);
        else
            take_byte(filter, (unsigned char)bytes[at], out);
    }
}

void escape_filter_finish(struct escape_filter *filter, struct buffer *out)
{
    /* Whatever is written to the terminal next must not complete what the task began. */
    if (filter->held_length > 0)
        discard_held(filter, out);
    else if (filter->state != IN_TEXT && !is_removing(filter))
        buffer_puts(out, TERMINATOR);
    terminal_modes_undo(&filter->modes, out);
    *filter = (struct escape_filter){.allows_clipboard = filter->allows_clipboard};
}
