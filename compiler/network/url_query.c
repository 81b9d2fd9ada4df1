#include "compiler/network/url_query.h"

#include <ctype.h>
#include <string.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    MAX_ENCODING_DEPTH = 8,
    MAX_WORD_SIZE = 24
};

/*
 * Servers trim and fold a name in many ways, so only its letters and digits are kept, up to a NUL
 * or an index in brackets. Returns whether nothing was dropped.
 */
static bool fold(struct slice text, char word[MAX_WORD_SIZE])
{
    size_t length = 0;
    for (size_t i = 0; i < text.length && length < MAX_WORD_SIZE - 1; i++) {
        unsigned char byte = (unsigned char)text.at[i];
        if (length && (byte == '\0' || byte == '['))
            break;
        if (isalnum(byte))
            word[length++] = (char)tolower(byte);
    }
    word[length] = '\0';
    return length == text.length;
}

static bool is_among(const char *word, const char *const *words)
{
    while (*words && strcmp(word, *words) != 0)
        words++;
    return *words;
}

static bool parameter_overrides(struct slice parameter)
{
    static const char *const names[] = {"method",
                                        "methodoverride",
                                        "httpmethod",
                                        "httpmethodoverride",
                                        "xmethodoverride",
                                        "xhttpmethod",
                                        "xhttpmethodoverride",
                                        "xoriginalurl",
                                        "xrewriteurl",
                                        NULL};
    static const char *const methods[] = {"get",    "head",    "post",  "put",     "patch",
                                          "delete", "options", "trace", "connect", NULL};
    char word[MAX_WORD_SIZE];
    bool is_bare = fold(slice_split(&parameter, '='), word);
    if (!is_bare || strcmp(word, "method") != 0)
        return is_among(word, names);
    /* Many APIs name a procedure with a bare method=, so its value decides. */
    fold(parameter, word);
    return is_among(word, methods);
}

static bool has_override(struct slice query)
{
    while (query.length) {
        struct slice parameter = slice_split(&query, '&');
        if (parameter_overrides(parameter))
            return true;
        while (parameter.length)
            if (parameter_overrides(slice_split(&parameter, ';')))
                return true;
    }
    return false;
}

/* IIS reads %u005f as %5f. */
static size_t shorten_wide_escapes(char *text, size_t length)
{
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        struct slice rest = {text + i, length - i};
        bool is_wide = slice_skip(&rest, "%u00");
        text[kept++] = text[i];
        i += is_wide ? strlen("u00") : 0;
    }
    return kept;
}

bool url_query_overrides(struct slice query)
{
    slice_skip(&query, "?");
    if (query.length == 0)
        return false;
    AUTO_BUFFER struct buffer text = {0};
    buffer_append(&text, query.at, query.length);
    for (int depth = 0; depth <= MAX_ENCODING_DEPTH; depth++) {
        if (has_override((struct slice){text.data, text.length}))
            return true;
        size_t length = percent_decode(text.data, shorten_wide_escapes(text.data, text.length));
        if (length == text.length)
            return false;
        buffer_set_length(&text, length);
    }
    return true;
}
