/* Errors as values. A function returns 0 or -1 and fills a struct error that its caller owns. */
#pragma once

#include "base/error_code.h"

#define PRINTF(format_index) __attribute__((format(printf, format_index, format_index + 1)))

struct error {
    enum error_code code; /* may be ERROR_NONE */
    int errnum;           /* the errno behind the failure, or 0 */
    char message[1024];
};

/* Each of these returns -1, so that a failure is one statement. */
PRINTF(2) int error_set(struct error *err, const char *format, ...);
PRINTF(3) int error_coded(struct error *err, enum error_code code, const char *format, ...);
/* Appends the text of the current errno. */
PRINTF(2) int error_errno(struct error *err, const char *format, ...);
/* Puts "context: " before the message. */
PRINTF(2) int error_context(struct error *err, const char *format, ...);
/* Puts "; remedy" after the message. */
PRINTF(2) int error_remedy(struct error *err, const char *format, ...);
/* Gives the error a code unless it has one. */
int error_classify(struct error *err, enum error_code code);
