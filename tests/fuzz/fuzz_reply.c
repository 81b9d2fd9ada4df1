/*
 * The reply filter: a server's compressed bodies, ranges and frames, and a task's Range field.
 *
 * No secret, or piece of one in a range, may reach the client, and a clean download must be
 * unchanged.
 */
#include <sodium.h>
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/reply_driver.h"
#include "tests/fuzz/reply_encoder.h"

#define SECRET "s3cret"

static struct scrub_set secrets;

static bool holds_secret(const struct buffer *buffer)
{
    return buffer->length && memmem(buffer->data, buffer->length, SECRET, strlen(SECRET));
}

static void feed(struct reply_driver *driver, struct slice body, size_t largest)
{
    while (body.length && !driver->has_failed && !driver->is_bomb)
        driver_feed(driver, take_piece(&body, largest));
    driver_end(driver);
}

/* Bytes that went as they came must not decode to the secret. */
static void check_decoded(const char *coding, const struct buffer *sent)
{
    AUTO_DRIVER struct reply_driver driver = {0};
    AUTO_BUFFER struct buffer fields = {0};
    buffer_printf(&fields, "Content-Encoding: %s\r\nContent-Type: text/plain\r\n", coding);
    driver_request(&driver, &secrets, "GET", "");
    driver_head(&driver, 200, fields.data);
    driver_feed(&driver, bytes_of(sent));
    REQUIRE(!reply_filter_is_altered(driver.filter));
}

static void read_compressed(struct slice input)
{
    if (!input.length)
        return;
    const char *coding = encoder_codings[(unsigned char)input.at[0] % ENCODER_CODINGS];
    struct slice body = slice_from(input, 1);
    AUTO_DRIVER struct reply_driver driver = {0};
    AUTO_BUFFER struct buffer fields = {0};
    buffer_printf(&fields, "Content-Encoding: %s\r\n", coding);
    driver_request(&driver, &secrets, "GET", "");
    driver_head(&driver, 200, fields.data);
    feed(&driver, body, 1 + (unsigned char)input.at[0]);
    REQUIRE(!holds_secret(&driver.content));
    if (driver.status && strstr(driver.fields.data, "Content-Encoding"))
        check_decoded(coding, &driver.content);
    if (!driver.has_failed && !driver.is_bomb && !reply_filter_is_altered(driver.filter))
        REQUIRE(same_bytes(bytes_of(&driver.content), body));
}

/* A status, the request's fields and the reply's, each ended by a NUL, and then the body. */
static void read_exchange(struct slice input)
{
    static const int statuses[] = {200, 206, 101, 304};
    AUTO_ARENA struct arena arena = {0};
    const char *texts[3];
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct slice text = slice_split(&input, '\0');
        texts[i] = arena_strndup(&arena, text.at, text.length);
    }
    AUTO_DRIVER struct reply_driver driver = {0};
    if (!driver_request(&driver, &secrets, "GET", texts[1]) ||
        !driver_head(&driver, statuses[(unsigned char)*texts[0] % COUNT_OF(statuses)], texts[2]))
        return;
    feed(&driver, input, 50);
    REQUIRE(!holds_secret(&driver.fields));
    REQUIRE(!holds_secret(&driver.content));
}

/* The file is all secrets, so no range of it may show anything but asterisks. */
static void read_range(struct slice input)
{
    static const char file[] = SECRET SECRET SECRET SECRET SECRET SECRET;
    if (input.length < 2)
        return;
    size_t size = strlen(file), first = (unsigned char)input.at[0] % size;
    size_t length = 1 + (unsigned char)input.at[1] % (size - first);
    AUTO_BUFFER struct buffer asked = {0}, fields = {0};
    AUTO_DRIVER struct reply_driver driver = {0};
    buffer_printf(&asked, "Range: bytes=%.*s\r\n", (int)input.length - 2, input.at + 2);
    buffer_printf(&fields, "Content-Range: bytes %zu-%zu/%zu\r\n", first, first + length - 1, size);
    if (!driver_request(&driver, &secrets, "GET", asked.data))
        return;
    driver_head(&driver, 206, fields.data);
    feed(&driver, (struct slice){file + first, length}, 7);
    REQUIRE(!driver.has_length || driver.length == driver.content.length);
    bool has_parts = driver.status && strstr(driver.fields.data, "multipart");
    const char *part = driver.content.data;
    while (part && (!has_parts || (part = strstr(part, "\r\n\r\n")))) {
        part += has_parts ? 4 : 0;
        part += strspn(part, "*");
        REQUIRE(*part == (has_parts ? '\r' : '\0'));
        part = has_parts ? part : NULL;
    }
}

part *const parts[] = {read_compressed, read_exchange, read_range, NULL};

static void seed_coding(size_t index, const char *last, int level)
{
    AUTO_BUFFER struct buffer input = {0};
    struct encoder encoder = {encoder_codings[index], level};
    buffer_putc(&input, (char)index);
    encoder_add(&encoder, slice_of("one line, one line\n"), false, &input);
    encoder_add(&encoder, slice_of("s3c"), false, &input);
    encoder_add(&encoder, slice_of(last), true, &input);
    seed(read_compressed, bytes_of(&input));
}

void prepare(void)
{
    REQUIRE(sodium_init() >= 0);
    scrub_set_add(&secrets, slice_of(SECRET));
    for (size_t i = 0; i < 2 * (size_t)ENCODER_CODINGS; i++) {
        seed_coding(i / 2, "ret", i % 2 ? 9 : 0);
        seed_coding(i / 2, "rut", i % 2 ? 9 : 0);
    }
    seed(read_exchange, BYTES("2\0\0Upgrade: websocket\r\n\0\1\3s3c\x89\1x\x80\x7e\0\3ret"));
    seed(read_exchange, BYTES("0\0TE: trailers\r\nAccept-Encoding: br, *\r\n\0"
                              "Content-Type: application/grpc\r\ngrpc-encoding: deflate\r\n\0"
                              "\0\0\0\0\3s3c\1\0\0\0\10\1\3\0\xfc\xffret"));
    seed(read_exchange,
         BYTES("1\0Range: bytes=1-2,-1\r\n\0Content-Range: bytes 0-7/8\r\n\0a" SECRET "b"));
    seed(read_range, BYTES("\0\x23"
                           "1-2,9-,-3"));
    seed(read_range, BYTES("\5\x10"
                           "10-12"));
}
