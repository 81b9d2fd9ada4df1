/* Every member of one record, as facts. */
#include "audit/format/record.h"
#include "base/text.h"
#include "programs/sealcell/audit/timeline/facts.h"
#include "programs/sealcell/cli/output.h"

static bool is_nothing(const json_t *value)
{
    return json_is_null(value) || (json_is_array(value) && json_array_size(value) == 0);
}

static bool has_members(const json_t *value)
{
    return json_is_object(value) &&
           !(json_object_size(value) == 1 && json_object_get(value, "base64"));
}

static bool is_list_of_objects(const json_t *value)
{
    return has_members(json_array_get(value, 0));
}

static void append_outcome(const struct timeline *timeline, const json_t *reply,
                           struct buffer *text)
{
    const json_t *status = json_object_get(reply, "status");
    if (!status) {
        buffer_puts(text, "still open");
        return;
    }
    buffer_printf(text, "%s, %s bytes out, %s in",
                  json_is_null(status) ? "no reply" : timeline_member(timeline, reply, "status"),
                  timeline_member(timeline, reply, "bytes_sent"),
                  timeline_member(timeline, reply, "bytes_received"));
    if (json_is_true(json_object_get(reply, "altered")))
        buffer_puts(text, ", ALTERED");
    if (json_object_get(reply, "reason"))
        buffer_printf(text, ", %s", timeline_member(timeline, reply, "reason"));
}

/* Also for the reply to a request that an earlier record has. */
static const char *describe_request(const struct timeline *timeline, const json_t *request)
{
    AUTO_BUFFER struct buffer text = {0};
    const json_t *credentials = json_object_get(request, "credentials");
    buffer_printf(&text, "#%s ", timeline_member(timeline, request, "number"));
    if (json_object_get(request, "method"))
        buffer_printf(&text, "%s %s %s%s%s ", timeline_member(timeline, request, "time"),
                      timeline_member(timeline, request, "method"),
                      timeline_member(timeline, request, "host"),
                      timeline_member(timeline, request, "path"),
                      json_object_get(request, "truncated") ? "..." : "");
    buffer_putc(&text, '(');
    append_outcome(timeline, request, &text);
    for (size_t i = 0; i < json_array_size(credentials); i++)
        buffer_printf(&text, "; credential %s",
                      timeline_value(timeline->arena, json_array_get(credentials, i)));
    if (json_object_get(request, "exec"))
        buffer_printf(&text, "; exec %s", timeline_member(timeline, request, "exec"));
    return arena_printf(timeline->arena, "%s)", text.data);
}

/* NULL unless the object is of a kind that reads better as a phrase, and has nothing more. */
static const char *phrase(const struct timeline *timeline, const char *label, const json_t *item)
{
    if (text_equal(label, "requests") || text_equal(label, "replies"))
        return describe_request(timeline, item);
    if (text_equal(label, "enforcement") && json_object_size(item) == 2)
        return arena_printf(timeline->arena, "%s: %s", timeline_member(timeline, item, "rule"),
                            timeline_member(timeline, item, "mechanism"));
    if (text_equal(label, "checks") && json_object_size(item) == 4)
        return arena_printf(
            timeline->arena, "%s: %s, %s (%s)", timeline_member(timeline, item, "found"),
            timeline_member(timeline, item, "part"), timeline_member(timeline, item, "resource"),
            timeline_member(timeline, item, "method"));
    return NULL;
}

/* Tells "a=1  b=2", and then each list of objects that it holds, a fact for each. */
static void tell_object(struct timeline *timeline, const char *label, json_t *object);

static void tell_value(struct timeline *timeline, const char *label, json_t *value)
{
    if (is_nothing(value))
        return;
    if (text_equal(label, "command") && json_is_array(value)) {
        AUTO_BUFFER struct buffer line = {0};
        cli_append_command(&line, value);
        timeline_tell(timeline, label, arena_strdup(timeline->arena, buffer_text(&line)));
    } else if (text_equal(label, "labels") && json_is_object(value)) {
        timeline_tell_labels(timeline, label, value);
    } else if (is_list_of_objects(value)) {
        for (size_t i = 0; i < json_array_size(value); i++)
            tell_value(timeline, label, json_array_get(value, i));
    } else if (has_members(value)) {
        tell_object(timeline, label, value);
    } else {
        timeline_tell(timeline, label, timeline_value(timeline->arena, value));
    }
}

static void tell_object(struct timeline *timeline, const char *label, json_t *object)
{
    AUTO_BUFFER struct buffer line = {0};
    const char *key = NULL;
    json_t *member = NULL;
    const char *known = phrase(timeline, label, object);
    json_object_foreach (object, key, member) {
        if (is_list_of_objects(member) || is_nothing(member))
            continue;
        buffer_printf(&line, "%s%s=", line.length > 0 ? "  " : "", key);
        cli_append_value(&line, member);
    }
    if (line.length > 0)
        timeline_tell(timeline, label, known ? known : arena_strdup(timeline->arena, line.data));
    json_object_foreach (object, key, member) {
        if (is_list_of_objects(member))
            tell_value(timeline, key, member);
    }
}

static bool is_in_heading(const json_t *record, const char *key)
{
    static const char *const common[] = {"v",    "seq",    "prev",     "time",       "type",
                                         "task", "tenant", "task_seq", "tenant_seq", "salt"};
    static const char *const of_stubs[] = {"$erased", "erased_by", "hash", "next"};
    for (size_t i = 0; record_was_erased(record) && i < COUNT_OF(of_stubs); i++)
        if (text_equal(key, of_stubs[i]))
            return true;
    for (size_t i = 0; i < COUNT_OF(common); i++)
        if (text_equal(key, common[i]))
            return true;
    return record_is_transition(record) && text_equal(key, "state");
}

fact_list timeline_record(struct arena *arena, json_t *record)
{
    struct timeline timeline = {arena};
    const char *key = NULL;
    json_t *member = NULL;
    if (record_was_erased(record))
        timeline_tell(&timeline, "erased",
                      arena_printf(arena, "by record %s; only these members remain",
                                   timeline_member(&timeline, record, "erased_by")));
    json_object_foreach (record, key, member) {
        if (!is_in_heading(record, key))
            tell_value(&timeline, key, member);
    }
    return timeline.facts;
}
