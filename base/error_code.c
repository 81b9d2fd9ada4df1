#include "base/error_code.h"

#include <string.h>

#define NAME_ROW(constant, name) [ERROR_##constant] = (name),
static const char *const names[ERROR_CODE_COUNT] = {ERROR_CODES(NAME_ROW)};

const char *error_code_name(enum error_code code)
{
    return names[code == ERROR_NONE ? ERROR_FAILED : code];
}

enum error_code error_code_named(const char *name)
{
    for (enum error_code code = ERROR_NONE + 1; name && code < ERROR_CODE_COUNT; code++)
        if (strcmp(names[code], name) == 0)
            return code;
    return ERROR_NONE;
}
