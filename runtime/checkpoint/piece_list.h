/*
 * A long list of NUL-terminated lines, stored as a tree of small objects. The lines are cut into
 * pieces at places that their own text decides, the list of those pieces is cut in the same way,
 * and so on until one piece is left. So changing one line stores only a few new pieces.
 *
 * A piece's first byte says what its lines are.
 */
#pragma once

#include "runtime/checkpoint/objects.h"

enum piece_kind {
    PIECE_OF_ENTRIES = 'e',
    PIECE_OF_CHUNKS = 'c',
    PIECE_OF_PIECES = 'p',
    /* In format 1, where an object is named only by its hash. */
    PIECE_OF_V1_ENTRIES = 'E',
    PIECE_OF_V1_HASHES = 'H'
};

/* Both return -1 with errno. Either callback may be NULL. */
struct piece_visitor {
    /* Returns 1 to read the piece, and 0 to pass over it and all beneath it. */
    int (*piece)(void *context, const struct object *piece);
    int (*line)(void *context, enum piece_kind kind, const char *line);
    void *context;
};

/* The visitor hears of each piece. */
int piece_list_store(struct objects *objects, enum piece_kind kind, const struct buffer *lines,
                     const struct piece_visitor *visitor, struct object *top);
int piece_list_read(struct objects *objects, const struct object *top,
                    const struct piece_visitor *visitor);
