/* One use of the sealcell program, as it is put together: its words, its settings and its stdin. */
#pragma once

#include <stdbool.h>

#include "programs/libsealcell/sealcell.h"

/* Starts as zeros. A failure sticks, so that only whoever uses the call need check for one. */
struct program_call {
    char **words; /* ends in NULL; the first is the program's name */
    size_t count;
    char *program, *state; /* absolute paths, or NULL for the defaults */
    const char *input;     /* borrowed */
    size_t input_length;
    int failure; /* an errno, or 0 */
};

#define AUTO_CALL __attribute__((cleanup(call_free)))
void call_free(struct program_call *call);

void call_add(struct program_call *call, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void call_add_all(struct program_call *call, const char *const *words);
/* Adds a path that means the same after a chdir. */
void call_add_absolute(struct program_call *call, const char *path);
/* Takes another call's settings, and adds its words. */
void call_inherit(struct program_call *call, const struct program_call *from);

/* Keeps `program` and `state`, and `stdin` if it is allowed. Other allowed ones become flags. */
int call_take_options(struct program_call *call, const char *const *options,
                      bool (*is_allowed)(const char *option), sealcell_error *error);
/* Whether "name" or "name=value" has one of these names, which end in NULL. */
bool option_is_among(const char *option, const char *const *names);
