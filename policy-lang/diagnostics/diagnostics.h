/* Policy text, places in it, and the errors found there by any stage up to the plan. */
#pragma once

#include <stdbool.h>

#include "base/buffer.h"
#include "base/error.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

/* Part of a source in which a comment silences some lints. */
struct ignored_range {
    uint32_t start, end; /* offsets */
    string_list lints;   /* sorted */
};

struct source {
    const char *name; /* as shown in messages: a path, "<medium>" or "<with>" */
    const char *text;
    size_t length;
    bool is_built_in;
    unsigned depth; /* 0 for --with, 1 for the policy's own file, and more for its ancestors */
    bool is_file;
    bool is_fragment; /* `include` named it; it has the depth of the text that did */
    LIST(struct ignored_range) ignores; /* in order */
};

/* A zeroed span is no place: its message is printed alone. */
struct span {
    const struct source *source;
    uint32_t offset, length; /* in bytes */
    uint32_t line;           /* from 1 */
};

struct diagnostic {
    struct span span;
    bool is_error; /* else a warning */
    const char *message;
    const char *help; /* may be NULL */
    const char *lint; /* a stable name such as "dead-rule"; may be NULL */
    bool hides_line;  /* the line holds a secret, so it is not shown */
};

/* Past this many errors, or as many warnings, the rest are only counted. */
#define MAX_DIAGNOSTICS 100

/* Set `arena` and leave the rest zeroed. */
struct diagnostics {
    struct arena *arena;
    LIST(struct diagnostic) list;
    size_t error_count, warning_count;
    bool newest_was_dropped;
    bool unreadable; /* the policy's own file could not be read, so nothing was judged */
};

/* Returns -1. */
PRINTF(3)
int diagnostics_error(struct diagnostics *diags, struct span span, const char *format, ...);
PRINTF(3)
void diagnostics_warn(struct diagnostics *diags, struct span span, const char *format, ...);
/* Gives the newest diagnostic its way forward. Returns -1. */
PRINTF(2) int diagnostics_help(struct diagnostics *diags, const char *format, ...);
/* Gives the newest diagnostic its stable name. */
void diagnostics_name(struct diagnostics *diags, const char *lint);
/* Keeps the newest diagnostic from showing its line. */
void diagnostics_hide_line(struct diagnostics *diags);
/* Helps with "did you mean" where a word was close, and says whether one was. */
bool diagnostics_suggest(struct diagnostics *diags, const struct suggestion *suggestion);

/* From the start of `first` to the end of `last`. */
struct span span_join(struct span first, struct span last);
/* From 1, in characters. */
size_t span_column(struct span span);
/* "build.policy:7", for a message that points at a second place. */
const char *span_place(struct arena *arena, struct span span);

/* Appends every diagnostic with its line and caret, safe to print on a terminal. */
void diagnostics_render(const struct diagnostics *diags, bool colour, struct buffer *out);
/* An array of {severity, file, line, column, message, help, lint?}. Columns count characters. */
json_t *diagnostics_to_json(const struct diagnostics *diags);
/* Makes an error of the first one in `diags`, with its place and help. Returns -1. */
int error_from_diagnostics(struct error *err, enum error_code code,
                           const struct diagnostics *diags);
