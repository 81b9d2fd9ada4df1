/* Single values and tasks in words. */
#include "programs/sealcell/audit/timeline/timeline.h"

#include <inttypes.h>
#include <string.h>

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

const char *timeline_own_command(struct arena *arena, const json_t *record)
{
    AUTO_BUFFER struct buffer text = {0};
    cli_append_command(&text, json_object_get(record, "command"));
    if (json_object_get(record, "command_digest"))
        return "(kept as a digest)";
    if (text.length == 0 && json_object_get(record, "erased_by"))
        return "(erased)";
    return arena_strdup(arena, buffer_text(&text));
}

const char *timeline_command(struct arena *arena, const struct summary *summary)
{
    if (!json_object_get(summary->fields, "cell"))
        return timeline_own_command(arena, summary->fields);
    return arena_printf(arena, "(%s cell: %s)", summary_is_erased(summary) ? "an erased" : "a",
                        timeline_counted(arena, summary_count_commands(summary), "command"));
}

const char *timeline_ending(struct arena *arena, const json_t *record)
{
    const char *reason = cli_field(record, "reason");
    if (text_equal(reason, "exited"))
        return arena_printf(arena, "exit %s",
                            timeline_value(arena, json_object_get(record, "exit_code")));
    if (text_equal(reason, "signaled"))
        return arena_printf(arena, "signal %" PRId64, json_get_integer(record, "signal"));
    return reason;
}

const char *timeline_outcome(struct arena *arena, const struct summary *summary)
{
    const json_t *fields = summary->fields;
    if (summary_command_was_unusable(summary))
        return "not run";
    /* A cell has no exit status of its own, whatever its commands did. */
    if (text_equal(cli_field(fields, "reason"), "exited") && json_object_get(fields, "cell"))
        return "closed";
    return timeline_ending(arena, fields);
}

const char *timeline_shorten(struct arena *arena, const char *text, size_t max_bytes)
{
    if (strlen(text) <= max_bytes)
        return text;
    return arena_printf(arena, "%.*s...", (int)utf8_character_start(text, max_bytes), text);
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
