#include "tests/unit/reply/rig.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

struct scrub_set secrets;

int set_up_secrets(void **state)
{
    (void)state;
    if (sodium_init() < 0)
        return -1;
    scrub_set_add(&secrets, slice_of(SECRET));
    return 0;
}

size_t below(size_t bound)
{
    static unsigned short seed[3] = {7, 8, 9};
    return (size_t)nrand48(seed) % bound;
}

struct slice view(const struct buffer *buffer)
{
    return (struct slice){buffer->data, buffer->length};
}

void begin(struct reply_driver *driver, const char *asked, int status, const char *format, ...)
{
    char fields[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fields, sizeof fields, format, arguments);
    va_end(arguments);
    driver_free(driver);
    assert_true(driver_request(driver, &secrets, "GET", asked));
    assert_true(driver_head(driver, status, fields));
}

void feed_in_pieces(struct reply_driver *driver, struct slice bytes)
{
    size_t largest = 1 + (bytes.length >> below(8));
    while (bytes.length) {
        size_t size = 1 + below(MIN(largest, bytes.length));
        driver_feed(driver, (struct slice){bytes.at, size});
        bytes = slice_from(bytes, size);
    }
    driver_end(driver);
}

void make_content(size_t size, bool has_secret, struct buffer *plain, struct buffer *masked)
{
    static const char *const words[] = {"s3cret-TOKE ", " 3cret-TOKEN", "\n", "data", "aaaaaaaa"};
    size_t place = below(size);
    while (plain->length <= size) {
        char noise[] = {(char)(128 + below(128)), 0};
        const char *word = below(2) ? noise : words[below(COUNT_OF(words))];
        if (has_secret && plain->length >= place) {
            word = SECRET;
            place += 1 + below(4 * size);
        }
        buffer_puts(plain, word);
        buffer_puts(masked, strcmp(word, SECRET) ? word : MASK);
    }
    if (has_secret && !strstr(plain->data, SECRET)) {
        buffer_puts(plain, SECRET);
        buffer_puts(masked, MASK);
    }
}

void compress_in_pieces(const char *coding, struct slice plain, struct buffer *out)
{
    struct encoder encoder = {coding, (int)below(10)};
    size_t largest = 1 + (plain.length >> below(5));
    do {
        size_t size = 1 + below(largest);
        size = MIN(size, plain.length);
        encoder_add(&encoder, (struct slice){plain.at, size}, size == plain.length, out);
        plain = slice_from(plain, size);
    } while (plain.length);
}
