#include "programs/proxy/reply/decoder.h"

#define ZLIB_CONST
#include <brotli/decode.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#include "programs/proxy/net/caps.h"

enum {
    ZLIB_MEMORY = 48 * 1024,
    /* Compressed bytes end in so many printable ones about once in ten million times. */
    SHORTEST_TEXT = 16,
    /* In a z_stream's `data_type`. */
    ZLIB_UNUSED_BITS = 63,
    ZLIB_BETWEEN_BLOCKS = 128,
};

/* One call into a library. */
struct call {
    struct slice input;
    char *output;
    size_t room;
    size_t taken, given;
    bool ends_block;
    bool shares_last_byte; /* with the next block */
};

enum coding coding_named(struct slice name)
{
    static const struct {
        const char *name;
        enum coding coding;
    } codings[] = {{"identity", CODING_IDENTITY}, {"gzip", CODING_GZIP}, {"x-gzip", CODING_GZIP},
                   {"deflate", CODING_DEFLATE},   {"br", CODING_BROTLI}, {"zstd", CODING_ZSTD}};
    for (size_t i = 0; i < COUNT_OF(codings); i++)
        if (slice_is(name, codings[i].name))
            return codings[i].coding;
    return CODING_UNKNOWN;
}

enum coding coding_in(const struct http_head *head, const char *name)
{
    enum coding found = CODING_IDENTITY;
    for (size_t i = 0; i < head->field_count; i++) {
        if (!slice_is(head->fields[i].name, name))
            continue;
        for (struct slice rest = head->fields[i].value; rest.length;) {
            struct slice item = slice_trim(slice_split(&rest, ','));
            if (item.length && coding_named(item) != CODING_IDENTITY)
                found = found == CODING_IDENTITY ? coding_named(item) : CODING_UNKNOWN;
        }
    }
    return found;
}

static int corrupt(struct problem *problem)
{
    return problem_set(problem, PROBLEM_ENCODED_REPLY, "it is corrupt, or not in the named coding");
}

static int start_zlib(struct decoder *decoder, char first, struct problem *problem)
{
    if (!reply_memory_claim(&decoder->memory, ZLIB_MEMORY))
        return reply_memory_problem(problem);
    /* Some servers leave zlib's wrapper off `deflate`, and clients accept that. */
    int bits = (first & 0x0f) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS;
    decoder->state = must_alloc(sizeof(z_stream));
    if (inflateInit2(decoder->state, decoder->coding == CODING_GZIP ? 16 + MAX_WBITS : bits) !=
        Z_OK)
        return reply_memory_problem(problem);
    return 0;
}

static int call_zlib(struct decoder *decoder, struct call *call, struct problem *problem)
{
    if (!decoder->state && start_zlib(decoder, call->input.at[0], problem) < 0)
        return -1;
    z_stream *stream = decoder->state;
    /* Only gzip may have several members. */
    if (decoder->is_whole && (decoder->coding != CODING_GZIP || inflateReset(stream) != Z_OK))
        return corrupt(problem);
    stream->next_in = (const Bytef *)call->input.at;
    stream->avail_in = (uInt)call->input.length;
    stream->next_out = (Bytef *)call->output;
    stream->avail_out = (uInt)call->room;
    int result = inflate(stream, Z_BLOCK);
    call->taken = call->input.length - stream->avail_in;
    call->given = call->room - stream->avail_out;
    if (result != Z_OK && result != Z_STREAM_END && result != Z_BUF_ERROR)
        return corrupt(problem);
    decoder->is_whole = result == Z_STREAM_END;
    call->ends_block = result == Z_OK && (stream->data_type & ZLIB_BETWEEN_BLOCKS);
    call->shares_last_byte = stream->data_type & ZLIB_UNUSED_BITS;
    /* The bits that it has already taken can hold another block, or the stream's end. */
    decoder->has_more = !decoder->is_whole && (!stream->avail_out || call->ends_block);
    return 0;
}

static void *brotli_allocate(void *context, size_t size)
{
    struct decoder *decoder = context;
    void *memory = malloc(size);
    if (reply_memory_claim(&decoder->memory, decoder->memory + malloc_usable_size(memory)))
        return memory;
    free(memory);
    return NULL;
}

static void brotli_release(void *context, void *memory)
{
    struct decoder *decoder = context;
    reply_memory_claim(&decoder->memory, decoder->memory - malloc_usable_size(memory));
    free(memory);
}

static int call_brotli(struct decoder *decoder, struct call *call, struct problem *problem)
{
    if (!decoder->state)
        decoder->state = BrotliDecoderCreateInstance(brotli_allocate, brotli_release, decoder);
    if (!decoder->state)
        return reply_memory_problem(problem);
    if (decoder->is_whole)
        return corrupt(problem);
    const uint8_t *input = (const uint8_t *)call->input.at;
    uint8_t *output = (uint8_t *)call->output;
    size_t left = call->input.length, room = call->room;
    BrotliDecoderResult result =
        BrotliDecoderDecompressStream(decoder->state, &left, &input, &room, &output, NULL);
    call->taken = call->input.length - left;
    call->given = call->room - room;
    if (result == BROTLI_DECODER_RESULT_ERROR) {
        BrotliDecoderErrorCode code = BrotliDecoderGetErrorCode(decoder->state);
        bool lacks_memory = code <= BROTLI_DECODER_ERROR_ALLOC_CONTEXT_MODES &&
                            code >= BROTLI_DECODER_ERROR_ALLOC_BLOCK_TYPE_TREES;
        return lacks_memory ? reply_memory_problem(problem) : corrupt(problem);
    }
    decoder->is_whole = result == BROTLI_DECODER_RESULT_SUCCESS;
    decoder->has_more = result == BROTLI_DECODER_RESULT_NEEDS_MORE_OUTPUT ||
                        BrotliDecoderHasMoreOutput(decoder->state);
    /* The library does not show where blocks end, but gives all that its input so far spells. */
    call->ends_block = !decoder->has_more && decoder->given + call->given > decoder->through;
    return 0;
}

/* The library also reads formats from before 1.0, to which its cap on the window does not apply. */
static bool begins_zstd_frame(char first)
{
    return first == (ZSTD_MAGICNUMBER & 0xff) ||
           (first & 0xf0) == (ZSTD_MAGIC_SKIPPABLE_START & 0xff);
}

/* It gets a block at a time, as it would otherwise take part of the next one and give nothing. */
static int call_zstd(struct decoder *decoder, struct call *call, struct problem *problem)
{
    if (!decoder->state) {
        decoder->state = ZSTD_createDCtx();
        if (!decoder->state || ZSTD_isError(ZSTD_DCtx_setParameter(
                                   decoder->state, ZSTD_d_windowLogMax, MAX_ZSTD_WINDOW_LOG)))
            return reply_memory_problem(problem);
    }
    if (!decoder->wanted && !begins_zstd_frame(call->input.at[0]))
        return corrupt(problem);
    size_t offered = decoder->has_more ? 0 : MIN(MAX(decoder->wanted, 1), call->input.length);
    ZSTD_inBuffer input = {call->input.at, offered};
    ZSTD_outBuffer output = {call->output, call->room};
    decoder->wanted = ZSTD_decompressStream(decoder->state, &output, &input);
    call->taken = input.pos;
    call->given = output.pos;
    if (ZSTD_getErrorCode(decoder->wanted) == ZSTD_error_frameParameter_windowTooLarge)
        return problem_set(problem, PROBLEM_ENCODED_REPLY, "its zstd window is over 8 MiB");
    if (ZSTD_isError(decoder->wanted))
        return corrupt(problem);
    if (!reply_memory_claim(&decoder->memory, ZSTD_sizeof_DCtx(decoder->state)))
        return reply_memory_problem(problem);
    decoder->is_whole = decoder->wanted == 0;
    decoder->has_more = !decoder->is_whole && output.pos == output.size;
    call->ends_block = !decoder->has_more && decoder->given + call->given > decoder->through;
    return 0;
}

static int call_library(struct decoder *decoder, struct call *call, struct problem *problem)
{
    if (decoder->coding == CODING_BROTLI)
        return call_brotli(decoder, call, problem);
    if (decoder->coding == CODING_ZSTD)
        return call_zstd(decoder, call, problem);
    return call_zlib(decoder, call, problem);
}

static int decode(struct decoder *decoder, struct slice *input, struct queue *out,
                  struct problem *problem)
{
    size_t room = MAX_READ_SIZE;
    while (room && (input->length || decoder->has_more)) {
        struct call call = {*input, queue_reserve(out, room), room};
        int result = call_library(decoder, &call, problem);
        out->length += call.given;
        if (result < 0)
            return -1;
        room -= call.given;
        *input = slice_from(*input, call.taken);
        decoder->taken += call.taken;
        decoder->given += call.given;
        if (call.ends_block && decoder->given) {
            decoder->explained = decoder->taken - call.shares_last_byte;
            decoder->through = decoder->given;
        }
    }
    if (decoder->given > FREE_EXPANSION + MAX_EXPANSION * decoder->taken)
        return problem_set(problem, PROBLEM_ENCODED_REPLY,
                           "it expands to over 1 GiB and 1,100 times its size");
    return 0;
}

/* It does not depend on what the secrets are, or a task could test guesses. */
static size_t length_of_last_text(struct slice input, size_t most)
{
    size_t length = 0, limit = MIN(input.length, MAX(most, SHORTEST_TEXT));
    while (length < limit && input.at[input.length - 1 - length] >= ' ' &&
           input.at[input.length - 1 - length] <= '~')
        length++;
    return length < SHORTEST_TEXT ? 0 : MIN(length, most);
}

static size_t length_before_secret(const struct decoder *decoder, struct slice input)
{
    const char *masked = queue_view(&decoder->input.scrubbed).at;
    size_t length = decoder->input.has_masked ? 0 : input.length;
    while (length < input.length && masked[length] == input.at[length])
        length++;
    return length;
}

static size_t length_of_secret(const struct decoder *decoder, struct slice input)
{
    const char *masked = queue_view(&decoder->input.scrubbed).at;
    size_t length = 0;
    for (size_t i = 0; i < input.length && masked[i] == '*'; i++)
        length = input.at[i] == '*' ? length : i + 1;
    return length;
}

static bool is_same_or_empty(struct slice output, struct slice input)
{
    return !output.length ||
           (output.length == input.length && memcmp(output.at, input.at, input.length) == 0);
}

/*
 * A reply can be labelled with a coding and be other text. If a task chose its first bytes, they
 * can be a Huffman table under which a secret that follows decodes to other bytes, one for one. So
 * a secret in the input is decoded apart, and must give itself, as in a stored block, or nothing.
 */
int decoder_run(struct decoder *decoder, struct reply_body *body, struct slice *input,
                bool may_hold, struct queue *out, struct problem *problem)
{
    struct scrubber *search = &decoder->input;
    search->set = body->scrubber.set;
    if (input->length > search->scrubbed.length)
        scrubber_feed(search, slice_from(*input, search->scrubbed.length));
    struct slice piece = {input->at, length_before_secret(decoder, *input)};
    bool is_secret = input->length && !piece.length && !decoder->has_more;
    if (is_secret) {
        piece.length = length_of_secret(decoder, *input);
    } else if (may_hold) {
        size_t held = length_of_last_text(*input, scrub_set_reach(search->set));
        piece.length = MIN(piece.length, input->length - held);
    }
    struct slice rest = piece;
    size_t before = out->length;
    int result = decode(decoder, &rest, out, problem);
    *input = slice_from(*input, piece.length - rest.length);
    queue_drop(&search->scrubbed, piece.length - rest.length);
    if (!is_secret || (result == 0 && is_same_or_empty(slice_from(queue_view(out), before), piece)))
        return result;
    body->is_altered = true;
    return problem_set(problem, PROBLEM_ENCODED_REPLY, "a secret stands among its coded bytes");
}

void decoder_free(struct decoder *decoder)
{
    if (decoder->coding == CODING_BROTLI) {
        BrotliDecoderDestroyInstance(decoder->state);
    } else if (decoder->coding == CODING_ZSTD) {
        ZSTD_freeDCtx(decoder->state);
    } else if (decoder->state) {
        inflateEnd(decoder->state);
        free(decoder->state);
    }
    scrubber_free(&decoder->input);
    reply_memory_claim(&decoder->memory, 0);
    *decoder = (struct decoder){decoder->coding};
}
