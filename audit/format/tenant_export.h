/*
 * The lines of a tenant's export that are not records: its header, the hashes that stand for other
 * tenants' records, and policy snapshots. See docs/reference/audit-format.md.
 */
#pragma once

#include "audit/format/merkle.h"
#include "base/json.h"

#define TENANT_EXPORT_TYPE "tenant_export" /* of the record that ends an export */
/* Each is the first member of its line, since "$" sorts before any member of a record. */
#define TENANT_HEADER_MEMBER "$tenant_export"
#define TENANT_GAP_MEMBER "$gap"
#define TENANT_POLICY_MEMBER "$policy"

enum {
    TENANT_EXPORT_VERSION = 1
};

enum tenant_line {
    TENANT_LINE_RECORD, /* or anything else */
    TENANT_LINE_HEADER,
    TENANT_LINE_GAP,
    TENANT_LINE_POLICY
};

enum tenant_line tenant_line_kind(const char *line, size_t length);
/* Replaces the buffer's content with the snapshot. False unless it is a valid policy line. */
bool tenant_line_policy(const char *line, size_t length, struct buffer *snapshot);

/* A gap's next hash is of 2^level records: the largest full subtree from `start` up to `end`. */
unsigned tenant_gap_level(uint64_t start, uint64_t end);
