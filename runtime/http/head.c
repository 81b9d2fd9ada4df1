#include "runtime/http/head.h"
#include "base/memory.h"

#include <ctype.h>
#include <string.h>

static int malformed(struct problem *problem, const char *detail)
{
    problem_set(problem, PROBLEM_MALFORMED_HTTP, detail);
    return -1;
}

bool http_is_token_character(char character)
{
    return isalnum((unsigned char)character) || (character && strchr("-!#$%&'*+.^_`|~", character));
}

static bool is_token(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if (!http_is_token_character(text.at[i]))
            return false;
    return text.length > 0;
}

int http_take_line(struct slice *rest, struct slice *line, struct problem *problem)
{
    for (size_t i = 0; i < rest->length; i++) {
        unsigned char byte = (unsigned char)rest->at[i];
        if ((byte >= ' ' && byte != 0x7f) || byte == '\t')
            continue;
        if (byte != '\r')
            return malformed(problem, byte == '\n' ? "a bare LF" : "a control character");
        if (i + 1 == rest->length)
            break;
        if (rest->at[i + 1] != '\n')
            return malformed(problem, "a bare CR");
        *line = (struct slice){rest->at, i};
        *rest = slice_from(*rest, i + 2);
        return 1;
    }
    return 0;
}

static int add_field(struct http_head *head, struct slice line, struct problem *problem)
{
    if (isblank((unsigned char)line.at[0]))
        return malformed(problem, "a folded line");
    struct slice value = line, name = slice_split(&value, ':');
    bool has_colon = name.length < line.length;
    /* RFC 9112, section 5.1: a proxy refuses such a request, but mends such a response. */
    if (head->status)
        name = slice_trim(name);
    if (!has_colon || !is_token(name))
        return malformed(problem, "a field's name is not a token followed by a colon");
    if (head->field_count == MAX_FIELDS)
        return problem_set(problem, PROBLEM_HEAD_TOO_LARGE, "too many fields");
    head->fields[head->field_count++] = (struct http_field){name, slice_trim(value)};
    return 0;
}

static int read_version(struct slice version, struct http_head *head, struct problem *problem)
{
    head->is_old = slice_equals(version, "HTTP/1.0");
    if (!head->is_old && !slice_equals(version, "HTTP/1.1"))
        return malformed(problem, "the first line is not that of HTTP/1.0 or HTTP/1.1");
    return 0;
}

static int read_request_line(struct slice line, struct http_head *head, struct problem *problem)
{
    head->method = slice_split(&line, ' ');
    head->target = slice_split(&line, ' ');
    if (!is_token(head->method) || head->method.length > MAX_METHOD_LENGTH)
        return malformed(problem, "a bad method");
    if (!head->target.length || slice_span_until(head->target, "\t#") < head->target.length)
        return malformed(problem, "a bad target");
    return read_version(line, head, problem);
}

static int read_status_line(struct slice line, struct http_head *head, struct problem *problem)
{
    struct slice version = slice_split(&line, ' '), code = slice_split(&line, ' ');
    uint64_t status;
    if (code.length != 3 || !slice_to_number(code, &status) || status < 100)
        return malformed(problem, "a bad status");
    head->status = (int)status;
    return read_version(version, head, problem);
}

static int read_framing(struct http_head *head, struct problem *problem)
{
    size_t hosts = 0;
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count;
         field++) {
        if (slice_is(field->name, "content-length")) {
            if (head->has_length)
                return malformed(problem, "two lengths");
            if (!slice_to_number(field->value, &head->content_length))
                return malformed(problem, "a bad length");
            head->has_length = true;
        } else if (slice_is(field->name, "transfer-encoding")) {
            if (head->is_chunked || head->is_old || !slice_is(field->value, "chunked"))
                return malformed(problem, "a transfer coding other than HTTP/1.1's chunked");
            head->is_chunked = true;
        } else if (slice_is(field->name, "host") && head->method.length && ++hosts > 1) {
            return malformed(problem, "two Host fields");
        }
    }
    return head->has_length && head->is_chunked ? malformed(problem, "both a length and chunks")
                                                : 1;
}

typedef int first_line_reader(struct slice line, struct http_head *head, struct problem *problem);

static int parse(struct slice bytes, first_line_reader *read_first_line, struct http_head *head,
                 struct problem *problem)
{
    memset(head, 0, offsetof(struct http_head, fields));
    struct slice rest = {bytes.at, bytes.length < MAX_HEAD_SIZE ? bytes.length : MAX_HEAD_SIZE};
    struct slice line;
    int taken;
    while ((taken = http_take_line(&rest, &line, problem)) > 0) {
        if (read_first_line && !head->first_line.length) {
            head->first_line = line;
            if (line.length && read_first_line(line, head, problem) < 0)
                return -1;
        } else if (line.length == 0) {
            head->length = (size_t)(rest.at - bytes.at);
            return read_framing(head, problem);
        } else if (add_field(head, line, problem) < 0) {
            return -1;
        }
    }
    if (taken == 0 && bytes.length >= MAX_HEAD_SIZE)
        return problem_set(problem, PROBLEM_HEAD_TOO_LARGE, NULL);
    return taken;
}

int http_parse_request(struct slice bytes, struct http_head *head, struct problem *problem)
{
    return parse(bytes, read_request_line, head, problem);
}

int http_parse_response(struct slice bytes, struct http_head *head, struct problem *problem)
{
    return parse(bytes, read_status_line, head, problem);
}

int http_parse_trailers(struct slice bytes, struct http_head *head, struct problem *problem)
{
    int result = parse(bytes, NULL, head, problem);
    if (result > 0 && (head->has_length || head->is_chunked || http_field(head, "host")))
        return malformed(problem, "a trailer that belongs in the head");
    return result;
}

const struct slice *http_field(const struct http_head *head, const char *name)
{
    struct slice wanted = slice_of(name);
    for (size_t i = 0; i < head->field_count; i++)
        if (slice_same(head->fields[i].name, wanted))
            return &head->fields[i].value;
    return NULL;
}

bool http_lists(const struct http_head *head, const char *name, struct slice item)
{
    struct slice wanted = slice_of(name);
    for (size_t i = 0; i < head->field_count; i++) {
        if (!slice_same(head->fields[i].name, wanted))
            continue;
        for (struct slice rest = head->fields[i].value; rest.length;)
            if (slice_same(slice_trim(slice_split(&rest, ',')), item))
                return true;
    }
    return false;
}

bool http_keeps_alive(const struct http_head *head)
{
    if (http_lists(head, "connection", slice_of("close")))
        return false;
    return !head->is_old || http_lists(head, "connection", slice_of("keep-alive"));
}

bool http_is_for_one_hop(const struct http_head *head, struct slice name, bool is_upgrade)
{
    static const char *const always[] = {"connection", "proxy-connection", "keep-alive",
                                         "proxy-authorization"};
    for (size_t i = 0; i < COUNT_OF(always); i++)
        if (slice_is(name, always[i]))
            return true;
    if (slice_is(name, "upgrade"))
        return !is_upgrade;
    /*
     * Removing a framing header would allow request smuggling: the body would be read as a message.
     */
    return http_lists(head, "connection", name) && !slice_is(name, "content-length") &&
           !slice_is(name, "transfer-encoding");
}

bool http_name_reads_as(struct slice name, const char *wanted)
{
    if (name.length != strlen(wanted))
        return false;
    for (size_t i = 0; i < name.length; i++) {
        unsigned char byte = (unsigned char)name.at[i];
        if ((isalnum(byte) ? tolower(byte) : '-') != wanted[i])
            return false;
    }
    return true;
}
