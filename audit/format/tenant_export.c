#include "audit/format/tenant_export.h"

#include <string.h>

#include "base/json_slice.h"
#include "base/memory.h"

#define MARK(member) "{\"" member "\":"

enum tenant_line tenant_line_kind(const char *line, size_t length)
{
    static const char *const marks[] = {
        [TENANT_LINE_HEADER] = MARK(TENANT_HEADER_MEMBER),
        [TENANT_LINE_GAP] = MARK(TENANT_GAP_MEMBER),
        [TENANT_LINE_POLICY] = MARK(TENANT_POLICY_MEMBER),
    };
    for (enum tenant_line kind = TENANT_LINE_HEADER; kind < COUNT_OF(marks); kind++)
        if (length > strlen(marks[kind]) && memcmp(line, marks[kind], strlen(marks[kind])) == 0)
            return kind;
    return TENANT_LINE_RECORD;
}

bool tenant_line_policy(const char *line, size_t length, struct buffer *snapshot)
{
    struct json_slice text;
    const struct json_wanted wanted[] = {{TENANT_POLICY_MEMBER, &text}};
    return tenant_line_kind(line, length) == TENANT_LINE_POLICY &&
           json_scan_object(line, length, wanted, COUNT_OF(wanted)) &&
           length == strlen(MARK(TENANT_POLICY_MEMBER) "}") + text.length &&
           json_slice_text(text, snapshot);
}

unsigned tenant_gap_level(uint64_t start, uint64_t end)
{
    unsigned fits = TREE_LEVELS - 1 - (unsigned)__builtin_clzll(end - start);
    unsigned aligned = start ? (unsigned)__builtin_ctzll(start) : fits;
    return aligned < fits ? aligned : fits;
}
