#include "programs/frontend/metrics/histogram.h"

#include <inttypes.h>

static const uint64_t bounds_ms[HISTOGRAM_BOUNDS] = {
    5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10000, 30000, 120000, 600000, 3600000};

void histogram_add(struct histogram *histogram, uint64_t milliseconds)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BOUNDS && milliseconds > bounds_ms[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->sum_ms += milliseconds;
}

void histogram_print(const struct histogram *histogram, const char *name, const char *tenant,
                     struct buffer *out)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= HISTOGRAM_BOUNDS; i++) {
        count += histogram->counts[i];
        buffer_printf(out, "sealcell_%s_bucket{tenant=\"%s\",le=\"", name, tenant);
        if (i < HISTOGRAM_BOUNDS)
            buffer_printf(out, "%g", (double)bounds_ms[i] / 1000);
        else
            buffer_puts(out, "+Inf");
        buffer_printf(out, "\"} %" PRIu64 "\n", count);
    }
    buffer_printf(out, "sealcell_%s_sum{tenant=\"%s\"} %.15g\n", name, tenant,
                  (double)histogram->sum_ms / 1000);
    buffer_printf(out, "sealcell_%s_count{tenant=\"%s\"} %" PRIu64 "\n", name, tenant, count);
}
