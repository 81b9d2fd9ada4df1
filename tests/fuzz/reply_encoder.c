#include "tests/fuzz/reply_encoder.h"

#define ZLIB_CONST
#include <assert.h>
#include <brotli/encode.h>
#include <stdlib.h>
#include <zlib.h>
#include <zstd.h>

#include "base/memory.h"
#include "base/text.h"

const char *const encoder_codings[ENCODER_CODINGS] = {"gzip", "deflate", "br", "zstd"};

static size_t add_zlib(struct encoder *encoder, struct slice piece, bool is_last, char *out,
                       size_t room)
{
    if (!encoder->state) {
        int bits = text_equal(encoder->coding, "gzip")      ? 16 + MAX_WBITS
                   : text_equal(encoder->coding, "deflate") ? MAX_WBITS
                                                            : -MAX_WBITS;
        encoder->state = must_alloc(sizeof(z_stream));
        /* The least memory makes many blocks, which end anywhere in a byte. */
        deflateInit2(encoder->state, encoder->level, Z_DEFLATED, bits, 1, Z_DEFAULT_STRATEGY);
    }
    z_stream *stream = encoder->state;
    stream->next_in = (const Bytef *)piece.at;
    stream->avail_in = (uInt)piece.length;
    stream->next_out = (Bytef *)out;
    stream->avail_out = (uInt)room;
    deflate(stream, is_last ? Z_FINISH : Z_SYNC_FLUSH);
    size_t length = room - stream->avail_out;
    if (is_last) {
        deflateEnd(stream);
        free(stream);
    }
    return length;
}

static size_t add_brotli(struct encoder *encoder, struct slice piece, bool is_last, char *out,
                         size_t room)
{
    if (!encoder->state) {
        encoder->state = BrotliEncoderCreateInstance(NULL, NULL, NULL);
        BrotliEncoderSetParameter(encoder->state, BROTLI_PARAM_QUALITY,
                                  (uint32_t)encoder->level / 2);
        BrotliEncoderSetParameter(encoder->state, BROTLI_PARAM_LGWIN, 18);
    }
    const uint8_t *input = (const uint8_t *)piece.at;
    uint8_t *output = (uint8_t *)out;
    BrotliEncoderCompressStream(encoder->state,
                                is_last ? BROTLI_OPERATION_FINISH : BROTLI_OPERATION_FLUSH,
                                &piece.length, &input, &room, &output, NULL);
    if (is_last)
        BrotliEncoderDestroyInstance(encoder->state);
    return (size_t)((char *)output - out);
}

static size_t add_zstd(struct encoder *encoder, struct slice piece, bool is_last, char *out,
                       size_t room)
{
    if (!encoder->state) {
        encoder->state = ZSTD_createCCtx();
        ZSTD_CCtx_setParameter(encoder->state, ZSTD_c_compressionLevel, 1);
        ZSTD_CCtx_setParameter(encoder->state, ZSTD_c_checksumFlag, encoder->level % 2);
        ZSTD_CCtx_setParameter(encoder->state, ZSTD_c_windowLog, 10 + encoder->level);
    }
    ZSTD_inBuffer input = {piece.at, piece.length};
    ZSTD_outBuffer output = {out, room};
    ZSTD_compressStream2(encoder->state, &output, &input, is_last ? ZSTD_e_end : ZSTD_e_flush);
    if (is_last)
        ZSTD_freeCCtx(encoder->state);
    return output.pos;
}

void encoder_add(struct encoder *encoder, struct slice piece, bool is_last, struct buffer *out)
{
    size_t room = 2 * piece.length + 1024;
    AUTO_FREE char *bytes = must_alloc(room);
    size_t length =
        (text_equal(encoder->coding, "br")     ? add_brotli
         : text_equal(encoder->coding, "zstd") ? add_zstd
                                               : add_zlib)(encoder, piece, is_last, bytes, room);
    assert(length < room);
    buffer_append(out, bytes, length);
    if (is_last)
        encoder->state = NULL;
}
