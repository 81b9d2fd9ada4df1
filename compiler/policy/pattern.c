#include "compiler/policy/pattern.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"

static const char *next_name(const char *path)
{
    const char *end = strchrnul(path, '/');
    return *end ? end + 1 : end;
}

static bool starts_with_any_run(const char *pattern)
{
    return strncmp(pattern, "**", 2) == 0 && (pattern[2] == '/' || pattern[2] == '\0');
}

/* A name such as "[id].js" also matches itself. */
static bool first_names_match(const char *pattern, const char *path)
{
    AUTO_FREE char *wanted = strndup(pattern, strcspn(pattern, "/"));
    AUTO_FREE char *name = strndup(path, strcspn(path, "/"));
    return wanted && name && (strcmp(wanted, name) == 0 || fnmatch(wanted, name, 0) == 0);
}

/* Where stars are all that is special in the wide name, only they match the narrow one's. */
static bool first_name_covers(const char *wide, const char *narrow)
{
    size_t wide_length = strcspn(wide, "/"), length = strcspn(narrow, "/");
    if (starts_with_any_run(narrow))
        return false;
    if (wide_length == length && strncmp(wide, narrow, length) == 0)
        return true;
    if (strspn(wide, "*") == wide_length)
        return true;
    bool is_literal = strcspn(narrow, "/*?[\\") == length;
    bool is_simple = strcspn(wide, "/?[\\") == wide_length && strcspn(narrow, "/[\\") == length;
    return (is_literal || is_simple) && first_names_match(wide, narrow);
}

/* Only the latest "**" is ever retried, so the work is at most names times names. */
static bool match_names(const char *pattern, const char *path, bool may_end_early,
                        bool (*first_matches)(const char *pattern, const char *path))
{
    const char *after_run = NULL;
    const char *run_end = NULL;
    while (*path && (*pattern || !may_end_early)) {
        if (starts_with_any_run(pattern)) {
            pattern = after_run = next_name(pattern);
            run_end = path;
        } else if (*pattern && first_matches(pattern, path)) {
            pattern = next_name(pattern);
            path = next_name(path);
        } else if (after_run) {
            pattern = after_run;
            path = run_end = next_name(run_end);
        } else {
            return false;
        }
    }
    return !*pattern;
}

bool pattern_matches(const char *pattern, const char *path)
{
    return match_names(pattern, path, false, first_names_match);
}

bool pattern_matches_or_holds(const char *pattern, const char *path)
{
    return match_names(pattern, path, true, first_names_match);
}

bool pattern_covers(const char *wide, const char *narrow)
{
    return match_names(wide, narrow, false, first_name_covers);
}

bool pattern_covers_or_holds(const char *wide, const char *narrow)
{
    return match_names(wide, narrow, true, first_name_covers);
}

const char *pattern_fill_stars(struct arena *arena, const char *pattern, const char *filling)
{
    AUTO_BUFFER struct buffer text = {0};
    for (const char *at = pattern; *at; at++) {
        if (*at != '*')
            buffer_putc(&text, *at);
        else if (at[1] != '*')
            buffer_puts(&text, filling);
    }
    return arena_strdup(arena, buffer_text(&text));
}

bool pattern_reaches_into(const char *pattern, const char *dir)
{
    for (; *dir && *pattern; dir = next_name(dir), pattern = next_name(pattern)) {
        if (starts_with_any_run(pattern))
            return true;
        if (!first_names_match(pattern, dir))
            return false;
    }
    return *pattern;
}
