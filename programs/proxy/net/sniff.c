#include "programs/proxy/net/sniff.h"

#include <ctype.h>
#include <string.h>

#include "runtime/http/head.h"

enum {
    RECORD_ALERT = 21,
    RECORD_HANDSHAKE = 22,
    RECORD_MAJOR_VERSION = 3,
    RECORD_HEADER = 5,
    MAX_RECORD_SIZE = 16 * 1024,
    CLIENT_HELLO = 1,
    HANDSHAKE_HEADER = 4,
    VERSION_AND_RANDOM = 34,
    EXTENSION_SERVER_NAME = 0,
    EXTENSION_ALPN = 16,
};

/* What is wanted from a hello. */
struct hello_facts {
    char *server_name;
    const char *protocol; /* or NULL */
    bool offers_protocol;
};

static size_t big_endian(const char *bytes, size_t width)
{
    size_t value = 0;
    for (size_t i = 0; i < width; i++)
        value = value << 8 | (unsigned char)bytes[i];
    return value;
}

static bool take_bytes(struct slice *rest, size_t length, struct slice *out)
{
    if (rest->length < length)
        return false;
    *out = (struct slice){rest->at, length};
    *rest = slice_from(*rest, length);
    return true;
}

/* Bytes that follow their own length, which is `width` bytes wide. */
static bool take_vector(struct slice *rest, size_t width, struct slice *out)
{
    struct slice length;
    return take_bytes(rest, width, &length) && take_bytes(rest, big_endian(length.at, width), out);
}

/* Servers differ on which of two names counts, so there must be exactly one. */
static bool read_server_name(struct slice extension, char out[HOST_SIZE])
{
    struct slice list, type, name;
    return !out[0] && take_vector(&extension, 2, &list) && !extension.length &&
           take_bytes(&list, 1, &type) && type.at[0] == 0 && take_vector(&list, 2, &name) &&
           !list.length && host_normalise(name.at, name.length, out);
}

static bool lists_protocol(struct slice extension, const char *protocol)
{
    struct slice list, name;
    if (!take_vector(&extension, 2, &list))
        return false;
    while (take_vector(&list, 1, &name))
        if (slice_equals(name, protocol))
            return true;
    return false;
}

static bool read_hello(struct slice hello, struct hello_facts *facts)
{
    struct slice skipped, extensions, type, extension;
    if (!take_bytes(&hello, VERSION_AND_RANDOM, &skipped) || !take_vector(&hello, 1, &skipped) ||
        !take_vector(&hello, 2, &skipped) || !take_vector(&hello, 1, &skipped))
        return false;
    if (hello.length == 0)
        return true;
    if (!take_vector(&hello, 2, &extensions) || hello.length)
        return false;
    while (extensions.length) {
        if (!take_bytes(&extensions, 2, &type) || !take_vector(&extensions, 2, &extension))
            return false;
        if (big_endian(type.at, 2) == EXTENSION_SERVER_NAME &&
            !read_server_name(extension, facts->server_name))
            return false;
        if (big_endian(type.at, 2) == EXTENSION_ALPN && facts->protocol)
            facts->offers_protocol = lists_protocol(extension, facts->protocol);
    }
    return true;
}

static enum sniff classify_tls(struct slice bytes, struct hello_facts *facts)
{
    AUTO_BUFFER struct buffer message = {0};
    struct slice rest = bytes, header, record;
    while (take_bytes(&rest, RECORD_HEADER, &header)) {
        size_t length = big_endian(header.at + 3, 2);
        if (header.at[0] != RECORD_HANDSHAKE || length == 0 || length > MAX_RECORD_SIZE)
            return SNIFF_BAD_TLS;
        if (!take_bytes(&rest, length, &record))
            break;
        buffer_append(&message, record.at, record.length);
        if (message.data[0] != CLIENT_HELLO)
            return SNIFF_BAD_TLS;
        if (message.length < HANDSHAKE_HEADER)
            continue;
        struct slice hello = {message.data + HANDSHAKE_HEADER, big_endian(message.data + 1, 3)};
        if (hello.length > MAX_HEAD_SIZE)
            return SNIFF_BAD_TLS;
        if (message.length >= HANDSHAKE_HEADER + hello.length)
            return read_hello(hello, facts) ? SNIFF_TLS : SNIFF_BAD_TLS;
    }
    return bytes.length < MAX_HEAD_SIZE ? SNIFF_INCOMPLETE : SNIFF_BAD_TLS;
}

static bool is_usual_method(struct slice word, bool may_be_unfinished)
{
    static const char *const methods[] = {"GET",    "HEAD",    "POST",    "PUT",  "PATCH",
                                          "DELETE", "OPTIONS", "CONNECT", "TRACE"};
    for (size_t i = 0; i < COUNT_OF(methods); i++)
        if (word.length <= strlen(methods[i]) && !memcmp(methods[i], word.at, word.length) &&
            (may_be_unfinished || !methods[i][word.length]))
            return true;
    return false;
}

static bool names_http(struct slice line)
{
    for (; line.length; line = slice_from(line, 1)) {
        struct slice next = slice_from(line, 1);
        if (isspace((unsigned char)line.at[0]) && slice_skip(&next, "HTTP/"))
            return true;
    }
    return false;
}

bool sniff_is_http2(struct slice bytes)
{
    return slice_equals(slice_split(&bytes, '\n'), "PRI * HTTP/2.0\r");
}

static enum sniff classify_text(struct slice bytes)
{
    bool is_full = bytes.length >= MAX_HEAD_SIZE;
    while (bytes.length && isspace((unsigned char)bytes.at[0]))
        bytes = slice_from(bytes, 1);
    struct slice method = {bytes.at, 0};
    while (method.length < bytes.length && http_is_token_character(bytes.at[method.length]))
        method.length++;
    if (method.length > MAX_METHOD_LENGTH)
        return SNIFF_OTHER;
    if (method.length == bytes.length) {
        if (is_full)
            return SNIFF_HTTP;
        return is_usual_method(method, true) ? SNIFF_TOO_SHORT : SNIFF_UNLIKELY;
    }
    if (method.length == 0 || !isspace((unsigned char)bytes.at[method.length]))
        return SNIFF_OTHER;
    struct slice line = {bytes.at, slice_span_until(bytes, "\n")};
    if (line.length < bytes.length)
        return names_http(line) && !sniff_is_http2(bytes) ? SNIFF_HTTP : SNIFF_OTHER;
    if (is_usual_method(method, false))
        return is_full ? SNIFF_HTTP : SNIFF_INCOMPLETE;
    return is_full ? SNIFF_OTHER : SNIFF_UNLIKELY;
}

enum sniff sniff_protocol(struct slice bytes, char server_name[HOST_SIZE])
{
    server_name[0] = '\0';
    if (bytes.length > MAX_HEAD_SIZE)
        bytes.length = MAX_HEAD_SIZE;
    if (bytes.length == 0)
        return SNIFF_TOO_SHORT;
    /* Some servers skip an alert that comes before the hello. */
    if (bytes.at[0] != RECORD_HANDSHAKE && bytes.at[0] != RECORD_ALERT)
        return classify_text(bytes);
    if (bytes.length == 1)
        return SNIFF_TOO_SHORT;
    struct hello_facts facts = {server_name};
    return bytes.at[1] == RECORD_MAJOR_VERSION ? classify_tls(bytes, &facts) : SNIFF_OTHER;
}

bool sniff_hello_offers(struct slice bytes, const char *protocol)
{
    char server_name[HOST_SIZE] = "";
    struct hello_facts facts = {server_name, protocol};
    return classify_tls(bytes, &facts) == SNIFF_TLS && facts.offers_protocol;
}
