#include "programs/proxy/reply/messages.h"

#include <string.h>
#include <sys/param.h>

#include "programs/proxy/net/caps.h"

enum {
    /* RFC 6455, section 5.2. */
    WS_FINAL = 0x80,
    WS_RESERVED = 0x70,
    WS_OPCODE = 0x0f,
    WS_CONTINUATION = 0,
    WS_BINARY = 2,
    WS_CLOSE = 8,
    WS_PONG = 10,
    WS_MASKED = 0x80,
    WS_LENGTH_16 = 126,
    WS_LENGTH_64 = 127,
    WS_LONGEST_HEADER = 10,

    GRPC_COMPRESSED = 0x01,
    GRPC_KNOWN_FLAGS = 0x83, /* also Connect's last message, and gRPC-Web's trailers */
};

struct frame {
    size_t header;
    uint64_t payload;
};

/* Each returns 1 if it took something from `rest`, 0 if it needs more, or -1. */
typedef int frame_reader(struct message_body *messages, struct reply_body *body, struct slice *rest,
                         struct problem *problem);

static uint64_t read_big_endian(const char *bytes, size_t size)
{
    uint64_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | (unsigned char)bytes[i];
    return value;
}

static void write_big_endian(char *bytes, size_t size, uint64_t value)
{
    for (size_t i = size; i--; value >>= 8)
        bytes[i] = (char)(value & 0xff);
}

static void add_frame(struct message_body *messages, struct slice header, uint64_t payload)
{
    struct frame frame = {header.length, payload};
    queue_add(&messages->headers, header);
    queue_add(&messages->frames, (struct slice){(const char *)&frame, sizeof frame});
}

/* Returns whether it stopped only because a step's output is capped. */
static bool pass_frames(struct message_body *messages, struct reply_body *body)
{
    struct queue *frames = &messages->frames;
    size_t room = MAX_READ_SIZE;
    body->is_altered |= body->scrubber.has_masked;
    while (frames->length) {
        struct frame frame;
        memcpy(&frame, queue_view(frames).at, sizeof frame);
        queue_add(&body->out, (struct slice){queue_view(&messages->headers).at, frame.header});
        queue_drop(&messages->headers, frame.header);
        struct slice settled = scrubber_settled(&body->scrubber);
        settled.length = MIN(MIN(settled.length, frame.payload), room);
        queue_add(&body->out, settled);
        queue_drop(&body->scrubber.scrubbed, settled.length);
        room -= settled.length;
        frame = (struct frame){0, frame.payload - settled.length};
        if (frame.payload) {
            memcpy(frames->data + frames->start, &frame, sizeof frame);
            return room == 0;
        }
        queue_drop(frames, sizeof frame);
    }
    return false;
}

static int read_payload(struct message_body *messages, struct reply_body *body, struct slice *rest)
{
    struct slice piece = {rest->at, MIN(rest->length, messages->remaining)};
    scrubber_feed(&body->scrubber, piece);
    *rest = slice_from(*rest, piece.length);
    messages->remaining -= piece.length;
    messages->is_in_payload = messages->remaining > 0;
    if (!messages->is_in_payload && messages->ends_message)
        scrubber_flush(&body->scrubber);
    return !messages->is_in_payload;
}

static void add_websocket_frame(struct message_body *messages, char first, uint64_t length)
{
    char header[WS_LONGEST_HEADER] = {first};
    size_t extra = length > UINT16_MAX ? 8 : length >= WS_LENGTH_16 ? 2 : 0;
    header[1] = (char)(extra == 8 ? WS_LENGTH_64 : extra ? WS_LENGTH_16 : length);
    write_big_endian(header + 2, extra, length);
    add_frame(messages, (struct slice){header, 2 + extra}, length);
}

static int read_control_frame(struct message_body *messages, struct reply_body *body,
                              struct slice *rest, size_t length)
{
    char frame[2 + WS_LENGTH_16];
    if (rest->length < 2 + length)
        return 0;
    memcpy(frame, rest->at, 2 + length);
    body->is_altered |= scrub_in_place(body->scrubber.set, frame + 2, length);
    add_frame(messages, (struct slice){frame, 2 + length}, 0);
    *rest = slice_from(*rest, 2 + length);
    return 1;
}

static bool is_valid_frame(const struct message_body *messages, int first, int second)
{
    int opcode = first & WS_OPCODE;
    if ((first & WS_RESERVED) || (second & WS_MASKED))
        return false;
    if (opcode >= WS_CLOSE)
        return opcode <= WS_PONG && (first & WS_FINAL) && second < WS_LENGTH_16;
    return opcode <= WS_BINARY && messages->is_in_message == (opcode == WS_CONTINUATION);
}

/*
 * A fragment's last bytes could begin a secret. They move to the next fragment, so that each frame
 * can be finished, and a ping that follows it is not stuck behind them.
 */
static int read_websocket(struct message_body *messages, struct reply_body *body,
                          struct slice *rest, struct problem *problem)
{
    if (messages->is_in_payload)
        return read_payload(messages, body, rest);
    if (rest->length < 2)
        return 0;
    int first = (unsigned char)rest->at[0], second = (unsigned char)rest->at[1];
    if (!is_valid_frame(messages, first, second))
        return problem_set(problem, PROBLEM_BAD_REPLY, "a malformed or compressed WebSocket frame");
    if ((first & WS_OPCODE) >= WS_CLOSE)
        return read_control_frame(messages, body, rest, (size_t)second);
    size_t extra = second == WS_LENGTH_64 ? 8 : second == WS_LENGTH_16 ? 2 : 0;
    if (rest->length < 2 + extra)
        return 0;
    messages->remaining = extra ? read_big_endian(rest->at + 2, extra) : (uint64_t)second;
    if (messages->remaining > INT64_MAX / 2)
        return problem_set(problem, PROBLEM_BAD_REPLY, "a WebSocket frame's length is too large");
    *rest = slice_from(*rest, 2 + extra);
    messages->is_in_payload = true;
    messages->ends_message = first & WS_FINAL;
    messages->is_in_message = !messages->ends_message;
    uint64_t length = messages->carried + messages->remaining;
    messages->carried =
        messages->ends_message ? 0 : MIN(length, scrub_set_reach(body->scrubber.set));
    add_websocket_frame(messages, (char)first, length - messages->carried);
    return 1;
}

static void add_grpc_frame(struct message_body *messages, uint64_t length)
{
    char header[GRPC_HEADER] = {(char)(messages->flags & ~GRPC_COMPRESSED)};
    write_big_endian(header + 1, GRPC_HEADER - 1, length);
    add_frame(messages, (struct slice){header, sizeof header}, length);
}

/* The client gets it uncompressed. Its length comes first, so all of it waits in the scrubber. */
static int read_compressed_message(struct message_body *messages, struct reply_body *body,
                                   struct slice *rest, struct problem *problem)
{
    struct decoder *decoder = &messages->decoder;
    size_t offered = MIN(rest->length, messages->remaining);
    struct slice piece = {rest->at, offered};
    if (decoder_run(decoder, body, &piece, offered < messages->remaining, &messages->decoded,
                    problem) < 0)
        return -1;
    *rest = slice_from(*rest, offered - piece.length);
    messages->remaining -= offered - piece.length;
    if (decoder->given > MAX_MESSAGE)
        return problem_set(problem, PROBLEM_ENCODED_REPLY, "a message expands to over 16 MiB");
    scrubber_feed(&body->scrubber, queue_view(&messages->decoded));
    queue_drop(&messages->decoded, messages->decoded.length);
    if (!reply_memory_claim(&messages->memory, body->scrubber.scrubbed.capacity))
        return reply_memory_problem(problem);
    if (messages->remaining || decoder->has_more)
        return 0;
    if (!decoder->is_whole && decoder->taken)
        return problem_set(problem, PROBLEM_ENCODED_REPLY, "a message ends early");
    add_grpc_frame(messages, decoder->given);
    decoder_free(decoder);
    scrubber_flush(&body->scrubber);
    messages->is_in_payload = false;
    return body->scrubber.scrubbed.length < MAX_READ_SIZE;
}

/*
 * A reply can be labelled as gRPC and be other text. A secret's first bytes could then pass as a
 * message's length, and the rest as a payload that holds no whole secret.
 */
static bool secret_begins_in_header(struct message_body *messages, struct slice taken)
{
    struct queue *masked = &messages->opening.scrubbed;
    size_t wanted = GRPC_HEADER + scrub_set_reach(messages->opening.set) - masked->length;
    scrubber_feed(&messages->opening, (struct slice){taken.at, MIN(taken.length, wanted)});
    return memcmp(queue_view(masked).at, messages->header, GRPC_HEADER) != 0;
}

static int read_grpc_payload(struct message_body *messages, struct reply_body *body,
                             struct slice *rest, struct problem *problem)
{
    const char *start = rest->at;
    int result = messages->flags & GRPC_COMPRESSED
                     ? read_compressed_message(messages, body, rest, problem)
                     : read_payload(messages, body, rest);
    if (!secret_begins_in_header(messages, (struct slice){start, (size_t)(rest->at - start)}))
        return result;
    body->is_altered = true;
    return problem_set(problem, PROBLEM_BAD_REPLY, "a secret stands where a gRPC header should");
}

static void begin_opening(struct message_body *messages, const struct reply_body *body,
                          const char *header)
{
    struct scrubber *opening = &messages->opening;
    memcpy(messages->header, header, GRPC_HEADER);
    opening->set = body->scrubber.set;
    scrubber_end(opening);
    queue_drop(&opening->scrubbed, opening->scrubbed.length);
    scrubber_feed(opening, (struct slice){header, GRPC_HEADER});
}

static int read_grpc(struct message_body *messages, struct reply_body *body, struct slice *rest,
                     struct problem *problem)
{
    if (messages->is_in_payload)
        return read_grpc_payload(messages, body, rest, problem);
    if (rest->length < GRPC_HEADER)
        return 0;
    begin_opening(messages, body, rest->at);
    messages->flags = (unsigned char)rest->at[0];
    messages->remaining = read_big_endian(rest->at + 1, GRPC_HEADER - 1);
    messages->is_in_payload = messages->ends_message = messages->decoded.is_sensitive = true;
    *rest = slice_from(*rest, GRPC_HEADER);
    enum coding coding = messages->decoder.coding;
    if (messages->flags & ~GRPC_KNOWN_FLAGS)
        return problem_set(problem, PROBLEM_BAD_REPLY, "a malformed gRPC message");
    if (!(messages->flags & GRPC_COMPRESSED))
        add_grpc_frame(messages, messages->remaining);
    else if (coding == CODING_IDENTITY || coding == CODING_UNKNOWN)
        return problem_set(problem, PROBLEM_ENCODED_REPLY, "a message's coding is unknown");
    return 1;
}

/* It reads all that it can before it passes any on, to mask a secret across those messages. */
static int step(struct message_body *messages, struct reply_body *body, frame_reader *read,
                struct problem *problem)
{
    size_t before = body->out.length;
    if (pass_frames(messages, body) || body->out.length > before)
        return 1;
    struct slice next = reply_body_next(body), rest = next;
    bool was_decoding = messages->decoder.has_more;
    int result;
    while ((result = read(messages, body, &rest, problem)) > 0)
        continue;
    if (result < 0)
        return -1;
    queue_drop(&body->in, next.length - rest.length);
    pass_frames(messages, body);
    if (was_decoding || rest.length < next.length || body->out.length > before)
        return 1;
    if (!body->has_ended)
        return 0;
    if (body->in.length || messages->is_in_payload)
        return problem_set(problem, PROBLEM_BAD_REPLY, "it ended inside a message");
    body->is_done = true;
    return 1;
}

int websocket_step(struct message_body *messages, struct reply_body *body, struct problem *problem)
{
    return step(messages, body, read_websocket, problem);
}

int grpc_step(struct message_body *messages, struct reply_body *body, struct problem *problem)
{
    return step(messages, body, read_grpc, problem);
}

void messages_free(struct message_body *messages)
{
    decoder_free(&messages->decoder);
    queue_free(&messages->frames);
    queue_free(&messages->headers);
    queue_free(&messages->decoded);
    scrubber_free(&messages->opening);
    reply_memory_claim(&messages->memory, 0);
}
