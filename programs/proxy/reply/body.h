/* What the filters of each kind of body share. */
#pragma once

#include "programs/proxy/credentials/scrub.h"
#include "runtime/http/head.h"

enum {
    MAX_HELD_WHOLE = 1024 * 1024,     /* of a compressed body that is checked before any is sent */
    MAX_HELD_BLOCK = 4 * 1024 * 1024, /* compressed bytes that cannot be checked yet */
    MAX_ZSTD_WINDOW_LOG = 23,         /* RFC 9659's 8 MiB; Brotli's format ends at 16 MiB */
    MAX_MESSAGE = 16 * 1024 * 1024,   /* a compressed gRPC message, once decoded */
    MAX_REPLY_MEMORY = 256 * 1024 * 1024, /* for all replies' decoders and held bytes together */
    FREE_EXPANSION = 1024 * 1024 * 1024,  /* what any body may decode to */
    MAX_EXPANSION = 1100,                 /* and more for each byte; deflate's best is 1,032 */
    MAX_RANGES = 64,
};

struct reply_body {
    struct queue in, out;
    struct scrubber scrubber;
    struct http_head head; /* the client's; its text is in `arena` */
    struct arena arena;
    bool head_waits;
    bool has_ended; /* nothing more will be added to `in` */
    bool is_done, is_altered;
};

/* The start of the input, at most what one step should take. */
struct slice reply_body_next(const struct reply_body *body);
/* Moves what the scrubber has settled to the output. */
void reply_body_pass_settled(struct reply_body *body);

/* Changes a reply's share of MAX_REPLY_MEMORY to `size`. False if there is not that much. */
bool reply_memory_claim(size_t *share, size_t size);
int reply_memory_problem(struct problem *problem);

void head_remove(struct http_head *head, const char *name);
/* Replaces any field of that name. Does nothing to a head that is full. */
void head_set(struct http_head *head, const char *name, const char *value);
size_t head_count(const struct http_head *head, const char *name);
void head_set_length(struct reply_body *body, uint64_t length);
void head_forget_length(struct http_head *head);
/* Removes checksums of the bytes that the server sent, where the client gets others. */
void head_forget_digests(struct http_head *head);
void head_set_status(struct reply_body *body, int status, const char *reason);
