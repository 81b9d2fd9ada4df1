/* The one table of limits, read by the language, the flags, the request and the snapshot. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"
#include "policy-lang/diagnostics/diagnostics.h"

enum limit_id {
    LIMIT_WALL,
    LIMIT_CPU,
    LIMIT_CPUS,
    LIMIT_GRACE,
    LIMIT_MEMORY,
    LIMIT_PIDS,
    LIMIT_DISK,
    LIMIT_FILES,
    LIMIT_OUTPUT,
    LIMIT_COUNT
};

enum limit_unit {
    UNIT_MILLISECONDS,
    UNIT_THOUSANDTHS,
    UNIT_BYTES,
    UNIT_COUNT
};

struct limit_kind {
    const char *name;          /* in a policy, and after "--" as a flag */
    const char *request_field; /* "wall_time_seconds": seconds, CPUs, bytes or a count */
    const char *record_field;  /* "wall_ms": in `unit`, for snapshots and records */
    enum limit_unit unit;
    uint64_t smallest, largest;
    const char *example; /* "30s" */
    const char *summary; /* for --help */
};

extern const struct limit_kind limit_kinds[LIMIT_COUNT];

struct limit {
    bool set;
    uint64_t value;
    struct span span;
};

/* Where the policy sets none. */
enum {
    DEFAULT_CAPTURE_LIMIT = 16 * 1024 * 1024, /* the output that --json keeps */
    DEFAULT_ARTIFACT_BYTES = 1024 * 1024 * 1024
};

#define LIMIT_TEXT_SIZE 32

/* Reads "512MiB", "1.5s", "0.5" or "128", and checks the range. The message omits the place. */
int limit_parse(enum limit_id id, const char *text, uint64_t *value, struct error *err);
/* The same for a quantity that is not in the table. */
int quantity_parse(const struct limit_kind *kind, const char *text, uint64_t *value,
                   struct error *err);
int limit_check_range(enum limit_id id, uint64_t value, struct error *err);
/* Writes the value as a policy would, and returns `out`. */
const char *limit_format(enum limit_id id, uint64_t value, char out[LIMIT_TEXT_SIZE]);
/* The limits that are set, by record_field. */
json_t *limits_to_json(const struct limit limits[LIMIT_COUNT]);
/* The reverse of limits_to_json. */
void limits_from_json(const json_t *object, struct limit out[LIMIT_COUNT]);
/* Unset unless the member is an integer. */
struct limit limit_from_json(const json_t *object, const char *key);
