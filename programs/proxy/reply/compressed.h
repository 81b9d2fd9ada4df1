/*
 * A body with a Content-Encoding. It is always decoded and searched. The client gets either the
 * decoded content, masked, or the server's own bytes, each once all that it spells is known to be
 * clean. The second keeps a download's checksum, but cannot mask: a secret that shows after some
 * bytes have gone ends the reply.
 *
 * The size of a compressed text shows how much of it repeats, so a task that can put a guess beside
 * a secret could test the guess (BREACH). It therefore learns the size only of a reply that was
 * found clean, or of a file.
 */
#pragma once

#include "programs/proxy/reply/decoder.h"

struct compressed_body {
    struct decoder decoder;
    struct queue decoded;
    bool is_verbatim;
    /* The rest is for a verbatim body. */
    bool is_counted, is_file, is_all_clean;
    struct queue held;               /* the server's bytes that were decoded, and have not gone */
    uint64_t released, due, cleared; /* how many of them have gone, may go now, and are clean */
    uint64_t waiting, waits_for; /* the decoder's `explained` and `through`, as they once were */
    size_t memory;
};

/* Whether the reply looks like a stored file, and not like text that was made for this request. */
bool reply_is_file(const struct http_head *reply);
void compressed_begin(struct compressed_body *compressed, struct reply_body *body,
                      enum coding coding);
int compressed_step(struct compressed_body *compressed, struct reply_body *body,
                    struct problem *problem);
void compressed_free(struct compressed_body *compressed);
