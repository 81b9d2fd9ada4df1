/*
 * Bodies that are a series of messages: WebSocket's, and gRPC's, whose framing gRPC-Web and Connect
 * share. The payloads are searched as one stream, without the framing between them. Nothing waits
 * once its message is whole, so of a secret that a server spreads over several messages, only the
 * pieces that have not gone yet are masked.
 */
#pragma once

#include "programs/proxy/reply/decoder.h"

enum {
    GRPC_HEADER = 5
};

/* Zeroed, apart from the coding of a gRPC reply's compressed messages. */
struct message_body {
    struct decoder decoder;
    struct queue frames;  /* of struct frame: what the client is to get, in order */
    struct queue headers; /* those frames' headers; their payloads are in the scrubber */
    uint64_t remaining;   /* of the payload that is being read */
    bool is_in_payload, ends_message;

    bool is_in_message; /* WebSocket: more fragments must follow */
    size_t carried;     /* WebSocket: bytes of earlier fragments that move to the next one */

    unsigned char flags; /* gRPC, as are the rest */
    char header[GRPC_HEADER];
    struct scrubber opening; /* that header and the bytes after it, as the server sent them */
    struct queue decoded;
    size_t memory;
};

int websocket_step(struct message_body *messages, struct reply_body *body, struct problem *problem);
int grpc_step(struct message_body *messages, struct reply_body *body, struct problem *problem);
void messages_free(struct message_body *messages);
