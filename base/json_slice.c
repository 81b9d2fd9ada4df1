#include "base/json_slice.h"

#include <endian.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/text.h"

enum {
    MAX_DEPTH = 1000,
    /* A double holds every number of this many digits, so those are written as they are. */
    MAX_PLAIN_DIGITS = 15
};

struct scan {
    const char *at, *end;
    /* An unusual key or number: the scan checks only where it ends, and Jansson judges it. */
    bool is_unsure;
};

static bool take(struct scan *scan, char byte)
{
    if (scan->at >= scan->end || *scan->at != byte)
        return false;
    scan->at++;
    return true;
}

static bool take_word(struct scan *scan, const char *word)
{
    while (*word && take(scan, *word))
        word++;
    return !*word;
}

/* Only the controls that have no letter are written in hex. */
static bool scan_escape(struct scan *scan)
{
    if (scan->at < scan->end && *scan->at && strchr("\"\\bfnrt", *scan->at)) {
        scan->at++;
        return true;
    }
    if (!take_word(scan, "u00") || scan->end - scan->at < 2 || !scan->at[1])
        return false;
    const char *digits = scan->at[0] == '0' ? "01234567bef" : "0123456789abcdef";
    scan->at += 2;
    return (scan->at[-2] == '0' || scan->at[-2] == '1') && strchr(digits, scan->at[-1]);
}

/* Passes printable ASCII other than a quote or a backslash, 16 or 8 bytes at a time. */
static inline __attribute__((always_inline)) const char *skip_plain(const char *at, const char *end)
{
#ifdef __SSE2__
    for (; end - at >= 16; at += 16) {
        __m128i bytes = _mm_loadu_si128((const void *)at);
        /* The comparison is signed, so bytes beyond ASCII count as less than a space. */
        int marks = _mm_movemask_epi8(_mm_cmplt_epi8(bytes, _mm_set1_epi8(' ')) |
                                      _mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')) |
                                      _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
        if (marks)
            return at + __builtin_ctz((unsigned)marks);
    }
#endif
    const uint64_t ones = UINT64_MAX / 255;
    for (uint64_t word; end - at >= 8; at += 8) {
        memcpy(&word, at, sizeof word);
        word = le64toh(word);
        /* A borrow can mark a byte wrongly only after one that is marked rightly. */
        uint64_t marks = word | (word - ones * ' ') | ((word ^ ones * '"') - ones) |
                         ((word ^ ones * '\\') - ones);
        if (marks & ones * 0x80)
            return at + __builtin_ctzll(marks & ones * 0x80) / 8;
    }
    while (at < end && (unsigned char)*at >= ' ' && (unsigned char)*at < 0x80 && *at != '"' &&
           *at != '\\')
        at++;
    return at;
}

static bool scan_rest_of_string(struct scan *scan, bool is_key)
{
    for (;;) {
        scan->at = skip_plain(scan->at, scan->end);
        if (take(scan, '"'))
            return true;
        scan->is_unsure |= is_key;
        if (take(scan, '\\')) {
            if (!scan_escape(scan))
                return false;
            continue;
        }
        uint32_t character = 0;
        size_t length = scan->at < scan->end
                            ? utf8_decode(scan->at, (size_t)(scan->end - scan->at), &character)
                            : 0;
        if (length < 2)
            return false;
        scan->at += length;
    }
}

/* Most strings are plain to their end, and a verifier spends much of its time on them. */
static inline __attribute__((always_inline)) bool scan_string(struct scan *scan, bool is_key)
{
    const char *at = scan->at;
    const char *end = scan->end;
    if (at == end || *at != '"')
        return false;
    at = skip_plain(at + 1, end);
    if (at < end && *at == '"') {
        scan->at = at + 1;
        return true;
    }
    scan->at = at;
    return scan_rest_of_string(scan, is_key);
}

static bool scan_number(struct scan *scan)
{
    bool is_negative = take(scan, '-');
    const char *first = scan->at;
    while (scan->at < scan->end && *scan->at >= '0' && *scan->at <= '9')
        scan->at++;
    if (scan->at == first)
        return false;
    scan->is_unsure |= scan->at - first > MAX_PLAIN_DIGITS ||
                       (*first == '0' && (is_negative || scan->at - first > 1));
    if (scan->at == scan->end || (*scan->at != '.' && *scan->at != 'e'))
        return true;
    scan->is_unsure = true;
    while (scan->at < scan->end && *scan->at && strchr("0123456789.e+-", *scan->at))
        scan->at++;
    return true;
}

static int compare(struct json_slice left, const char *right, size_t right_length)
{
    for (size_t i = 0; i < left.length && i < right_length; i++)
        if (left.at[i] != right[i])
            return (unsigned char)left.at[i] - (unsigned char)right[i];
    return (left.length > right_length) - (left.length < right_length);
}

static bool scan_value(struct scan *scan, unsigned depth);

static void offer(struct json_slice key, struct json_slice value, const struct json_wanted *wanted,
                  size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (*wanted[i].key == *key.at && compare(key, wanted[i].key, strlen(wanted[i].key)) == 0)
            *wanted[i].value = value;
}

static bool scan_object(struct scan *scan, unsigned depth, const struct json_wanted *wanted,
                        size_t wanted_count)
{
    if (!take(scan, '{'))
        return false;
    if (take(scan, '}'))
        return true;
    struct json_slice previous = {0};
    do {
        const char *start = scan->at;
        if (!scan_string(scan, true))
            return false;
        const struct json_slice key = {start + 1, (size_t)(scan->at - start) - 2};
        if (!take(scan, ':') ||
            (previous.at && !scan->is_unsure && compare(previous, key.at, key.length) >= 0))
            return false;
        previous = key;
        start = scan->at;
        if (!scan_value(scan, depth + 1))
            return false;
        offer(key, (struct json_slice){start, (size_t)(scan->at - start)}, wanted, wanted_count);
    } while (take(scan, ','));
    return take(scan, '}');
}

static bool scan_array(struct scan *scan, unsigned depth)
{
    scan->at++;
    if (take(scan, ']'))
        return true;
    do {
        if (!scan_value(scan, depth + 1))
            return false;
    } while (take(scan, ','));
    return take(scan, ']');
}

static bool scan_value(struct scan *scan, unsigned depth)
{
    if (scan->at == scan->end || depth > MAX_DEPTH)
        return false;
    switch (*scan->at) {
    case '"':
        return scan_string(scan, false);
    case '{':
        return scan_object(scan, depth, NULL, 0);
    case '[':
        return scan_array(scan, depth);
    case 't':
        return take_word(scan, "true");
    case 'f':
        return take_word(scan, "false");
    case 'n':
        return take_word(scan, "null");
    default:
        return scan_number(scan);
    }
}

json_t *json_load_canonical(const char *text, size_t length)
{
    json_error_t problem;
    const size_t flags = JSON_ALLOW_NUL | JSON_DECODE_ANY;
    json_t *value = json_loadb(text, length, flags, &problem);
    /* Canonical JSON writes doubles below 10^21 as digits alone, which may not fit an integer. */
    if (!value && json_error_code(&problem) == json_error_numeric_overflow)
        value = json_loadb(text, length, flags | JSON_DECODE_INT_AS_REAL, NULL);
    return value;
}

static bool is_written_back_the_same(const char *text, size_t length)
{
    AUTO_JSON *value = json_load_canonical(text, length);
    AUTO_BUFFER struct buffer canonical = {0};
    if (value)
        json_append_canonical(&canonical, value);
    return value && canonical.length == length && memcmp(canonical.data, text, length) == 0;
}

static bool scan_members(struct scan *scan, const struct json_wanted *wanted, size_t wanted_count)
{
    for (size_t i = 0; i < wanted_count; i++)
        *wanted[i].value = (struct json_slice){0};
    return scan->at && scan_object(scan, 0, wanted, wanted_count) && scan->at == scan->end;
}

bool json_scan_object(const char *text, size_t length, const struct json_wanted *wanted,
                      size_t wanted_count)
{
    struct scan scan = {text, text + length};
    return scan_members(&scan, wanted, wanted_count) &&
           (!scan.is_unsure || is_written_back_the_same(text, length));
}

void json_slice_members(struct json_slice object, const struct json_wanted *wanted,
                        size_t wanted_count)
{
    struct scan scan = {object.at, object.at ? object.at + object.length : NULL, true};
    scan_members(&scan, wanted, wanted_count);
}

struct json_slice json_slice_member(struct json_slice object, const char *key)
{
    struct json_slice value;
    json_slice_members(object, &(struct json_wanted){key, &value}, 1);
    return value;
}

bool json_slice_is_array(struct json_slice value)
{
    return value.at && *value.at == '[';
}

bool json_slice_next(struct json_slice array, struct json_slice *item)
{
    if (!json_slice_is_array(array))
        return false;
    const char *start = (item->at ? item->at + item->length : array.at) + 1;
    struct scan scan = {start, array.at + array.length, true};
    if (!scan_value(&scan, 0))
        return false;
    *item = (struct json_slice){start, (size_t)(scan.at - start)};
    return true;
}

bool json_slice_is(struct json_slice value, const char *text)
{
    return value.at && value.length == strlen(text) && memcmp(value.at, text, value.length) == 0;
}

bool json_slice_count(struct json_slice value, uint64_t *out)
{
    *out = 0;
    for (size_t i = 0; i < value.length; i++) {
        if (value.at[i] < '0' || value.at[i] > '9' || *out > JSON_MAX_INTEGER)
            return false;
        *out = *out * 10 + (uint64_t)(value.at[i] - '0');
    }
    return value.length > 0 && *out <= JSON_MAX_INTEGER;
}

bool json_slice_text(struct json_slice value, struct buffer *out)
{
    buffer_set_length(out, 0);
    if (!value.at || *value.at != '"')
        return false;
    if (!memchr(value.at, '\\', value.length)) {
        buffer_append(out, value.at + 1, value.length - 2);
        return true;
    }
    AUTO_JSON *text = json_load_canonical(value.at, value.length);
    if (text)
        buffer_append(out, json_string_value(text), json_string_length(text));
    return text;
}
