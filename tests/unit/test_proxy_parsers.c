#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <stdlib.h>
#include <string.h>

#include "compiler/network/endpoint.h"
#include "programs/proxy/name_server.h"
#include "programs/proxy/net/caps.h"
#include "programs/proxy/net/queue.h"
#include "programs/proxy/net/sniff.h"
#include "runtime/http/body.h"

#define BYTES(literal) ((struct slice){literal, sizeof(literal) - 1})

static size_t below(size_t bound)
{
    static unsigned short seed[3] = {1, 2, 3};
    return (size_t)nrand48(seed) % bound;
}

/* In memory of exactly its size, so that a read past the end is caught. */
static char *damaged(struct slice original)
{
    static const char likely[] = "\r\n :;0f\t\0\1\xff";
    char *copy = memcpy(must_alloc(original.length), original.at, original.length);
    for (size_t changes = below(3); changes; changes--)
        copy[below(original.length)] = likely[below(sizeof likely - 1)];
    return copy;
}

/* Appends the target and content of a request that arrives in pieces. Returns 1, 0 or -1. */
static int read_request(struct slice input, size_t largest_piece, struct buffer *out)
{
    struct queue arrived = {0};
    struct http_head head;
    struct http_body body = {0};
    struct body_piece piece;
    struct problem problem;
    int has_head = 0, taken = 0;
    while (input.length && has_head >= 0 && taken >= 0) {
        size_t size = largest_piece < input.length ? 1 + below(largest_piece) : input.length;
        queue_add(&arrived, (struct slice){input.at, size});
        input = slice_from(input, size);
        struct slice rest = queue_view(&arrived);
        if (!has_head && (has_head = http_parse_request(rest, &head, &problem)) > 0) {
            buffer_append(out, head.target.at, head.target.length);
            body = http_request_body(&head);
            rest = slice_from(rest, head.length);
        }
        while ((taken = http_body_take(&body, &rest, &piece, &problem)) > 0) {
            buffer_append(out, piece.content.at, piece.content.length);
            buffer_append(out, piece.trailers.at, piece.trailers.length);
        }
        queue_drop(&arrived, arrived.length - rest.length);
    }
    queue_free(&arrived);
    return has_head < 0 || taken < 0 ? -1 : has_head && body.stage == BODY_DONE;
}

#define CHUNKED_HEAD "PUT /a HTTP/1.1\r\nHost: h\r\nTransfer-Encoding: chunked\r\n\r\n"
#define CHUNKED_REQUEST CHUNKED_HEAD "2;x=y\r\nhi\r\n00A\r\n0123456789\r\n0\r\nSum: 1\r\n\r\n"

static void test_chunks_give_their_content_and_trailers(void **state)
{
    (void)state;
    AUTO_BUFFER struct buffer seen = {0};
    assert_int_equal(read_request(BYTES(CHUNKED_REQUEST), 1, &seen), 1);
    assert_string_equal(seen.data, "/ahi0123456789Sum: 1\r\n\r\n");
}

static void test_bad_chunks_are_refused(void **state)
{
    (void)state;
    static const char *const bodies[] = {"\r\n",
                                         "-1\r\n",
                                         " 1\r\n",
                                         "1 1\r\n",
                                         "1\na",
                                         "1;a\nb\r\n",
                                         "1\r\nab",
                                         "1\r\na\n",
                                         "8000000000000000\r\n",
                                         "10000000000000001\r\n",
                                         "0\r\nHost: h\r\n\r\n",
                                         "0\r\nContent-Length: 1\r\n\r\n"};
    for (size_t i = 0; i < COUNT_OF(bodies); i++) {
        AUTO_BUFFER struct buffer input = {0};
        AUTO_BUFFER struct buffer seen = {0};
        buffer_printf(&input, CHUNKED_HEAD "%s", bodies[i]);
        assert_int_equal(read_request(slice_of(input.data), SIZE_MAX, &seen), -1);
    }
}

static void test_any_split_of_a_request_reads_the_same(void **state)
{
    (void)state;
    for (int round = 0; round < 20000; round++) {
        AUTO_FREE char *bytes = damaged(BYTES(CHUNKED_REQUEST));
        struct slice input = {bytes, sizeof CHUNKED_REQUEST - 1};
        AUTO_BUFFER struct buffer whole = {0};
        AUTO_BUFFER struct buffer split = {0};
        assert_int_equal(read_request(input, SIZE_MAX, &whole), read_request(input, 7, &split));
        assert_int_equal(whole.length, split.length);
        assert_memory_equal(buffer_text(&whole), buffer_text(&split), whole.length);
    }
}

static void test_an_authority_has_one_reading(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"A.Example.org.", "a.example.org:80"},
                                           {"0x7f.1:8", "127.0.0.1:8"},
                                           {"[::1]:9", "[::1]:9"},
                                           {"a:0"},
                                           {"a:65536"},
                                           {"a:"},
                                           {"a@b"},
                                           {"a:1@b"},
                                           {"[::1"},
                                           {"::1"},
                                           {"[::1]x"},
                                           {""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct endpoint endpoint;
        char text[ENDPOINT_TEXT_SIZE];
        assert_int_equal(endpoint_parse(slice_of(cases[i][0]), 80, &endpoint), cases[i][1] != NULL);
        if (cases[i][1])
            assert_string_equal(endpoint_format(&endpoint, text), cases[i][1]);
    }
}

static void test_whatever_a_server_might_take_for_http_is_held_to_its_rules(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        enum sniff sniff;
    } cases[] = {{"\r\n get\t/ http/1.1\n", SNIFF_HTTP},
                 {"PROPFIND / HTTP/1.1\r\n", SNIFF_HTTP},
                 {"GET /", SNIFF_INCOMPLETE},
                 {"GE", SNIFF_TOO_SHORT},
                 {"hello there", SNIFF_UNLIKELY},
                 {"GET key\r\n", SNIFF_OTHER},
                 {"SSH-2.0-x\r\n", SNIFF_OTHER},
                 {"\x16\1", SNIFF_OTHER},
                 {"PRI * HTTP/2.0\r\n", SNIFF_OTHER}};
    char name[HOST_SIZE];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(sniff_protocol(slice_of(cases[i].text), name), cases[i].sniff);
}

#define HELLO_FIELDS "\3\3................................\0\0\2\x13\1\1\0"
#define SERVER_NAME "\0\0\0\x08\0\6\0\0\3X.y"
#define HELLO "\x16\3\1\0\x3b\1\0\0\x37" HELLO_FIELDS "\0\x0c" SERVER_NAME

static void test_a_hello_names_exactly_one_server(void **state)
{
    (void)state;
    char name[HOST_SIZE];
    assert_int_equal(sniff_protocol(BYTES(HELLO), name), SNIFF_TLS);
    assert_string_equal(name, "x.y");
    struct slice twice =
        BYTES("\x16\3\1\0\x47\1\0\0\x43" HELLO_FIELDS "\0\x18" SERVER_NAME SERVER_NAME);
    assert_int_equal(sniff_protocol(twice, name), SNIFF_BAD_TLS);
}

static void test_more_bytes_never_change_the_verdict_on_a_hello(void **state)
{
    (void)state;
    char name[HOST_SIZE];
    for (int round = 0; round < 20000; round++) {
        AUTO_FREE char *bytes = damaged(BYTES(HELLO));
        enum sniff early = sniff_protocol((struct slice){bytes, below(sizeof HELLO)}, name);
        enum sniff late = sniff_protocol((struct slice){bytes, sizeof HELLO - 1}, name);
        assert_true(early <= SNIFF_INCOMPLETE || early == late);
    }
}

#define QUERY "\0\7\1\0\0\1\0\0\0\0\0\0\5aaaaa\7example\3org\0\0\1\0\1"

static void test_the_name_server_survives_damage_and_caps_its_names(void **state)
{
    (void)state;
    struct network_rule rule = {"*.example.org", 443};
    struct names names;
    struct evidence evidence = {.fd = -1};
    struct name_server server = {&(network_rule_list){&rule, 1}, &names, &evidence};
    assert_int_equal(names_load(&names, NULL, &(struct error){0}), 0);
    unsigned char message[MAX_DNS_MESSAGE_SIZE];
    for (unsigned i = 0; i <= MAX_NAMES; i++) {
        char label[16];
        snprintf(label, sizeof label, "n%04x", i);
        memcpy(message, QUERY, sizeof QUERY);
        memcpy(message + 13, label, 5);
        name_server_answer(&server, message, sizeof QUERY - 1);
        assert_int_equal(message[7], i < MAX_NAMES);
    }
    for (int round = 0; round < 20000; round++) {
        AUTO_FREE char *bytes = damaged(BYTES(QUERY));
        size_t length = sizeof QUERY - 1 - below(2) * below(sizeof QUERY);
        memcpy(message, bytes, length);
        assert_true(name_server_answer(&server, message, length) <= length);
    }
    json_decref(names.address_by_name);
    arena_free(&names.arena);
    evidence_free(&evidence);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_chunks_give_their_content_and_trailers),
        cmocka_unit_test(test_bad_chunks_are_refused),
        cmocka_unit_test(test_any_split_of_a_request_reads_the_same),
        cmocka_unit_test(test_an_authority_has_one_reading),
        cmocka_unit_test(test_whatever_a_server_might_take_for_http_is_held_to_its_rules),
        cmocka_unit_test(test_a_hello_names_exactly_one_server),
        cmocka_unit_test(test_more_bytes_never_change_the_verdict_on_a_hello),
        cmocka_unit_test(test_the_name_server_survives_damage_and_caps_its_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
