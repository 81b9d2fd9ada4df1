#include "programs/frontend/e2b/upload_body.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

enum {
    PIECE_SIZE = 64 * 1024,
    GZIP_WINDOW_BITS = 16 + MAX_WBITS
};

int upload_body_begin(struct upload_body *body, const char *type, const char *encoding,
                      struct error *err)
{
    const struct slice field = slice_of(type ? type : "");
    const struct slice coding = slice_of(encoding ? encoding : "identity");
    *body =
        (struct upload_body){.pipe = -1, .is_form = mime_value_is(field, "multipart/form-data")};
    if (!body->is_form && !mime_value_is(field, "application/octet-stream"))
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "Content-Type: must be multipart/form-data or application/octet-stream");
    if (slice_is(coding, "identity"))
        return body->is_form ? multipart_begin(&body->form, field, err) : 0;
    /* A form's files would be in place before the checksum had shown whether they were right. */
    if (!slice_is(coding, "gzip") || body->is_form)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "Content-Encoding: only gzip is supported, and only for "
                           "application/octet-stream");
    body->is_gzip = inflateInit2(&body->gzip, GZIP_WINDOW_BITS) == Z_OK;
    return body->is_gzip ? 0 : error_coded(err, ERROR_FULL, "the service has no memory for gzip");
}

void upload_body_free(struct upload_body *body)
{
    if (body->is_gzip)
        inflateEnd(&body->gzip);
    body->is_gzip = false;
    multipart_free(&body->form);
    buffer_free(&body->unread);
    buffer_free(&body->inflated);
}

/* Each of the three below returns UPLOAD_WAITS if it needs more bytes than `rest` has. */
static enum upload_step take_plain(struct slice *rest, struct slice *bytes)
{
    *bytes = *rest;
    *rest = slice_from(*rest, rest->length);
    return bytes->length > 0 ? UPLOAD_CONTENT : UPLOAD_WAITS;
}

static enum upload_step take_gzip(struct upload_body *body, struct slice *rest, struct slice *bytes,
                                  struct error *err)
{
    z_stream *gzip = &body->gzip;
    if (body->is_between_members && rest->length == 0)
        return UPLOAD_WAITS;
    if (body->is_between_members)
        inflateReset(gzip);
    char *room = buffer_reserve(&body->inflated, PIECE_SIZE);
    gzip->next_in = (const Bytef *)rest->at;
    gzip->avail_in = (uInt)rest->length;
    gzip->next_out = (Bytef *)room;
    gzip->avail_out = PIECE_SIZE;
    int result = inflate(gzip, Z_NO_FLUSH);
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        return error_coded(err, ERROR_INVALID_REQUEST, "the body is not valid gzip: %s",
                           gzip->msg ? gzip->msg : zError(result));
    body->is_between_members = result == Z_STREAM_END;
    *rest = slice_from(*rest, rest->length - gzip->avail_in);
    *bytes = (struct slice){room, PIECE_SIZE - gzip->avail_out};
    return bytes->length > 0 ? UPLOAD_CONTENT : rest->length > 0 ? UPLOAD_WORKS : UPLOAD_WAITS;
}

/* As in E2B, the files are the parts that are called "file". */
static enum upload_step take_form(struct upload_body *body, struct slice *rest, struct slice *bytes,
                                  struct error *err)
{
    struct multipart_reader *form = &body->form;
    struct multipart_piece piece;
    int taken = multipart_take(form, rest, &piece, err);
    if (taken <= 0)
        return taken < 0 ? UPLOAD_FAILS : UPLOAD_WAITS;
    if (piece.kind == PIECE_PART_BEGINS && text_equal(buffer_text(&form->name), "file")) {
        body->is_in_file = true;
        *bytes = slice_of(buffer_text(&form->filename));
        return UPLOAD_FILE_BEGINS;
    }
    if (body->is_in_file) {
        body->is_in_file = piece.kind == PIECE_CONTENT;
        *bytes = piece.bytes;
        return body->is_in_file ? UPLOAD_CONTENT : UPLOAD_FILE_ENDS;
    }
    body->ignored_bytes += piece.bytes.length;
    if (body->ignored_bytes > MAX_IGNORED_BYTES)
        return error_coded(err, ERROR_TOO_LARGE,
                           "the form has over %d KiB outside its parts that are called 'file'",
                           MAX_IGNORED_BYTES >> 10);
    return UPLOAD_WORKS;
}

static enum upload_step end_body(struct upload_body *body, struct error *err)
{
    if (body->is_form && body->form.stage != MULTIPART_IS_CLOSED)
        return error_coded(err, ERROR_INVALID_REQUEST,
                           "the multipart body is malformed: it ends before its last boundary");
    if (body->is_gzip && !body->is_between_members)
        return error_coded(err, ERROR_INVALID_REQUEST, "the body is not valid gzip: it ends early");
    body->has_ended = true;
    return body->is_form ? UPLOAD_ENDS : UPLOAD_FILE_ENDS;
}

static enum upload_step read_more(struct upload_body *body, struct error *err)
{
    struct buffer *unread = &body->unread;
    if (body->taken > 0) {
        memmove(unread->data, unread->data + body->taken, unread->length - body->taken);
        buffer_set_length(unread, unread->length - body->taken);
        body->taken = 0;
    }
    ssize_t got = read(body->pipe, buffer_reserve(unread, PIECE_SIZE), PIECE_SIZE);
    if (got < 0)
        return errno == EAGAIN ? UPLOAD_WAITS : error_errno(err, "cannot read the upload");
    buffer_set_length(unread, unread->length + (size_t)got);
    body->pipe_has_ended = got == 0;
    return got > 0 ? UPLOAD_WORKS : body->is_whole ? end_body(body, err) : UPLOAD_WAITS;
}

enum upload_step upload_body_next(struct upload_body *body, struct slice *bytes, struct error *err)
{
    struct slice rest = {buffer_text(&body->unread) + body->taken,
                         body->unread.length - body->taken};
    if (body->has_ended)
        return UPLOAD_ENDS;
    if (!body->is_form && !body->is_in_file) {
        body->is_in_file = true;
        *bytes = slice_of("");
        return UPLOAD_FILE_BEGINS;
    }
    enum upload_step step = body->is_form   ? take_form(body, &rest, bytes, err)
                            : body->is_gzip ? take_gzip(body, &rest, bytes, err)
                                            : take_plain(&rest, bytes);
    body->taken = body->unread.length - rest.length;
    return step == UPLOAD_WAITS ? read_more(body, err) : step;
}
