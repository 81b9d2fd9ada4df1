/* What the tests of the proxy's reply filter share. Random choices come from a fixed seed. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/fuzz/reply_driver.h"
#include "tests/fuzz/reply_encoder.h"

#define SECRET "s3cret-TOKEN"
#define MASK "************"
#define BYTES(literal) ((struct slice){literal, sizeof(literal) - 1})

#define assert_bytes(buffer, expected)                                                             \
    do {                                                                                           \
        assert_int_equal((buffer).length, (expected).length);                                      \
        assert_memory_equal((buffer).data, (expected).at, (expected).length);                      \
    } while (0)

extern struct scrub_set secrets;
/* A group's setup, which puts SECRET in `secrets`. */
int set_up_secrets(void **state);

size_t below(size_t bound);
struct slice view(const struct buffer *buffer);

/* Sends a GET with the fields `asked`, and the head of its reply. */
PRINTF(4)
void begin(struct reply_driver *driver, const char *asked, int status, const char *format, ...);
void feed_in_pieces(struct reply_driver *driver, struct slice bytes);
/* Text with near misses, and with the secret if `masked` is to differ from it. */
void make_content(size_t size, bool has_secret, struct buffer *plain, struct buffer *masked);
void compress_in_pieces(const char *coding, struct slice plain, struct buffer *out);
