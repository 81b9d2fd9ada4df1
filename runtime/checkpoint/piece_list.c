#include "runtime/checkpoint/piece_list.h"

#include <string.h>

enum {
    USUAL_PIECE_LINES = 32,
    MAX_PIECE_LINES = 256
};

static bool ends_a_piece(const char *line)
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (; *line; line++)
        hash = (hash ^ (unsigned char)*line) * 16777619U;
    return (hash >> 16) % USUAL_PIECE_LINES == 0;
}

int piece_list_store(struct objects *objects, enum piece_kind kind, const struct buffer *lines,
                     const struct piece_visitor *visitor, struct object *top)
{
    AUTO_BUFFER struct buffer pieces = {0};
    size_t at = 0;
    size_t piece_count = 0;
    do {
        AUTO_BUFFER struct buffer piece = {0};
        buffer_putc(&piece, (char)kind);
        for (unsigned count = 1; at < lines->length && count <= MAX_PIECE_LINES; count++) {
            const char *line = lines->data + at;
            buffer_append(&piece, line, strlen(line) + 1);
            at += strlen(line) + 1;
            if (count > 1 && ends_a_piece(line))
                break;
        }
        if (objects_add(objects, piece.data, piece.length, top) < 0 ||
            (visitor->piece && visitor->piece(visitor->context, top) < 0))
            return -1;
        object_format(top, &pieces);
        buffer_putc(&pieces, '\0');
        piece_count++;
    } while (at < lines->length);
    return piece_count == 1 ? 0 : piece_list_store(objects, PIECE_OF_PIECES, &pieces, visitor, top);
}

static int read_line(struct objects *objects, enum piece_kind kind, const char *line,
                     const struct piece_visitor *visitor)
{
    struct object below;
    if (kind == PIECE_OF_V1_HASHES)
        return piece_list_read(objects, objects_find(objects, line), visitor);
    if (kind == PIECE_OF_PIECES)
        return object_parse(line, &below) ? piece_list_read(objects, &below, visitor) : -1;
    return visitor->line ? visitor->line(visitor->context, kind, line) : 0;
}

/* A piece holds the hashes of those beneath it, so they cannot form a cycle. */
int piece_list_read(struct objects *objects, const struct object *top,
                    const struct piece_visitor *visitor)
{
    AUTO_BUFFER struct buffer piece = {0};
    if (!top)
        return -1;
    const struct object object = *top; /* a visitor may move the known objects */
    int is_wanted = visitor->piece ? visitor->piece(visitor->context, &object) : 1;
    if (is_wanted <= 0)
        return is_wanted;
    if (objects_read(objects, &object, &piece) < 0)
        return -1;
    for (size_t at = 1; at < piece.length; at += strlen(piece.data + at) + 1)
        if (read_line(objects, (enum piece_kind)piece.data[0], piece.data + at, visitor) < 0)
            return -1;
    return 0;
}
