/* Durations counted in buckets, as Prometheus reads them. A zeroed histogram is empty. */
#pragma once

#include <stdint.h>

#include "base/buffer.h"

enum {
    HISTOGRAM_BOUNDS = 14
};

struct histogram {
    uint64_t counts[HISTOGRAM_BOUNDS + 1]; /* of each bucket alone; the last has no bound */
    uint64_t sum_ms;
};

void histogram_add(struct histogram *histogram, uint64_t milliseconds);
void histogram_print(const struct histogram *histogram, const char *name, const char *tenant,
                     struct buffer *out);
