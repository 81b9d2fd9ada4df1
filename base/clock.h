/* Time: a monotonic clock for deadlines, and UTC for records. */
#pragma once

#include <stdint.h>
#include <time.h>

#define NO_DEADLINE UINT64_MAX
#define TIMESTAMP_SIZE 32

uint64_t clock_now_ms(void);
/* The CPU time that this thread has used. */
uint64_t clock_cpu_ns(void);
/* The timeout for poll(2) that ends at the deadline. */
int clock_timeout_ms(uint64_t deadline_ms);
/* The current time in RFC 3339, to the microsecond: 2030-01-02T03:04:05.678901Z. */
void clock_timestamp(char out[TIMESTAMP_SIZE]);
/* Any time in RFC 3339, to the second. */
void clock_format_seconds(time_t when, char out[TIMESTAMP_SIZE]);
