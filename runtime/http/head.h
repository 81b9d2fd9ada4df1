/* Parsing the head of an HTTP/1.x message. Whatever two servers could read differently fails. */
#pragma once

#include "base/slice.h"
#include "runtime/http/problem.h"

enum {
    MAX_FIELDS = 200,          /* in a head, or in trailers */
    MAX_HEAD_SIZE = 32 * 1024, /* also of trailers, and of a TLS hello */
    MAX_METHOD_LENGTH = 32,
    MAX_CHUNK_LINE_LENGTH = 1024,
};

struct http_field {
    struct slice name, value;
};

/* Its slices point into the parsed bytes. */
struct http_head {
    size_t length;           /* of all of it, with the empty line */
    struct slice first_line; /* without its CRLF */
    struct slice method, target;
    int status;
    bool is_old; /* HTTP/1.0 */
    bool is_chunked, has_length;
    uint64_t content_length;
    size_t field_count;
    struct http_field fields[MAX_FIELDS];
};

/* Each returns 1 for a whole head, 0 while it needs more bytes, or -1. */
int http_parse_request(struct slice bytes, struct http_head *head, struct problem *problem);
int http_parse_response(struct slice bytes, struct http_head *head, struct problem *problem);
int http_parse_trailers(struct slice bytes, struct http_head *head, struct problem *problem);
/* Takes one line that ends in CRLF and has no other control character than a tab. */
int http_take_line(struct slice *rest, struct slice *line, struct problem *problem);

bool http_is_token_character(char character);
/* The first such field's value, or NULL. */
const struct slice *http_field(const struct http_head *head, const char *name);
/* Whether any such field has `item` in its comma-separated list. */
bool http_lists(const struct http_head *head, const char *name, struct slice item);
/*
 * Servers that pass fields on as variables read any punctuation in a name as a hyphen. `wanted` is
 * in lower case.
 */
bool http_name_reads_as(struct slice name, const char *wanted);
bool http_keeps_alive(const struct http_head *head);
/* Whether a proxy drops the field of this name. Upgrade stays if `is_upgrade`. */
bool http_is_for_one_hop(const struct http_head *head, struct slice name, bool is_upgrade);
