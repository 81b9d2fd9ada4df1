#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/text_file.h"
#include "base/memory.h"
#include "tests/unit/support/range.h"

#define BYTES(literal) literal, sizeof(literal) - 1
#define MARK "\xef\xbb\xbf"
#define SAMPLE "z\u00e9\u20ac\U0001f600\r\n"

static const struct {
    const char *saved;
    size_t length;
    const char *mark, *text;
} cases[] = {
    {BYTES(""), "", ""},
    {BYTES("z"), "", "z"},
    {BYTES(SAMPLE), "", SAMPLE},
    {BYTES(MARK SAMPLE), MARK, SAMPLE},
    {BYTES(MARK MARK), MARK, MARK},
    {BYTES("\xff\xfe"), MARK, ""},
    {BYTES("\xff\xfez\0\xe9\0\xac\x20\x3d\xd8\x00\xde\r\0\n\0"), MARK, SAMPLE},
    {BYTES("\xfe\xff\0z\0\xe9\x20\xac\xd8\x3d\xde\x00\0\r\0\n"), MARK, SAMPLE},
    /* Latin-1 is not guessed at. */
    {BYTES("z\xe9"), "", "z\xe9"},
    /* Unpaired surrogates, and half a unit. */
    {BYTES("\xfe\xff\xd8\x3d\0z"), MARK, "\xffz"},
    {BYTES("\xfe\xff\xde\x00\0z"), MARK, "\xffz"},
    {BYTES("\xfe\xff\0z\xd8\x3d"), MARK, "z\xff"},
    {BYTES("\xfe\xff\0z\0"), MARK, "z\xff"},
};

static void test_a_saved_file_becomes_utf8_without_a_mark(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUFFER struct buffer file = {0};
        buffer_append(&file, cases[i].saved, cases[i].length);
        text_file_decode(&file);
        assert_string_equal(buffer_text(&file), cases[i].text);
        assert_int_equal(file.length, strlen(cases[i].text));
    }
}

static void test_a_stream_reads_the_same_one_byte_at_a_time(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_FD int in = -1;
        AUTO_FD int out = -1;
        AUTO_BUFFER struct buffer chunk = {0};
        AUTO_BUFFER struct buffer text = {0};
        assert_int_equal(fd_socket_pair(SOCK_SEQPACKET, &in, &out), 0);
        for (size_t at = 0; at < cases[i].length; at++)
            assert_int_equal(write(out, cases[i].saved + at, 1), 1);
        fd_close(&out);
        struct text_reader reader = {.fd = in};
        while (text_reader_next(&reader, &chunk) > 0)
            buffer_append(&text, chunk.data, chunk.length);
        text_reader_free(&reader);
        assert_memory_equal(buffer_text(&text), cases[i].mark, strlen(cases[i].mark));
        assert_string_equal(buffer_text(&text) + strlen(cases[i].mark), cases[i].text);
    }
}

static void test_a_large_stream_takes_little_memory(void **state)
{
    (void)state;
    const off_t units = 2 << 20;
    AUTO_FD int file = memfd_create("text", MFD_CLOEXEC);
    AUTO_BUFFER struct buffer chunk = {0};
    assert_int_equal(pwrite(file, "\xff\xfe", 2, 0), 2);
    assert_int_equal(ftruncate(file, 2 + 2 * units), 0);
    struct text_reader reader = {.fd = file};
    size_t total = 0;
    while (text_reader_next(&reader, &chunk) > 0)
        total += chunk.length;
    assert_int_equal(total, strlen(MARK) + (size_t)units);
    assert_between(chunk.capacity + reader.undecoded.capacity, 1, 512 * 1024);
    text_reader_free(&reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_saved_file_becomes_utf8_without_a_mark),
        cmocka_unit_test(test_a_stream_reads_the_same_one_byte_at_a_time),
        cmocka_unit_test(test_a_large_stream_takes_little_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
