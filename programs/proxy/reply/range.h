/*
 * Byte ranges. A range could hold part of a secret, which no search would find. So the server is
 * asked for one span that reaches beyond all the task's ranges by the longest secret, and the
 * task's ranges are cut from that span after it is masked. Its head is believed, not the request:
 * no byte is sent unless the reply holds its surroundings, or the file ends there.
 */
#pragma once

#include "programs/proxy/reply/body.h"

struct byte_range {
    uint64_t start, end; /* `end` is the first byte after it, or UINT64_MAX */
    bool is_suffix;      /* then it is the file's last `end` bytes */
};

/* A zeroed one asked for no range. */
struct ranged_body {
    struct byte_range ranges[MAX_RANGES];
    size_t count;
    struct byte_range span; /* what the server was asked for */
    size_t margin;
    bool answers_get;

    const char *part_heads[MAX_RANGES], *closing; /* only in multipart/byteranges */
    size_t current;
    uint64_t position, end; /* in the file: of the scrubber's first byte, and of the reply */
    struct queue original;  /* the scrubber's bytes as they came */
};

/* Widens the request's ranges, or removes them, to which a server answers with the whole file. */
void range_widen(struct ranged_body *ranged, struct reply_body *body, struct http_head *request);
/* Rewrites the head. Returns 1 if the body is for range_step, 0 if it is a whole one, or -1. */
int range_begin(struct ranged_body *ranged, struct reply_body *body, const struct http_head *reply,
                bool is_compressed, struct problem *problem);
int range_step(struct ranged_body *ranged, struct reply_body *body, struct problem *problem);
void range_free(struct ranged_body *ranged);
