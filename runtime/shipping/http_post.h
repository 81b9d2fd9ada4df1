/* One HTTP POST, by the curl program. It follows no redirect, and reads no .curlrc. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"
#include "base/memory.h"

enum {
    MAX_POST_REPLY_SIZE = 32 * 1024
};

struct post_reply {
    int status;
    const char *body; /* in the arena; it ends at its first NUL */
};

/* Gives up once `interrupt` (or -1) is readable. */
int http_post(struct arena *arena, const char *url, const struct buffer *body, uint64_t timeout_ms,
              int interrupt, struct post_reply *out, struct error *err);
