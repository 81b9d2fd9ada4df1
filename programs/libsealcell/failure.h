/* The library's errors. base/ is not linked here, since its allocators abort. */
#pragma once

#include "programs/libsealcell/sealcell.h"

/* `error` may be NULL. */
void failure_set(sealcell_error *error, const char *code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Appends the cause in errno. ENOMEM is "out_of_memory", whatever `code` says. */
void failure_errno(sealcell_error *error, const char *code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void failure_no_memory(sealcell_error *error);
