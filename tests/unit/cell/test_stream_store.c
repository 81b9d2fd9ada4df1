#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>
#include <sys/param.h>

#include "runtime/cell/stream_store.h"

enum {
    STREAM_COUNT = 4,
    MAX_PIECE = 70000,
    MIB = 1024 * 1024
};

static char byte_at(size_t stream, uint64_t offset)
{
    return (char)(offset % 251 + offset / 32768 + 7 * stream);
}

static void append(struct stream_store *store, struct stored_stream *streams, size_t index,
                   size_t length)
{
    static char piece[MAX_PIECE];
    for (size_t i = 0; i < length; i++)
        piece[i] = byte_at(index, streams[index].end + i);
    stored_stream_append(store, &streams[index], piece, length);
}

static void check_read(const struct stream_store *store, const struct stored_stream *streams,
                       size_t index, uint64_t offset)
{
    static char piece[MAX_PIECE];
    ssize_t got = stored_stream_read(store, &streams[index], offset, piece, sizeof piece);
    assert_int_equal(got, MIN(sizeof piece, streams[index].end - offset));
    for (ssize_t i = 0; i < got; i++)
        if (piece[i] != byte_at(index, offset + (uint64_t)i))
            fail_msg("stream %zu differs at %ju", index, (uintmax_t)offset + (uintmax_t)i);
}

/* Returns how many blocks had to stay in memory. */
static size_t mix_appends_drops_and_reads(const char *dir)
{
    struct streams task_streams;
    streams_init(&task_streams, dir);
    struct stream_store store = {&task_streams, .file = -1, .quota = UINT32_MAX};
    struct stored_stream streams[STREAM_COUNT] = {0};
    unsigned seed = 1;
    for (int round = 0; round < 400; round++) {
        size_t index = (size_t)rand_r(&seed) % STREAM_COUNT;
        const struct stored_stream *stream = &streams[index];
        append(&store, streams, index, (size_t)rand_r(&seed) % (round % 3 ? MAX_PIECE : 10));
        uint64_t offset =
            stream->start + (uint64_t)rand_r(&seed) % (stream->end - stream->start + 1);
        if (round % 2)
            stored_stream_drop(&store, &streams[index], offset);
        check_read(&store, streams, index, offset);
    }
    /* Some 9 MiB went through it, so its blocks were used again. */
    assert_true(store.block_count < 100);
    size_t in_memory = store.blocks_in_memory;
    for (size_t i = 0; i < STREAM_COUNT; i++) {
        stored_stream_seal(&store, &streams[i]);
        check_read(&store, streams, i,
                   streams[i].end - MIN(streams[i].end - streams[i].start, 999));
        stored_stream_free(&store, &streams[i]);
    }
    assert_int_equal(store.used + store.blocks_in_memory + store.block_count, 0);
    assert_int_equal(store.file, -1);
    return in_memory;
}

static void test_streams_that_share_the_file_read_back_what_was_appended(void **state)
{
    (void)state;
    assert_int_equal(mix_appends_drops_and_reads("/var/tmp"), 0);
}

static void test_nothing_is_lost_when_the_disk_takes_nothing(void **state)
{
    (void)state;
    assert_true(mix_appends_drops_and_reads("/dev/null/none") > 0);
}

static void test_memory_stands_in_for_the_disk_only_up_to_a_cap(void **state)
{
    (void)state;
    static const char zeros[MIB];
    struct streams task_streams;
    streams_init(&task_streams, "/dev/null/none");
    struct stream_store store = {&task_streams, .file = -1, .quota = 100 * MIB};
    struct stored_stream stream = {0};
    while (stream_store_has_room(&store, MIB))
        stored_stream_append(&store, &stream, zeros, MIB);
    assert_int_equal(stream.end, 64 * MIB);
    stored_stream_free(&store, &stream);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_streams_that_share_the_file_read_back_what_was_appended),
        cmocka_unit_test(test_nothing_is_lost_when_the_disk_takes_nothing),
        cmocka_unit_test(test_memory_stands_in_for_the_disk_only_up_to_a_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
