/* Who asked for a task, or for something in a cell, in words. */
#include "audit/query/actions.h"
#include "base/text.h"
#include "programs/sealcell/audit/timeline/events.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

const char *timeline_labels(struct arena *arena, json_t *labels)
{
    AUTO_BUFFER struct buffer text = {0};
    const char *key = NULL;
    const json_t *value = NULL;
    json_object_foreach (labels, key, value) {
        buffer_printf(&text, "%s%s=", text.length > 0 ? " " : "", key);
        /* Quoted, so that one label's value cannot pass for two labels. */
        text_append_shell_word(&text, json_is_string(value) ? json_string_value(value) : "");
    }
    return arena_strdup(arena, buffer_text(&text));
}

const char *timeline_who(struct arena *arena, const struct summary *task, const json_t *record)
{
    const json_t *caller = action_caller(record, task->fields);
    const char *labels = timeline_labels(arena, json_object_get(record, "labels"));
    return arena_printf(arena, "by %s%s%s",
                        caller ? event_describe_caller(arena, caller)
                               : "a caller that is not recorded",
                        *labels ? "; labels " : "", labels);
}

/* A new object: each `exec_end` record, by its command's number. */
static json_t *index_endings(struct arena *arena, const struct summary *cell)
{
    json_t *endings = json_object();
    for (size_t i = 0; i < json_array_size(cell->records); i++) {
        json_t *record = json_array_get(cell->records, i);
        if (text_equal(json_get_string(record, "type"), "exec_end"))
            json_object_set(endings, timeline_value(arena, json_object_get(record, "exec")),
                            record);
    }
    return endings;
}

static const char *describe_action(struct arena *arena, const struct summary *cell,
                                   const json_t *action, const json_t *endings)
{
    static const char *const subjects[] = {"exec", "path", "from", "to", "port"};
    const char *type = cli_field(action, "type");
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%.19sZ  %s", cli_field(action, "time"), type);
    for (size_t i = 0; i < COUNT_OF(subjects); i++)
        if (json_object_get(action, subjects[i]))
            buffer_printf(&text, " %s",
                          timeline_value(arena, json_object_get(action, subjects[i])));
    if (!text_equal(type, "exec"))
        return arena_printf(arena, "%s  (%s)", text.data, timeline_who(arena, cell, action));
    const json_t *end =
        json_object_get(endings, timeline_value(arena, json_object_get(action, "exec")));
    return arena_printf(arena, "%s: %s  (%s; %s)", text.data, timeline_own_command(arena, action),
                        end ? timeline_ending(arena, end) : "no end recorded",
                        timeline_who(arena, cell, action));
}

string_list timeline_actions(struct arena *arena, const struct summary *cell, const json_t *actions)
{
    string_list texts = {0};
    AUTO_JSON *endings = json_array_size(actions) > 0 ? index_endings(arena, cell) : NULL;
    for (size_t i = 0; i < json_array_size(actions); i++)
        LIST_PUSH(arena, texts, describe_action(arena, cell, json_array_get(actions, i), endings));
    return texts;
}
