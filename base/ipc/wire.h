/*
 * A binary encoding for messages. One function describes a message for both directions: it passes
 * each field to the wire, which either encodes it or returns the decoded value. After a failure
 * every field reads as zero.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/memory.h"

struct wire {
    struct buffer *out; /* NULL when reading */
    const uint8_t *next;
    size_t left;
    struct arena *arena; /* for what is read */
    bool failed;
};

/* Each returns the value that it was given when writing, else the one that it read. */
int64_t wire_number(struct wire *wire, int64_t value, int64_t least, int64_t max);
const char *wire_text(struct wire *wire, const char *text); /* may be NULL */
/* Reads into the arena, and adds a NUL. */
const void *wire_bytes(struct wire *wire, const void *bytes, size_t length);
/* The same without the copy: what it reads points into the message. */
const void *wire_view(struct wire *wire, const void *bytes, size_t length);
/* A count of items that take at least a byte each, so that a false count cannot allocate much. */
size_t wire_count(struct wire *wire, size_t count);
bool wire_was_read_whole(const struct wire *wire);

#define WIRE_SET(wire, field, value)                                                               \
    do {                                                                                           \
        __typeof__(field) moved_ = (value);                                                        \
        if (!(wire)->out)                                                                          \
            (field) = moved_;                                                                      \
    } while (0)

#define WIRE_RANGE(wire, field, least, max)                                                        \
    WIRE_SET(wire, field, (__typeof__(field))wire_number(wire, (int64_t)(field), least, max))
#define WIRE_NUMBER(wire, field) WIRE_RANGE(wire, field, INT64_MIN, INT64_MAX)
#define WIRE_TEXT(wire, field) WIRE_SET(wire, field, wire_text(wire, field))

/* Moves a LIST's count, and makes room for the items when reading. The caller moves each. */
#define WIRE_LIST(wire, list)                                                                      \
    do {                                                                                           \
        size_t count_ = wire_count(wire, (list).count);                                            \
        while ((list).count < count_)                                                              \
            LIST_PUSH((wire)->arena, list, {0});                                                   \
    } while (0)
