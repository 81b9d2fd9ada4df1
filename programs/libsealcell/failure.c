#include "programs/libsealcell/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* A message may quote what a user wrote, and the caller may print it to a terminal. */
static void blank_controls(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = ' ';
        else if (*at < ' ' || *at == 0x7f)
            *at = ' ';
    }
}

void failure_set(sealcell_error *error, const char *code, const char *format, ...)
{
    if (!error)
        return;
    va_list args;
    va_start(args, format);
    vsnprintf(error->message, sizeof error->message, format, args);
    va_end(args);
    snprintf(error->code, sizeof error->code, "%s", code);
    blank_controls(error->message);
}

void failure_errno(sealcell_error *error, const char *code, const char *format, ...)
{
    int cause = errno;
    char action[sizeof error->message / 2];
    char words[128];
    va_list args;
    va_start(args, format);
    vsnprintf(action, sizeof action, format, args);
    va_end(args);
    failure_set(error, cause == ENOMEM ? "out_of_memory" : code, "%s: %s", action,
                strerror_r(cause, words, sizeof words));
}

void failure_no_memory(sealcell_error *error)
{
    failure_set(error, "out_of_memory", "there is not enough memory");
}
