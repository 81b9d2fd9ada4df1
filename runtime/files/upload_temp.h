/* The name of a file or folder that a cell's executor is still filling. No checkpoint keeps one. */
#pragma once

#include <stdbool.h>
#include <string.h>

#define UPLOAD_TEMP_PREFIX ".sealcell-upload-"
/* As `struct publish_options` takes it: each X is a hex digit. */
#define UPLOAD_TEMP_NAME UPLOAD_TEMP_PREFIX "XXXXXXXXXXXXXXXX"

static inline bool is_upload_temp(const char *name)
{
    const size_t prefix = strlen(UPLOAD_TEMP_PREFIX), whole = strlen(UPLOAD_TEMP_NAME);
    return strncmp(name, UPLOAD_TEMP_PREFIX, prefix) == 0 && strlen(name) == whole &&
           strspn(name + prefix, "0123456789abcdef") == whole - prefix;
}
