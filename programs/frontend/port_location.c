/*
 * A client follows a redirect with its token, and after a 307 with its method and body too. So a
 * server in a cell that could name any URL could call the API as the tenant, or send the token to
 * another host. Each URL is resolved here, and comes out in a form that clients cannot read as
 * another.
 */
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "programs/frontend/port_head.h"

enum {
    HTTP_PORT = 80
};

bool port_take_number(struct slice *rest, uint16_t *out)
{
    const struct slice digits = {rest->at, slice_span_until(*rest, "/?")};
    uint64_t number;
    if (!slice_to_number(digits, &number) || digits.at[0] == '0' || number > UINT16_MAX)
        return false;
    *out = (uint16_t)number;
    *rest = slice_from(*rest, digits.length);
    return true;
}

static struct slice take_until(struct slice *rest, const char *stops)
{
    const struct slice taken = {rest->at, slice_span_until(*rest, stops)};
    *rest = slice_from(*rest, taken.length);
    return taken;
}

static bool read_own_authority(struct slice authority, uint16_t *port)
{
    static const char *const hosts[] = {"localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        struct slice rest = authority;
        if (!slice_skip(&rest, hosts[i]))
            continue;
        *port = HTTP_PORT;
        return !rest.length || (slice_skip(&rest, ":") && port_take_number(&rest, port));
    }
    return false;
}

/* Browsers drop tabs and read a backslash as a slash. A stray "%" could begin an escape later. */
static void append_escaped(struct slice text, struct buffer *out)
{
    for (size_t i = 0; i < text.length; i++) {
        unsigned char byte = (unsigned char)text.at[i];
        if (byte <= ' ' || byte > '~' || byte == '\\' ||
            (byte == '%' && slice_percent_escape(slice_from(text, i)) < 0))
            buffer_printf(out, "%%%02X", byte);
        else
            buffer_putc(out, (char)byte);
    }
}

static void drop_last_segment(struct buffer *path)
{
    const char *slash = strrchr(buffer_text(path), '/');
    if (slash)
        buffer_set_length(path, (size_t)(slash - path->data));
}

/* Returns false for a segment that some proxies read as a step up, such as "..%2f" or "..;". */
static bool add_segment(struct slice segment, bool is_last, struct buffer *path)
{
    AUTO_BUFFER struct buffer copy = {0};
    buffer_append(&copy, segment.at, segment.length);
    const struct slice decoded = {copy.data, percent_decode(copy.data, copy.length)};
    bool is_up = slice_equals(decoded, ".."), is_dots = is_up || slice_equals(decoded, ".");
    if (is_up)
        drop_last_segment(path);
    if (!is_dots || is_last)
        buffer_putc(path, '/');
    if (!is_dots)
        append_escaped(segment, path);
    return !slice_contains(decoded, "..") || slice_span_until(decoded, "/\\;") == decoded.length;
}

/* RFC 3986, section 5.2.4. `path` has no slash at its start. */
static bool remove_dot_segments(struct slice path, struct buffer *out)
{
    for (bool is_last = false; !is_last;) {
        const struct slice segment = take_until(&path, "/");
        is_last = !slice_skip(&path, "/");
        if (!add_segment(segment, is_last, out))
            return false;
    }
    return true;
}

/* A server that obeys X-Forwarded-Prefix has put the API's path in front already. */
static void skip_own_prefix(struct slice *path, const char *base, uint16_t *port)
{
    struct slice rest = *path;
    if (base && slice_skip(&rest, base) && port_take_number(&rest, port))
        *path = rest;
}

/* RFC 3986, section 5.2.3. */
static void merge_paths(struct slice request_path, struct slice relative, struct buffer *out)
{
    buffer_append(out, request_path.at, request_path.length);
    if (relative.length == 0)
        return;
    drop_last_segment(out);
    buffer_putc(out, '/');
    buffer_append(out, relative.at, relative.length);
}

bool port_location_append(struct slice url, const struct port_target *target, struct buffer *out)
{
    AUTO_BUFFER struct buffer merged = {0};
    AUTO_BUFFER struct buffer resolved = {0};
    uint16_t port = target->port;
    struct slice query = {"", 0};
    bool has_authority = slice_skip(&url, "http://") || slice_skip(&url, "//");
    if (has_authority ? !read_own_authority(take_until(&url, "/?#"), &port)
                      : slice_span_until(url, ":") < slice_span_until(url, "/?#"))
        return false;
    struct slice path = take_until(&url, "?#");
    if (has_authority || (path.length > 0 && path.at[0] == '/')) {
        skip_own_prefix(&path, target->base, &port);
    } else {
        struct slice request = target->rest;
        merge_paths(take_until(&request, "?"), path, &merged);
        if (path.length == 0 && slice_span_until(url, "#") == 0)
            query = request;
        path = (struct slice){buffer_text(&merged), merged.length};
    }
    slice_skip(&path, "/");
    if (!remove_dot_segments(path, &resolved))
        return false;
    /* With no prefix, a path cannot name another port, and "//" would begin a host's name. */
    if (!target->base && (port != target->port || text_starts_with(resolved.data, "//")))
        return false;
    if (target->base)
        buffer_printf(out, "%s%u", target->base, port);
    buffer_puts(out, resolved.data);
    append_escaped(query, out);
    append_escaped(url, out);
    return true;
}
