/*
 * Connect RPC's envelopes and fields, and the requests of E2B's process service.
 *
 * Any split must give the same messages, each encoding of base64 must read back, and a refusal must
 * have a reason.
 */
#include <sodium.h>
#include <string.h>

#include "base/text.h"
#include "programs/frontend/e2b/process.h"
#include "tests/fuzz/fuzz.h"

/* Writes each message that has come whole to `again`, and leaves the rest in `unread`. */
static int take_messages(struct buffer *unread, struct buffer *again)
{
    AUTO_FREE char *copy = exact_copy(bytes_of(unread));
    struct slice rest = {copy, unread->length}, message;
    struct error err;
    int taken;
    while ((taken = connect_take_message(&rest, &message, &err)) > 0) {
        size_t begun = connect_begin_message(again);
        buffer_append(again, message.at, message.length);
        connect_end_message(again, begun);
    }
    REQUIRE(taken == 0 || err.code != ERROR_NONE);
    buffer_free(unread);
    buffer_append(unread, rest.length ? rest.at : "", rest.length);
    return taken;
}

/* Any split gives the same messages and the same verdict, and they encode to the same bytes. */
static void read_envelopes(struct slice input)
{
    AUTO_BUFFER struct buffer unread = {0};
    AUTO_BUFFER struct buffer whole = {0};
    AUTO_BUFFER struct buffer split = {0};
    buffer_append(&unread, input.length ? input.at : "", input.length);
    int verdict = take_messages(&unread, &whole), split_verdict = 0;
    REQUIRE(whole.length + unread.length == input.length);
    REQUIRE(same_bytes(bytes_of(&whole), (struct slice){input.at, whole.length}));
    buffer_free(&unread);
    for (struct slice rest = input; rest.length && split_verdict == 0;) {
        struct slice piece = take_piece(&rest, 1 + input.length / 8);
        buffer_append(&unread, piece.at, piece.length);
        split_verdict = take_messages(&unread, &split);
    }
    REQUIRE(verdict == split_verdict && same_bytes(bytes_of(&whole), bytes_of(&split)));
}

/* A reader gives a value, or says why not. Takes the reference. */
static void check_read(json_t *value, struct error *err)
{
    REQUIRE(value ? json_is_object(value) : *err->message != '\0');
    json_decref(value);
    *err = (struct error){0};
}

static void read_request(struct slice input)
{
    struct error err = {0};
    AUTO_JSON *message = connect_parse_message(input, &err);
    AUTO_BUFFER struct buffer bytes = {0};
    const char *cwd = NULL;
    check_read(json_incref(message), &err);
    if (!message)
        return;
    check_read(process_read_selector(message, &err), &err);
    check_read(process_read_start(message, &cwd, &err), &err);
    check_read(process_read_terminal(message, &err), &err);
    check_read(process_read_signal(message, &err), &err);
    REQUIRE(process_read_input(message, &bytes, &err) == 0 || bytes.length == 0);
    REQUIRE(!cwd || *cwd);
}

static int decode(struct slice text, struct buffer *out)
{
    AUTO_JSON *message = json_pack("{s:o}", "b", json_stringn_nocheck(text.at, text.length));
    return connect_get_bytes(message, "b", out, &(struct error){0});
}

/* Each of libsodium's four encodings reads back, and no other text gives more than it could hold.
 */
static void read_base64(struct slice input)
{
    static const int variants[] = {
        sodium_base64_VARIANT_ORIGINAL, sodium_base64_VARIANT_ORIGINAL_NO_PADDING,
        sodium_base64_VARIANT_URLSAFE, sodium_base64_VARIANT_URLSAFE_NO_PADDING};
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        size_t size = sodium_base64_encoded_len(input.length, variants[i]);
        AUTO_FREE char *text = must_alloc(size);
        AUTO_BUFFER struct buffer bytes = {0};
        sodium_bin2base64(text, size, (const unsigned char *)input.at, input.length, variants[i]);
        REQUIRE(decode(slice_of(text), &bytes) == 0 && same_bytes(bytes_of(&bytes), input));
    }
    AUTO_BUFFER struct buffer bytes = {0};
    if (input.length > 0 && decode(input, &bytes) == 0)
        REQUIRE(is_printable(input) && bytes.length == slice_span_until(input, "=") * 3 / 4);
}

part *const parts[] = {read_envelopes, read_request, read_base64, NULL};

void prepare(void)
{
    seed(read_envelopes, BYTES("\0\0\0\0\2{}\0\0\0\0\0\0\0\0\0\x10{\"keepalive\":{}}"));
    seed(read_envelopes, BYTES("\0\0\0\0\2{}\2\0\0\0\2{}"));
    seed(read_request,
         BYTES("{\"process\":{\"cmd\":\"sh\",\"args\":[\"-c\",\"\"],\"envs\":{\"A\":\"b\"},"
               "\"cwd\":\"~/a\"},\"pty\":{\"size\":{\"rows\":1,\"cols\":\"2\"}},\"tag\":\"t\","
               "\"stdin\":false}"));
    seed(read_request, BYTES("{\"process\":{\"pid\":7},\"input\":{\"stdin\":\"aGk=\"}}"));
    seed(read_request, BYTES("{\"process\":{\"tag\":\"t\"},\"signal\":\"SIGNAL_SIGTERM\"}"));
    seed(read_base64, BYTES("a+/k-_A="));
    seed(read_base64, BYTES("aGk="));
}
