#include "compiler/network/url_path.h"

#include <ctype.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    MAX_ENCODING_DEPTH = 3
};

/* Some servers trim spaces from a segment, and some end it at any of these separators. */
static bool has_dot_segment(struct slice path)
{
    bool has_dot = false, has_other = false;
    for (size_t i = 0; i <= path.length; i++) {
        unsigned char byte = i < path.length ? (unsigned char)path.at[i] : '/';
        if (byte == '\0' || strchr("/\\;?#", byte)) {
            if (has_dot && !has_other)
                return true;
            has_dot = has_other = false;
        } else if (byte == '.') {
            has_dot = true;
        } else if (byte > ' ') {
            has_other = true;
        }
    }
    return false;
}

static bool could_climb(struct slice path)
{
    AUTO_BUFFER struct buffer decoded = {0};
    buffer_append(&decoded, path.at, path.length);
    for (int depth = 0; depth <= MAX_ENCODING_DEPTH; depth++) {
        size_t length = percent_decode(decoded.data, decoded.length);
        /* Overlong UTF-8 is an old way to spell a dot. */
        if (length == decoded.length)
            return !utf8_is_valid(decoded.data, length) ||
                   has_dot_segment((struct slice){decoded.data, length});
        buffer_set_length(&decoded, length);
    }
    return true;
}

bool url_path_normalise(struct slice path, struct buffer *out)
{
    if (path.length == 0 || path.at[0] != '/' || could_climb(path))
        return false;
    while (path.length) {
        int escaped = slice_percent_escape(path), byte = (unsigned char)path.at[0];
        if (escaped < 0 && (byte == '%' || byte == '\\' || byte <= ' '))
            return false;
        if (escaped >= 0)
            byte = escaped;
        if (byte == '~' || (escaped < 0 && byte < 0x7f))
            buffer_putc(out, (char)byte);
        else
            buffer_printf(out, "%%%02X", (unsigned)byte);
        path = slice_from(path, escaped < 0 ? 1 : 3);
    }
    return true;
}

static bool reads_several_ways(const char *path)
{
    static const char *const marks[] = {";", "//", "%5C", "%3B", "%3F", "%23", "%25", "%0", "%1"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(path, marks[i]))
            return true;
    return false;
}

/*
 * A "*" matches "%2F" and "/" alike, so it does not matter whether a server decodes one. It does
 * matter if the server then merges it with a neighbour.
 */
static bool could_merge_slashes(const char *path)
{
    return strstr(path, "/%2F") || strstr(path, "%2F/") || strstr(path, "%2F%2F");
}

static bool glob_matches(const char *pattern, const char *text)
{
    const char *after_star = NULL, *retry = NULL;
    while (*text) {
        if (*pattern == '*') {
            after_star = ++pattern;
            retry = text;
        } else if (*pattern == *text) {
            pattern++;
            text++;
        } else if (after_star) {
            pattern = after_star;
            /* A "*" takes an escape whole, or its digits could pass for the text that follows. */
            retry += strnlen(retry, *retry == '%' ? 3 : 1);
            text = retry;
        } else {
            return false;
        }
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

bool url_path_matches(const char *pattern, const char *path)
{
    size_t literal = strcspn(pattern, "*");
    if (strncmp(pattern, path, literal) != 0)
        return false;
    bool has_inner_star = pattern[literal] && pattern[literal + 1];
    if (has_inner_star && (reads_several_ways(path + (literal ? literal - 1 : 0)) ||
                           could_merge_slashes(path + (literal > 3 ? literal - 3 : 0))))
        return false;
    return glob_matches(pattern + literal, path + literal);
}
