/*
 * The bodies of uploads to a sandbox: forms, and gzip.
 *
 * Any split must give the same parts, content must come out as it went in, and a truncated form
 * must never count as whole.
 */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "programs/frontend/e2b/upload_body.h"
#include "tests/fuzz/fuzz.h"

#define TYPE "multipart/form-data; boundary=b"
#define HEAD "Content-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\n"

static void note_piece(const struct multipart_reader *reader, const struct multipart_piece *piece,
                       struct buffer *found)
{
    if (piece->kind == PIECE_PART_BEGINS) {
        REQUIRE(strlen(buffer_text(&reader->filename)) == reader->filename.length);
        buffer_printf(found, "<%s|%s>", buffer_text(&reader->name), buffer_text(&reader->filename));
    } else if (piece->kind == PIECE_CONTENT) {
        REQUIRE(piece->bytes.length > 0);
        buffer_append(found, piece->bytes.at, piece->bytes.length);
    } else if (piece->kind == PIECE_PART_ENDS) {
        buffer_puts(found, "</>");
    }
}

/* Returns as multipart_take last did, and leaves in `unread` what was not taken. */
static int read_some(struct multipart_reader *reader, struct buffer *unread, struct buffer *found)
{
    AUTO_FREE char *copy = exact_copy(bytes_of(unread));
    struct slice rest = {copy, unread->length};
    struct multipart_piece piece;
    struct error err;
    int taken;
    while ((taken = multipart_take(reader, &rest, &piece, &err)) > 0)
        note_piece(reader, &piece, found);
    if (taken < 0)
        buffer_printf(found, "!%s", err.message);
    REQUIRE(taken < 0 || rest.length < MAX_PART_HEAD_SIZE);
    buffer_free(unread);
    buffer_append(unread, rest.at, rest.length);
    return taken;
}

/* `largest` is the most that arrives at once, or 0 for all. Returns whether the body is whole. */
static bool read_body(struct slice type, struct slice body, size_t largest, struct buffer *found)
{
    AUTO_BUFFER struct buffer unread = {0};
    struct multipart_reader reader;
    int result = multipart_begin(&reader, type, &(struct error){0});
    while (result == 0 && body.length > 0) {
        struct slice next = largest ? take_piece(&body, largest) : body;
        body.length = largest ? body.length : 0;
        buffer_append(&unread, next.at, next.length);
        result = read_some(&reader, &unread, found);
    }
    multipart_free(&reader);
    return reader.stage == MULTIPART_IS_CLOSED;
}

/* The first line is the Content-Type. */
static void split_anywhere(struct slice input)
{
    AUTO_BUFFER struct buffer whole = {0}, split = {0};
    const struct slice type = slice_split(&input, '\n');
    REQUIRE(read_body(type, input, 0, &whole) ==
            read_body(type, input, 3 + input.length / 64, &split));
    REQUIRE(same_bytes(bytes_of(&whole), bytes_of(&split)));
}

static void carry_content(struct slice content)
{
    AUTO_BUFFER struct buffer body = {0}, wanted = {0}, found = {0}, of_cut = {0};
    buffer_puts(&body, "--b\r\n" HEAD);
    buffer_append(&body, content.at, content.length);
    buffer_puts(&body, "\r\n--b--");
    buffer_puts(&wanted, "<file|a>");
    buffer_append(&wanted, content.at, content.length);
    buffer_puts(&wanted, "</>");
    /* A sender may not choose a boundary that begins a line of the content, unless more follows. */
    for (size_t i = 0; i + 5 <= content.length; i++)
        if (memcmp(content.at + i, "\r\n--b", 5) == 0 &&
            (i + 5 == content.length || strchr("-\r \t", content.at[i + 5])))
            return;
    REQUIRE(read_body(BYTES(TYPE), bytes_of(&body), 7, &found));
    REQUIRE(same_bytes(bytes_of(&found), bytes_of(&wanted)));
    REQUIRE(!read_body(BYTES(TYPE), (struct slice){body.data, body.length - 1}, 0, &of_cut));
}

/* Feeds the body through a pipe. Returns how many files ended, or -1 if it was refused. */
static int decode_upload(const char *type, const char *encoding, struct slice input, size_t largest,
                         struct buffer *content)
{
    struct upload_body body;
    struct error err;
    int ends[2], files = 0;
    bool is_in_file = false;
    REQUIRE(upload_body_begin(&body, type, encoding, &err) == 0 && pipe2(ends, O_NONBLOCK) == 0);
    body.pipe = ends[0];
    for (enum upload_step step = UPLOAD_WORKS; step != UPLOAD_ENDS && files >= 0;) {
        struct slice bytes;
        step = upload_body_next(&body, &bytes, &err);
        if (step == UPLOAD_WAITS && input.length > 0) {
            bytes = take_piece(&input, largest);
            REQUIRE(fd_write_all(ends[1], bytes.at, bytes.length) == 0);
        } else if (step == UPLOAD_WAITS) {
            REQUIRE(!body.is_whole);
            body.is_whole = ends[1] < 0;
            fd_close(&ends[1]);
        } else if (step == UPLOAD_FAILS) {
            files = -1;
        } else if (step != UPLOAD_WORKS) {
            REQUIRE(is_in_file == (step == UPLOAD_CONTENT || step == UPLOAD_FILE_ENDS));
            is_in_file = step == UPLOAD_FILE_BEGINS || step == UPLOAD_CONTENT;
            files += step == UPLOAD_FILE_ENDS;
        }
        if (step == UPLOAD_CONTENT)
            buffer_append(content, bytes.at, bytes.length);
    }
    upload_body_free(&body);
    fd_close(&ends[0]);
    fd_close(&ends[1]);
    return files;
}

static void decode_twice(const char *type, const char *encoding, struct slice input)
{
    AUTO_BUFFER struct buffer one = {0}, other = {0};
    int files = decode_upload(type, encoding, input, 4096, &one);
    REQUIRE(files == decode_upload(type, encoding, input, 3 + input.length / 16, &other));
    REQUIRE(files < 0 || same_bytes(bytes_of(&one), bytes_of(&other)));
}

static void upload_form(struct slice input)
{
    decode_twice(TYPE, NULL, input);
}

static void upload_gzip(struct slice input)
{
    decode_twice("application/octet-stream", "gzip", input);
}

part *const parts[] = {split_anywhere, carry_content, upload_form, upload_gzip, NULL};

void prepare(void)
{
    seed(split_anywhere, BYTES(TYPE "\n--b\r\n" HEAD "one\r\n--b \t\r\n" HEAD "\r\n--b--\r\n"));
    seed(split_anywhere,
         BYTES("multipart/form-data; a=1; boundary=\"b\\\" c\"\nbefore\r\n--b\" c\r\n"
               "Content-Transfer-Encoding: binary\r\n"
               "content-disposition: form-data; name=file; "
               "filename*=UTF-8''%c3%a9\r\n\r\nx\r\n--b\" c--after"));
    seed(upload_form, BYTES("--b\r\n" HEAD "one\r\n--b\r\n" HEAD "\r\n--b--\r\n"));
    seed(upload_gzip, BYTES("\x1f\x8b\x08\0\0\0\0\0\0\x03\x4b\x04\0\x43\xbe\xb7\xe8\x01\0\0\0"));
    seed(carry_content, BYTES("--b\r\n--\r\n--bb\r\n-\r"));
}
