#include "programs/sealcell/audit/query.h"

#include <inttypes.h>

#include "audit/format/export_lines.h"
#include "audit/format/record.h"
#include "audit/format/segment.h"
#include "audit/format/tenant_export.h"
#include "backends/backend.h"
#include "base/fs/fd.h"
#include "base/text.h"

int audit_read_filter(const struct invocation *invocation, string_list since, struct filter *filter,
                      struct error *err)
{
    for (enum filter_kind kind = 0; kind < FILTER_KIND_COUNT; kind++) {
        const char *option = filter_kind_name(kind);
        string_list values = kind == FILTER_SINCE ? since : option_values(invocation, option);
        LIST_EACH (value, values) {
            if ((kind == FILTER_BACKEND && !backend_find(*value, err)) ||
                filter_add(invocation->arena, filter, kind, *value, err) < 0) {
                error_context(err, "--%s", option);
                return error_classify(err, ERROR_INVALID_USAGE);
            }
        }
    }
    return 0;
}

string_list audit_unsure_notes(struct arena *arena, const uint64_t tasks[FILTER_ANSWER_COUNT])
{
    static const struct {
        const char *of_one, *of_several;
    } causes[FILTER_ANSWER_COUNT] = {
        [FILTER_UNSURE_OF_TRAFFIC] = {"the log does not list all of its destinations",
                                      "the log does not list all of their destinations"},
        [FILTER_UNSURE_OF_COMMAND] = {"the log has only a digest of its command",
                                      "the log has only digests of their commands"},
        [FILTER_UNSURE_OF_CALLER] = {"an older sealcell did not record its token",
                                     "an older sealcell did not record their tokens"},
        [FILTER_UNSURE_IF_ERASED] = {"it was erased", "they were erased"},
    };
    string_list notes = {0};
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (causes[i].of_one && tasks[i] > 0)
            LIST_PUSH(arena, notes,
                      arena_printf(arena, "%" PRIu64 " more task%s may match: %s", tasks[i],
                                   tasks[i] == 1 ? "" : "s",
                                   tasks[i] == 1 ? causes[i].of_one : causes[i].of_several));
    return notes;
}

static void read_omitted(const char *line, size_t length, uint64_t *omitted)
{
    struct json_slice archived;
    struct json_slice type;
    const struct json_wanted wanted[] = {{"archived", &archived}, {"type", &type}};
    if (json_scan_object(line, length, wanted, COUNT_OF(wanted)) &&
        json_slice_is(type, "\"" TENANT_EXPORT_TYPE "\""))
        json_slice_count(json_slice_member(archived, "omitted"), omitted);
}

/* Sets `omitted` only for a tenant's export. */
static int each_exported_line(int fd, line_visitor *visit, void *context, uint64_t *omitted,
                              struct error *err)
{
    AUTO_EXPORT_LINES struct export_lines lines = {.source.fd = fd};
    uint64_t seq = 0;
    uint64_t repeats = 0; /* kept lines to come, which the file before this one has given */
    bool is_tenants = false;
    int result = 0;
    while (result == 0) {
        int more = export_lines_next(&lines, true, err);
        if (more <= 0)
            return more;
        if (lines.length > MAX_RECORD_SIZE)
            return error_coded(err, ERROR_AUDIT_DAMAGED,
                               "record %" PRIu64 " is over the cap of %d bytes", seq,
                               MAX_RECORD_SIZE);
        if (tenant_line_kind(lines.line, lines.length) != TENANT_LINE_RECORD) {
            is_tenants = true;
        } else if (segment_is_header(lines.line, lines.length)) {
            AUTO_JSON *header = record_parse_small(lines.line, lines.length);
            if (seq > 0)
                record_count(header, "kept", &repeats);
        } else if (repeats > 0) {
            repeats--;
        } else {
            if (is_tenants)
                read_omitted(lines.line, lines.length, omitted);
            result = visit(context, seq++, lines.line, lines.length, err);
        }
    }
    return result;
}

int audit_each_exported_line(int fd, line_visitor *visit, void *context, struct error *err)
{
    return each_exported_line(fd, visit, context, &(uint64_t){0}, err);
}

int audit_read_summaries(const struct invocation *invocation, struct store *store,
                         struct summaries *summaries, struct error *err)
{
    if (!option_value(invocation, "export"))
        return store_each_line(store, summaries_take_line, summaries, err);
    uint64_t omitted = UINT64_MAX;
    AUTO_FD int fd = audit_open_input(invocation, "export", err);
    int result =
        fd < 0 ? -1 : each_exported_line(fd, summaries_take_line, summaries, &omitted, err);
    /* In a tenant's export, the numbering also skips other tenants' records. */
    if (omitted != UINT64_MAX)
        summaries->absent = omitted;
    return result;
}

int audit_each_line(const struct invocation *invocation, struct store *store, line_visitor *visit,
                    void *context, struct error *err)
{
    if (!option_value(invocation, "export"))
        return store_each_line(store, visit, context, err);
    AUTO_FD int fd = audit_open_input(invocation, "export", err);
    return fd < 0 ? -1 : audit_each_exported_line(fd, visit, context, err);
}
