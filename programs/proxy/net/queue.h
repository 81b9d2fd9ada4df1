/* Bytes waiting their turn. A zeroed queue is empty. Whoever fills one bounds it. */
#pragma once

#include "base/slice.h"

struct queue {
    char *data;
    size_t start, length, capacity;
    bool is_sensitive; /* bytes are wiped as they leave */
};

void queue_free(struct queue *queue);
/* Valid until the queue next changes. */
struct slice queue_view(const struct queue *queue);
/* Room for `length` more bytes. Add those that were filled to the queue's length. */
char *queue_reserve(struct queue *queue, size_t length);
void queue_add(struct queue *queue, struct slice bytes);
void queue_puts(struct queue *queue, const char *text);
void queue_drop(struct queue *queue, size_t length);
/* Moves everything, without copying where it can. */
void queue_move(struct queue *to, struct queue *from);
