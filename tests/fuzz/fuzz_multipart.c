/* The multipart bodies of uploads to a sandbox. */
#include <string.h>

#include "programs/frontend/e2b/multipart.h"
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

part *const parts[] = {split_anywhere, carry_content, NULL};

void prepare(void)
{
    seed(split_anywhere, BYTES(TYPE "\n--b\r\n" HEAD "one\r\n--b \t\r\n" HEAD "\r\n--b--\r\n"));
    seed(split_anywhere,
         BYTES("multipart/form-data; a=1; boundary=\"b\\\" c\"\nbefore\r\n--b\" c\r\n"
               "Content-Transfer-Encoding: binary\r\n"
               "content-disposition: form-data; name=file; "
               "filename*=UTF-8''%c3%a9\r\n\r\nx\r\n--b\" c--after"));
    seed(carry_content, BYTES("--b\r\n--\r\n--bb\r\n-\r"));
}
