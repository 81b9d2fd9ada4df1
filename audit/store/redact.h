/* Taking secrets out of a record before it is stored anywhere. */
#pragma once

#include "base/json.h"
#include "base/secret_scan.h"

/*
 * Puts a marker in place of each secret in the record's texts, and then sets `redacted`. Only the
 * record itself changes: a value that it shares with another holder is copied first.
 */
void redact_record(json_t *record, const struct secret_scan *secrets);
