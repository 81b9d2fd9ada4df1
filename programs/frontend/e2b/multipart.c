#include "programs/frontend/e2b/multipart.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "runtime/http/head.h"

enum {
    MAX_PADDING = 64, /* spaces and tabs after a boundary */
    CRLF_SIZE = 2
};

static int malformed(struct error *err, const char *detail)
{
    return error_coded(err, ERROR_INVALID_REQUEST, "the multipart body is malformed: %s", detail);
}

bool mime_value_is(struct slice field, const char *value)
{
    return slice_is(slice_trim(slice_split(&field, ';')), value);
}

/* Browsers do not escape a backslash, so one counts only before a quote or another backslash. */
static bool take_quoted(struct slice *rest, struct buffer *out)
{
    for (size_t i = 1; i < rest->length; i++) {
        if (rest->at[i] == '"') {
            *rest = slice_from(*rest, i + 1);
            return slice_trim(slice_split(rest, ';')).length == 0;
        }
        if (rest->at[i] == '\\' && i + 1 < rest->length &&
            (rest->at[i + 1] == '"' || rest->at[i + 1] == '\\'))
            i++;
        buffer_putc(out, rest->at[i]);
    }
    return false;
}

static bool take_parameter_value(struct slice *rest, struct buffer *out)
{
    *rest = slice_trim(*rest);
    if (rest->length > 0 && *rest->at == '"')
        return take_quoted(rest, out);
    struct slice token = slice_trim(slice_split(rest, ';'));
    if (token.length > 0)
        buffer_append(out, token.at, token.length);
    return true;
}

/* Returns 1 if the field has it, 0 if not, or -1 if it is repeated or the field is malformed. */
static int find_parameter(struct slice field, const char *wanted, struct buffer *out)
{
    int count = 0;
    slice_split(&field, ';');
    while (slice_trim(field).length > 0) {
        AUTO_BUFFER struct buffer other = {0};
        size_t name_length = slice_span_until(field, "=;");
        if (name_length == field.length || field.at[name_length] != '=')
            return -1;
        bool is_wanted = slice_is(slice_trim(slice_split(&field, '=')), wanted);
        count += is_wanted;
        if (count > 1 || !take_parameter_value(&field, is_wanted ? out : &other))
            return -1;
    }
    return count;
}

int multipart_begin(struct multipart_reader *reader, struct slice content_type, struct error *err)
{
    AUTO_BUFFER struct buffer boundary = {0};
    *reader = (struct multipart_reader){0};
    if (find_parameter(content_type, "boundary", &boundary) <= 0 || boundary.length == 0 ||
        boundary.length > MAX_BOUNDARY_LENGTH || strcspn(boundary.data, "\r\n") != boundary.length)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "Content-Type: it needs one boundary, of 1 to %d characters",
                           MAX_BOUNDARY_LENGTH);
    snprintf(reader->delimiter, sizeof reader->delimiter, "\r\n--%s", boundary.data);
    return 0;
}

void multipart_free(struct multipart_reader *reader)
{
    buffer_free(&reader->name);
    buffer_free(&reader->filename);
}

enum delimiter_match {
    MATCH_NONE,
    MATCH_UNDECIDED,
    MATCH_NEXT_PART,
    MATCH_CLOSE
};

/* Whether `bytes` start with a delimiter's whole line. If so, it sets that line's length. */
static enum delimiter_match match_delimiter(struct slice bytes, const char *delimiter,
                                            size_t *length)
{
    size_t size = strlen(delimiter), at = size;
    if (memcmp(bytes.at, delimiter, MIN(size, bytes.length)) != 0)
        return MATCH_NONE;
    while (at < bytes.length && at < size + MAX_PADDING &&
           (bytes.at[at] == ' ' || bytes.at[at] == '\t'))
        at++;
    *length = at + CRLF_SIZE;
    if (*length > bytes.length)
        return MATCH_UNDECIDED;
    if (at == size && memcmp(bytes.at + at, "--", 2) == 0)
        return MATCH_CLOSE;
    return memcmp(bytes.at + at, "\r\n", CRLF_SIZE) == 0 ? MATCH_NEXT_PART : MATCH_NONE;
}

/* How many bytes come before anything that is, or may yet become, a delimiter. */
static size_t span_content(struct slice bytes, const char *delimiter)
{
    const char *end = bytes.at + bytes.length;
    size_t length;
    for (const char *at = bytes.at; (at = memchr(at, '\r', (size_t)(end - at))); at++)
        if (match_delimiter((struct slice){at, (size_t)(end - at)}, delimiter, &length))
            return (size_t)(at - bytes.at);
    return bytes.length;
}

static int give_piece(struct slice *rest, size_t length, enum multipart_piece_kind kind,
                      struct multipart_piece *piece)
{
    *piece = (struct multipart_piece){kind, {rest->at, length}};
    *rest = slice_from(*rest, length);
    return 1;
}

static int take_up_to_delimiter(struct multipart_reader *reader, struct slice *rest,
                                struct multipart_piece *piece)
{
    bool is_in_part = reader->stage == MULTIPART_IN_CONTENT;
    /* The first delimiter needs no line before it. */
    const char *delimiter = reader->delimiter + (reader->stage == MULTIPART_AT_START) * CRLF_SIZE;
    size_t length;
    enum delimiter_match match = match_delimiter(*rest, delimiter, &length);
    if (match == MATCH_UNDECIDED)
        return 0;
    if (match != MATCH_NONE) {
        reader->stage = match == MATCH_CLOSE ? MULTIPART_IS_CLOSED : MULTIPART_AT_HEAD;
        return give_piece(rest, length, is_in_part ? PIECE_PART_ENDS : PIECE_IGNORED, piece);
    }
    if (!is_in_part)
        reader->stage = MULTIPART_IN_PREAMBLE;
    return give_piece(rest, span_content(*rest, reader->delimiter),
                      is_in_part ? PIECE_CONTENT : PIECE_IGNORED, piece);
}

/* RFC 8187's form, CHARSET'LANGUAGE'TEXT, wins over the plain one. */
static int read_extended_filename(struct slice disposition, struct buffer *filename)
{
    AUTO_BUFFER struct buffer value = {0};
    int found = find_parameter(disposition, "filename*", &value);
    struct slice text = {buffer_text(&value), value.length};
    if (found <= 0)
        return found;
    if (!slice_is(slice_split(&text, '\''), "utf-8"))
        return -1;
    slice_split(&text, '\'');
    buffer_free(filename);
    if (text.length == 0)
        return -1;
    buffer_append(filename, text.at, text.length);
    buffer_set_length(filename, percent_decode(filename->data, filename->length));
    return strlen(filename->data) == filename->length ? 0 : -1;
}

static int read_disposition(struct multipart_reader *reader, struct slice value, struct error *err)
{
    if (!mime_value_is(value, "form-data") || find_parameter(value, "name", &reader->name) <= 0 ||
        find_parameter(value, "filename", &reader->filename) < 0 ||
        read_extended_filename(value, &reader->filename) < 0)
        return malformed(err, "a part's Content-Disposition is not 'form-data' with one name, "
                              "and at most one filename");
    return 0;
}

static int read_field(struct slice line, struct slice *disposition, struct error *err)
{
    struct slice value = line, name = slice_split(&value, ':');
    if (name.length == line.length || slice_span_until(name, " \t") < name.length)
        return malformed(err, "a line of a part's head is not a name, a colon and a value");
    value = slice_trim(value);
    if (slice_is(name, "content-disposition")) {
        if (disposition->at)
            return malformed(err, "a part has two Content-Disposition fields");
        *disposition = value;
    }
    /* Its content would be stored still encoded. */
    if (slice_is(name, "content-transfer-encoding") && !slice_is(value, "binary") &&
        !slice_is(value, "8bit") && !slice_is(value, "7bit"))
        return malformed(err, "a part has a Content-Transfer-Encoding other than binary");
    return 0;
}

static int take_head(struct multipart_reader *reader, struct slice *rest,
                     struct multipart_piece *piece, struct error *err)
{
    struct slice unread = {rest->at, MIN(rest->length, MAX_PART_HEAD_SIZE)};
    struct slice line, disposition = {0};
    struct problem problem;
    int taken;
    while ((taken = http_take_line(&unread, &line, &problem)) > 0 && line.length > 0)
        if (read_field(line, &disposition, err) < 0)
            return -1;
    if (taken < 0)
        return malformed(err, "a part's head has a control character, or a line without CRLF");
    if (taken == 0 && rest->length >= MAX_PART_HEAD_SIZE)
        return error_coded(err, ERROR_TOO_LARGE, "the head of a part is over the cap of %d KiB",
                           MAX_PART_HEAD_SIZE >> 10);
    if (taken == 0)
        return 0;
    if (!disposition.at)
        return malformed(err, "a part has no Content-Disposition");
    multipart_free(reader);
    if (read_disposition(reader, disposition, err) < 0)
        return -1;
    reader->stage = MULTIPART_IN_CONTENT;
    return give_piece(rest, (size_t)(unread.at - rest->at), PIECE_PART_BEGINS, piece);
}

int multipart_take(struct multipart_reader *reader, struct slice *rest,
                   struct multipart_piece *piece, struct error *err)
{
    if (rest->length == 0)
        return 0;
    if (reader->stage == MULTIPART_IS_CLOSED)
        return give_piece(rest, rest->length, PIECE_IGNORED, piece);
    if (reader->stage == MULTIPART_AT_HEAD)
        return take_head(reader, rest, piece, err);
    return take_up_to_delimiter(reader, rest, piece);
}
