#include "compiler/compare/url_pattern.h"

#include <string.h>

#include "base/text.h"
#include "compiler/network/url_path.h"

const char *const url_fillings[] = {"x", "other/x9", "x;x", ""};

const char *url_pattern_normalised(struct arena *arena, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    return url_path_normalise(slice_of(path), &text) ? arena_strdup(arena, text.data) : path;
}

/* A star in the narrow pattern is covered only by a star. A final star matches more than others. */
bool url_pattern_covers(const char *wide, const char *narrow)
{
    const char *wide_star = strchr(wide, '*'), *narrow_star = strchr(narrow, '*');
    if (wide_star && wide_star[1] && narrow_star && !narrow_star[1])
        return false;
    return text_equal(wide, narrow) || url_path_matches(wide, narrow);
}
