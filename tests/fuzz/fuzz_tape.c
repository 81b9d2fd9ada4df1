/*
 * A recording's tape, as the proxy replays it. A second, plain reader in this file judges it.
 *
 * Both must agree on whether the tape is sound and on the reply to each request, and frames must
 * survive a round trip.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "programs/proxy/tape_io.h"
#include "runtime/egress/proxy_protocol.h"
#include "tests/fuzz/fuzz.h"

enum {
    MAX_REQUESTS_REPLAYED = 64
};

struct expected_exchange {
    struct slice line;
    LIST(struct slice) reply;
    char ending;
    const char *body;
    bool was_played;
};

typedef LIST(struct expected_exchange) expected_list;

static int copy_file;

static uint32_t little_endian_at(const char *at)
{
    const unsigned char *bytes = (const unsigned char *)at;
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Returns false for a malformed tape. */
static bool expect(struct arena *arena, struct slice rest, expected_list *out)
{
    while (rest.length >= FRAME_HEAD_SIZE) {
        char kind = rest.at[0];
        uint32_t number = little_endian_at(rest.at + 1);
        const struct slice bytes = {rest.at + FRAME_HEAD_SIZE, little_endian_at(rest.at + 5)};
        if (bytes.length > MIN(rest.length - FRAME_HEAD_SIZE, MAX_FRAME_SIZE))
            return false;
        rest = slice_from(rest, FRAME_HEAD_SIZE + bytes.length);
        if (kind == 'Q')
            LIST_PUSH(arena, *out, {.line = bytes, .ending = 'a', .body = ""});
        if (kind != 'R' && kind != 'E')
            continue;
        if (number >= out->count || bytes.length == 0)
            return false;
        struct expected_exchange *exchange = &out->items[number];
        if (kind == 'R') {
            LIST_PUSH(arena, exchange->reply, bytes);
        } else {
            exchange->ending = bytes.at[0];
            exchange->body =
                arena_strndup(arena, bytes.at + 1, MIN(bytes.length - 1, SHA256_HEX_SIZE - 1));
        }
    }
    return rest.length == 0;
}

static struct expected_exchange *earliest_unplayed(expected_list expected, struct slice line,
                                                   const char *body)
{
    LIST_EACH (exchange, expected) {
        if (exchange->was_played || !same_bytes(exchange->line, line))
            continue;
        if (!*exchange->body || (body && text_equal(exchange->body, body)))
            return exchange;
        if (!body)
            break;
    }
    return NULL;
}

static void ask(struct tape_io *tape, expected_list expected, struct slice line, const char *body)
{
    AUTO_BUFFER struct buffer bytes = {0};
    struct expected_exchange *wanted = earliest_unplayed(expected, line, body);
    const struct recorded_exchange *played = tape_io_next_match(tape, line, body);
    REQUIRE(!played == !wanted);
    if (!played)
        return;
    wanted->was_played = true;
    REQUIRE((char)played->ending == wanted->ending && played->reply.count == wanted->reply.count);
    for (size_t i = 0; i < played->reply.count; i++) {
        REQUIRE(tape_read(PROXY_TAPE_FD, &played->reply.items[i], &bytes) == 0);
        REQUIRE(same_bytes(bytes_of(&bytes), wanted->reply.items[i]));
    }
}

/* Asks in the reverse order, since a task need not repeat its requests as they came. */
static void replay_tape(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *order = json_pack("{s:b}", "replays", true);
    expected_list expected = {0};
    struct tape_io tape = {0};
    refill(PROXY_TAPE_FD, input);
    bool is_sound = expect(&arena, input, &expected);
    REQUIRE((tape_io_load(&tape, order, &(struct error){0}) == 0) == is_sound);
    for (size_t i = is_sound ? MIN(expected.count, MAX_REQUESTS_REPLAYED) : 0; i-- > 0;) {
        ask(&tape, expected, expected.items[i].line, NULL);
        ask(&tape, expected, expected.items[i].line, "another body");
        ask(&tape, expected, expected.items[i].line, expected.items[i].body);
    }
    json_decref(tape.unplayed);
    json_decref(tape.servers);
    arena_free(&tape.arena);
}

/* Each frame that is found can be read, and writing them again gives the same bytes. */
static void copy_frames(struct slice input)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer copy = {0};
    struct tape_frame frame;
    int found;
    refill(PROXY_TAPE_FD, input);
    refill(copy_file, BYTES(""));
    for (uint64_t offset = 0; (found = tape_next(PROXY_TAPE_FD, &offset, &frame)) > 0;) {
        REQUIRE(tape_read(PROXY_TAPE_FD, &frame, &bytes) == 0);
        REQUIRE(tape_append(copy_file, frame.kind, frame.number, bytes.data, bytes.length) == 0);
    }
    REQUIRE(lseek(copy_file, 0, SEEK_SET) == 0 && fd_read_all(copy_file, input.length, &copy) == 0);
    REQUIRE(same_bytes(bytes_of(&copy), (struct slice){input.at, copy.length}));
    REQUIRE((found == 0) == (copy.length == input.length));
}

part *const parts[] = {replay_tape, copy_frames, NULL};

#define DIGEST(digit) digit "123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

/* Each beginning of this tape is a seed. */
static const struct {
    enum frame_kind kind;
    uint32_t number;
    const char *text;
} sample[] = {
    {FRAME_REQUEST, 0, "CONNECT example.org:443"},
    {FRAME_REPLY, 0, "HTTP/1.1 200 OK\r\n\r\n"},
    {FRAME_END, 0, "o"},
    {FRAME_REQUEST, 1, "POST https://example.org:443/a"},
    {FRAME_REQUEST, 2, "POST https://example.org:443/a"},
    {FRAME_REPLY, 2, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"},
    {FRAME_REPLY, 1, "HTTP/1.1 204 No Content\r\n\r\n"},
    {FRAME_REPLY, 2, "hi"},
    {FRAME_END, 2, "k" DIGEST("0")},
    {FRAME_END, 1, "c" DIGEST("f")},
    {FRAME_REQUEST, 3, "GET http://example.org:80/"},
    {FRAME_GAP, 0, "a reason"},
    {FRAME_UNRECORDED, 0, "TCP example.org:22"},
    {FRAME_LAST, 1, ""},
};

void prepare(void)
{
    REQUIRE(fcntl(PROXY_TAPE_FD, F_GETFD) < 0);
    int tape = memfd_create("tape", MFD_CLOEXEC);
    REQUIRE(dup2(tape, PROXY_TAPE_FD) == PROXY_TAPE_FD);
    copy_file = memfd_create("copy", MFD_CLOEXEC);
    for (size_t i = 0; i < COUNT_OF(sample); i++) {
        AUTO_BUFFER struct buffer bytes = {0};
        const char *text = sample[i].text;
        REQUIRE(tape_append(tape, sample[i].kind, sample[i].number, text, strlen(text)) == 0);
        REQUIRE(lseek(tape, 0, SEEK_SET) == 0 && fd_read_all(tape, MAX_FRAME_SIZE, &bytes) == 0);
        seed(replay_tape, bytes_of(&bytes));
        seed(copy_frames, bytes_of(&bytes));
    }
}
