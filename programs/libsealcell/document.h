/*
 * Reads the JSON that the program prints. Jansson's allocator is a global that the host may have
 * set, so the library has this reader instead, and needs only libc.
 */
#pragma once

#include <stddef.h>

enum node_kind {
    NODE_OBJECT,
    NODE_ARRAY,
    NODE_STRING,
    NODE_WORD /* a number, true, false or null */
};

/* A container's members follow it, so its next sibling is at `node + node->span`. */
struct document_node {
    enum node_kind kind;
    const char *key;  /* NULL outside an object */
    const char *text; /* of a string or a word; ends in NUL */
    size_t length;    /* of the text, or the number of members */
    size_t span;
};

struct document {
    struct document_node *nodes;
    char *texts;
};

/* `json` ends in a NUL and holds one object. Fails with ENOMEM or EBADMSG. Free it either way. */
int document_parse(struct document *document, const char *json, size_t length);
void document_free(struct document *document);
/* Follows keys and indexes joined by dots. NULL unless it leads to a node of that kind. */
const struct document_node *document_find(const struct document *document, const char *path,
                                          enum node_kind kind);
