#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 2, 0))) static void append_list(struct error *err, const char *format,
                                                              va_list args)
{
    size_t used = strlen(err->message);
    vsnprintf(err->message + used, sizeof err->message - used, format, args);
}

PRINTF(2) static void append(struct error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    append_list(err, format, args);
    va_end(args);
}

#define APPEND_ARGUMENTS(err, format)                                                              \
    do {                                                                                           \
        va_list args;                                                                              \
        va_start(args, format);                                                                    \
        append_list(err, format, args);                                                            \
        va_end(args);                                                                              \
    } while (0)

int error_set(struct error *err, const char *format, ...)
{
    struct error fresh = {0};
    APPEND_ARGUMENTS(&fresh, format);
    *err = fresh;
    return -1;
}

int error_coded(struct error *err, enum error_code code, const char *format, ...)
{
    struct error fresh = {.code = code};
    APPEND_ARGUMENTS(&fresh, format);
    *err = fresh;
    return -1;
}

int error_errno(struct error *err, const char *format, ...)
{
    struct error fresh = {.errnum = errno};
    APPEND_ARGUMENTS(&fresh, format);
    append(&fresh, ": %s", strerror(fresh.errnum));
    *err = fresh;
    return -1;
}

int error_context(struct error *err, const char *format, ...)
{
    struct error outer = {.code = err->code, .errnum = err->errnum};
    APPEND_ARGUMENTS(&outer, format);
    append(&outer, ": %s", err->message);
    *err = outer;
    return -1;
}

int error_remedy(struct error *err, const char *format, ...)
{
    append(err, "; ");
    APPEND_ARGUMENTS(err, format);
    return -1;
}

int error_classify(struct error *err, enum error_code code)
{
    if (!err->code)
        err->code = code;
    return -1;
}
