/* Gauges of the state folder and its log, in Prometheus's text format. */
#pragma once

#include "base/buffer.h"

/* It takes no lock and reads a few rows. After a failure, `out` has those that could be measured.
 */
int audit_metrics(const char *state_dir, struct buffer *out, struct error *err);
