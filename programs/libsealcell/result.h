/* One JSON object that the program printed: a task's result, a receipt or a verdict. */
#pragma once

#include <stdbool.h>

#include "programs/libsealcell/sealcell.h"

/* Reads a whole file, and leaves its offset alone. NULL with errno: EBADMSG if it is no object. */
sealcell_result *result_read(int file);
bool result_says(const sealcell_result *result, const char *path, const char *text);
/* Returns `result` if it has the text `field`. Otherwise frees it, and reports its `error`. */
sealcell_result *result_require(sealcell_result *result, const char *field, sealcell_error *error);
