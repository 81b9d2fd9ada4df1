/* Times as people type them, in microseconds since 1970. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define MICROSECONDS_A_SECOND INT64_C(1000000)

/*
 * Reads RFC 3339, a date in UTC, or an age such as 24h. A date stands for its start, or with
 * `ends_day` for the start of the next day.
 */
bool timestamp_parse(const char *text, bool ends_day, int64_t *out);

enum {
    TIMESTAMP_TEXT_SIZE = 80
};
/* "2030-01-02 03:04:05", in UTC. */
void timestamp_format(int64_t timestamp, char out[TIMESTAMP_TEXT_SIZE]);
