#include "backends/guest/protocol/sync_selection.h"

#include <string.h>

#include "compiler/policy/pattern.h"

struct sync_selection sync_selection_of(string_list patterns)
{
    struct sync_selection selection = {0};
    size_t used = 0;
    LIST_EACH (pattern, patterns) {
        size_t size = strlen(*pattern) + 1;
        if (size == 1 || used + size >= sizeof selection.patterns)
            return (struct sync_selection){0};
        memcpy(selection.patterns + used, *pattern, size);
        used += size;
    }
    return selection;
}

bool sync_selection_wants(const void *selection, const char *path, bool is_folder)
{
    const char *patterns = ((const struct sync_selection *)selection)->patterns;
    for (const char *pattern = patterns; *pattern; pattern += strlen(pattern) + 1)
        if (pattern_matches(pattern, path) || (is_folder && pattern_reaches_into(pattern, path)))
            return true;
    return !*patterns;
}
