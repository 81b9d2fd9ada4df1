#include "backends/host_check.h"

#include <string.h>

struct diagnosis diagnosis_from_error(struct arena *arena, const char *name,
                                      const struct error *err)
{
    char *detail = arena_strdup(arena, err->message);
    char *remedy = strstr(detail, "; ");
    if (remedy)
        *remedy = '\0';
    return (struct diagnosis){name, DIAGNOSIS_MISSING, detail, remedy ? remedy + 2 : NULL};
}
