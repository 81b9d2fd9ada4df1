/* Single values and tasks in words. */
#include "programs/sealcell/audit/timeline/timeline.h"

#include <inttypes.h>

#include "audit/format/record.h"
#include "base/text.h"
#include "programs/sealcell/cli/output.h"

const char *timeline_value(struct arena *arena, const json_t *value)
{
    AUTO_BUFFER struct buffer text = {0};
    if (!value)
        return "-";
    cli_append_value(&text, value);
    return arena_strdup(arena, buffer_text(&text));
}

const char *timeline_join(struct arena *arena, const json_t *list, const char *key,
                          const char *separator)
{
    AUTO_BUFFER struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        buffer_printf(&text, "%s%s", i > 0 ? separator : "",
                      timeline_value(arena, json_object_get(json_array_get(list, i), key)));
    return arena_strdup(arena, buffer_text(&text));
}

static const char *describe_cell(struct arena *arena, const struct summary *summary)
{
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(summary->records); i++) {
        const json_t *record = json_array_get(summary->records, i);
        const char *type = json_get_string(record, "type");
        const char *message = json_get_string(record, "message");
        count += text_equal(type, "exec");
        count -= count > 0 && text_equal(type, "exec_end") && message &&
                 text_starts_with(message, "the command never began");
    }
    return arena_printf(arena, "(a cell: %zu command%s)", count, count == 1 ? "" : "s");
}

const char *timeline_command(struct arena *arena, const struct summary *summary)
{
    AUTO_BUFFER struct buffer text = {0};
    if (json_object_get(summary->fields, "cell"))
        return describe_cell(arena, summary);
    cli_append_command(&text, json_object_get(summary->fields, "command"));
    if (json_object_get(summary->fields, "command_digest"))
        buffer_puts(&text, "(kept as a digest)");
    return arena_strdup(arena, buffer_text(&text));
}

const char *timeline_outcome(struct arena *arena, const struct summary *summary)
{
    const json_t *fields = summary->fields;
    const char *reason = cli_field(fields, "reason");
    if (summary_command_was_unusable(summary))
        return "not run";
    /* A cell has no exit status of its own, whatever its commands did. */
    if (text_equal(reason, "exited") && json_object_get(fields, "cell"))
        return "closed";
    if (text_equal(reason, "exited"))
        return arena_printf(arena, "exit %s",
                            timeline_value(arena, json_object_get(fields, "exit_code")));
    if (text_equal(reason, "signaled"))
        return arena_printf(arena, "signal %" PRId64, json_get_integer(fields, "signal"));
    return reason;
}

const char *timeline_counted(struct arena *arena, uint64_t count, const char *noun)
{
    return arena_printf(arena, "%" PRIu64 " %s%s", count, noun, count == 1 ? "" : "s");
}

const char *timeline_task_name(struct arena *arena, const struct summary *summary)
{
    const char *task = cli_field(summary->fields, "task");
    const char *tenant = cli_field(summary->fields, "tenant");
    return text_equal(tenant, "default") ? task : arena_printf(arena, "%s (%s)", task, tenant);
}

const char *timeline_heading(const json_t *record)
{
    return cli_field(record, record_is_transition(record) ? "state" : "type");
}
