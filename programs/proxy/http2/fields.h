/*
 * HTTP/2's field blocks. One that arrives is spelled out as an HTTP/1.1 head and read by that
 * parser, so both versions have the same checks and caps, and cost a budget the same.
 */
#pragma once

#include <nghttp2/nghttp2.h>

#include "base/memory.h"
#include "programs/proxy/net/queue.h"
#include "runtime/http/head.h"

enum pseudo_field {
    PSEUDO_METHOD,
    PSEUDO_SCHEME,
    PSEUDO_AUTHORITY,
    PSEUDO_PATH,
    PSEUDO_STATUS,
    PSEUDO_COUNT,
};

/* A zeroed block is empty. */
struct field_block {
    struct queue pseudo[PSEUDO_COUNT];
    struct queue lines; /* the other fields */
    struct queue text;  /* what was parsed: the head's slices point here */
    size_t size;
    bool is_grpc;
    struct problem problem; /* the first that was found */
};

/* Empties it for the next block, and wipes what it held. */
void field_block_clear(struct field_block *block);
void field_block_free(struct field_block *block);
void field_block_add(struct field_block *block, struct slice name, struct slice value);

/* Each returns 0 or -1. A request gets :authority as its Host, and must have that scheme. */
int field_block_read_request(struct field_block *block, const char *scheme, bool has_body,
                             struct http_head *head, struct problem *problem);
int field_block_read_reply(struct field_block *block, struct http_head *head,
                           struct problem *problem);
int field_block_read_trailers(struct field_block *block, struct http_head *head,
                              struct problem *problem);

/*
 * Fields to send. None is ever put in HPACK's table, so the size of one says nothing about another.
 * It points to the names and values. A zeroed list is empty.
 */
struct field_list {
    nghttp2_nv *items;
    size_t count;
    struct arena arena;
};

#define AUTO_FIELD_LIST __attribute__((cleanup(field_list_free)))
void field_list_free(struct field_list *list);
void field_list_add(struct field_list *list, struct slice name, struct slice value);
void field_list_add_text(struct field_list *list, const char *name, const char *value);
/* For a field of a reply, which the filter may have masked. Skips one that HTTP/2 forbids. */
void field_list_add_masked(struct field_list *list, struct slice name, struct slice value);
