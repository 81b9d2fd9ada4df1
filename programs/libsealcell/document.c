#include "programs/libsealcell/document.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_DOCUMENT_DEPTH = 64,
    FIRST_NODES = 128
};

struct document_reader {
    struct document *document;
    size_t count, capacity;
    const char *at;
    char *out; /* no text outgrows its source with the quote or delimiter that ends it */
    bool lacks_memory;
};

static bool take(struct document_reader *reader, char mark)
{
    reader->at += strspn(reader->at, " \t\r\n");
    if (*reader->at != mark)
        return false;
    reader->at++;
    return true;
}

/* The program writes canonical JSON, which has \u only for control characters. */
static bool read_escape(struct document_reader *reader)
{
    static const char names[] = "\"\\/bfnrt";
    static const char meanings[] = "\"\\/\b\f\n\r\t";
    const char *at = reader->at;
    const char *name = at[1] ? strchr(names, at[1]) : NULL;
    if (name) {
        *reader->out++ = meanings[name - names];
        reader->at += 2;
        return true;
    }
    if (strncmp(at, "\\u00", 4) != 0 || at[4] < '0' || at[4] > '7' || !at[5] ||
        !strchr("0123456789abcdef", at[5]))
        return false;
    *reader->out++ = (char)strtol((const char[]){at[4], at[5], '\0'}, NULL, 16);
    reader->at += 6;
    return true;
}

static void copy_run(struct document_reader *reader, size_t length)
{
    reader->out = mempcpy(reader->out, reader->at, length);
    reader->at += length;
}

static void end_text(struct document_reader *reader, struct document_node *node)
{
    node->length = (size_t)(reader->out - node->text);
    *reader->out++ = '\0';
}

/* The opening quote has been taken. */
static bool read_string(struct document_reader *reader, struct document_node *node)
{
    node->kind = NODE_STRING;
    node->text = reader->out;
    for (;;) {
        copy_run(reader, strcspn(reader->at, "\"\\"));
        if (*reader->at != '\\')
            break;
        if (!read_escape(reader))
            return false;
    }
    if (!take(reader, '"'))
        return false;
    end_text(reader, node);
    return true;
}

static bool read_word(struct document_reader *reader, struct document_node *node)
{
    node->kind = NODE_WORD;
    node->text = reader->out;
    copy_run(reader, strspn(reader->at, "0123456789+-.Eaeflnrstu"));
    end_text(reader, node);
    return node->length > 0;
}

static bool read_value(struct document_reader *reader, const char *key, int depth);

static bool read_members(struct document_reader *reader, struct document_node *node,
                         enum node_kind kind, int depth)
{
    char closer = kind == NODE_OBJECT ? '}' : ']';
    node->kind = kind;
    if (take(reader, closer))
        return true;
    do {
        struct document_node key = {0};
        if (kind == NODE_OBJECT &&
            !(take(reader, '"') && read_string(reader, &key) && take(reader, ':')))
            return false;
        if (!read_value(reader, key.text, depth + 1))
            return false;
        node->length++;
    } while (take(reader, ','));
    return take(reader, closer);
}

static bool make_room(struct document_reader *reader)
{
    if (reader->count < reader->capacity)
        return true;
    reader->capacity = reader->capacity ? reader->capacity * 2 : FIRST_NODES;
    struct document_node *nodes =
        reallocarray(reader->document->nodes, reader->capacity, sizeof *nodes);
    if (nodes)
        reader->document->nodes = nodes;
    reader->lacks_memory = !nodes;
    return nodes;
}

static bool read_value(struct document_reader *reader, const char *key, int depth)
{
    if (depth > MAX_DOCUMENT_DEPTH || !make_room(reader))
        return false;
    size_t index = reader->count++;
    struct document_node node = {.key = key};
    bool is_whole = take(reader, '{')   ? read_members(reader, &node, NODE_OBJECT, depth)
                    : take(reader, '[') ? read_members(reader, &node, NODE_ARRAY, depth)
                    : take(reader, '"') ? read_string(reader, &node)
                                        : read_word(reader, &node);
    node.span = reader->count - index;
    reader->document->nodes[index] = node;
    return is_whole;
}

int document_parse(struct document *document, const char *json, size_t length)
{
    *document = (struct document){.texts = malloc(length + 1)};
    if (!document->texts)
        return -1;
    struct document_reader reader = {document, .at = json, .out = document->texts};
    if (read_value(&reader, NULL, 0) && document->nodes->kind == NODE_OBJECT &&
        take(&reader, '\0') && reader.at == json + length + 1)
        return 0;
    errno = reader.lacks_memory ? ENOMEM : EBADMSG;
    return -1;
}

void document_free(struct document *document)
{
    free(document->nodes);
    free(document->texts);
}

static const struct document_node *find_member(const struct document_node *parent, const char *step,
                                               size_t length)
{
    bool is_index = length > 0 && strspn(step, "0123456789") == length;
    if (parent->kind != NODE_OBJECT && !(parent->kind == NODE_ARRAY && is_index))
        return NULL;
    unsigned long long wanted = is_index ? strtoull(step, NULL, 10) : 0;
    const struct document_node *member = parent + 1;
    for (size_t i = 0; i < parent->length; i++, member += member->span)
        if (member->key ? strncmp(member->key, step, length) == 0 && !member->key[length]
                        : i == wanted)
            return member;
    return NULL;
}

const struct document_node *document_find(const struct document *document, const char *path,
                                          enum node_kind kind)
{
    const struct document_node *node = document->nodes;
    while (node && path) {
        size_t length = strcspn(path, ".");
        node = find_member(node, path, length);
        path = path[length] ? path + length + 1 : NULL;
    }
    return node && node->kind == kind ? node : NULL;
}
