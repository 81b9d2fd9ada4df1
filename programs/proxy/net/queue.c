#include "programs/proxy/net/queue.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    SMALLEST_CAPACITY = 1024
};

void queue_free(struct queue *queue)
{
    queue_drop(queue, queue->length);
    free(queue->data);
    *queue = (struct queue){.is_sensitive = queue->is_sensitive};
}

struct slice queue_view(const struct queue *queue)
{
    return (struct slice){queue->data ? queue->data + queue->start : "", queue->length};
}

static void grow(struct queue *queue, size_t needed)
{
    struct queue larger = {.length = queue->length,
                           .capacity = SMALLEST_CAPACITY,
                           .is_sensitive = queue->is_sensitive};
    while (larger.capacity < needed)
        larger.capacity *= 2;
    larger.data = must_resize(NULL, larger.capacity, 1);
    memcpy(larger.data, queue_view(queue).at, queue->length);
    queue_free(queue);
    *queue = larger;
}

char *queue_reserve(struct queue *queue, size_t length)
{
    size_t needed = queue->length + length;
    if (!queue->data || needed > queue->capacity) {
        grow(queue, needed);
    } else if (queue->start + needed > queue->capacity) {
        memmove(queue->data, queue->data + queue->start, queue->length);
        if (queue->is_sensitive)
            explicit_bzero(queue->data + queue->length, queue->start);
        queue->start = 0;
    }
    return queue->data + queue->start + queue->length;
}

void queue_add(struct queue *queue, struct slice bytes)
{
    if (bytes.length == 0)
        return;
    memcpy(queue_reserve(queue, bytes.length), bytes.at, bytes.length);
    queue->length += bytes.length;
}

void queue_puts(struct queue *queue, const char *text)
{
    queue_add(queue, slice_of(text));
}

void queue_drop(struct queue *queue, size_t length)
{
    if (queue->is_sensitive && queue->data)
        explicit_bzero(queue->data + queue->start, length);
    queue->length -= length;
    queue->start = queue->length ? queue->start + length : 0;
}

void queue_move(struct queue *to, struct queue *from)
{
    if (to->length == 0 && to->is_sensitive == from->is_sensitive) {
        struct queue empty = *to;
        *to = *from;
        *from = empty;
        return;
    }
    queue_add(to, queue_view(from));
    queue_drop(from, from->length);
}
