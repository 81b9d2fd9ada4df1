#include "programs/sealcell/audit/timeline/events.h"

#include <inttypes.h>

#include "audit/format/erasure.h"
#include "audit/format/rotation.h"
#include "audit/format/segment.h"
#include "audit/format/tenant_export.h"
#include "base/text.h"
#include "programs/sealcell/audit/timeline/timeline.h"
#include "programs/sealcell/cli/output.h"

static const char *member(struct arena *arena, const json_t *object, const char *key)
{
    return timeline_value(arena, json_object_get(object, key));
}

const char *event_describe_caller(struct arena *arena, const json_t *caller)
{
    const json_t *peer = json_object_get(caller, "peer");
    const char *token = json_object_get(caller, "token")
                            ? arena_printf(arena, "token %s", member(arena, caller, "token"))
                            : NULL;
    if (!peer && !token)
        return arena_printf(arena, "sealcell running as uid %s", member(arena, caller, "uid"));
    if (!peer)
        return token;
    const char *from = json_object_get(peer, "address")
                           ? member(arena, peer, "address")
                           : arena_printf(arena, "uid %s, pid %s", member(arena, peer, "uid"),
                                          member(arena, peer, "pid"));
    return token ? arena_printf(arena, "%s from %s", token, from) : from;
}

static void describe_service(struct arena *arena, json_t *record, struct buffer *text)
{
    const char *tenant = NULL;
    const json_t *why = NULL;
    buffer_puts(text, member(arena, record, "event"));
    if (json_object_get(record, "config_sha256"))
        buffer_printf(text, ", configuration %.12s", member(arena, record, "config_sha256"));
    json_object_foreach (json_object_get(record, "stale"), tenant, why)
        buffer_printf(text, "; %s kept its old policies: %s", tenant, timeline_value(arena, why));
    if (json_object_get(record, "certificate_error"))
        buffer_printf(text, "; certificate: %s", member(arena, record, "certificate_error"));
}

static void describe_refused(struct arena *arena, json_t *record, struct buffer *text)
{
    const json_t *example = json_array_get(json_object_get(record, "examples"), 0);
    uint64_t count = (uint64_t)json_get_integer(record, "count");
    buffer_printf(text, "%s: %s", member(arena, record, "code"),
                  timeline_counted(arena, count, "request"));
    if (count > 1)
        buffer_printf(text, " since %s", member(arena, record, "first"));
    if (!example)
        return;
    buffer_puts(text, count > 1 ? ", such as one" : ",");
    if (json_object_get(example, "route"))
        buffer_printf(text, " to %s", member(arena, example, "route"));
    buffer_printf(text, " by %s", event_describe_caller(arena, json_object_get(example, "caller")));
}

/* What an act on a workspace, a project or a cell concerns. */
static const char *describe_checkpoints(struct arena *arena, const json_t *record)
{
    const json_t *cloned = json_object_get(record, "cloned");
    const json_t *pruned = json_object_get(json_object_get(record, "removed"), "checkpoints");
    size_t count = json_array_size(pruned);
    if (cloned)
        return arena_printf(arena, " from checkpoint %s of %s", member(arena, cloned, "checkpoint"),
                            member(arena, cloned, "name"));
    if (json_object_get(record, "forked"))
        return arena_printf(arena, " from %s",
                            member(arena, json_object_get(record, "forked"), "cell_id"));
    if (json_object_get(record, "undone"))
        return arena_printf(arena, ", task %s", member(arena, record, "undone"));
    if (count == 0)
        return "";
    const char *first = member(arena, json_array_get(pruned, 0), "checkpoint");
    return count == 1
               ? arena_printf(arena, ", checkpoint %s", first)
               : arena_printf(arena, ", %zu checkpoints from %s to %s", count, first,
                              member(arena, json_array_get(pruned, count - 1), "checkpoint"));
}

static void describe_store(struct arena *arena, json_t *record, struct buffer *text)
{
    buffer_printf(text, "%s: %s %s %s%s (%s), by %s", member(arena, record, "phase"),
                  member(arena, record, "action"), member(arena, record, "kind"),
                  member(arena, record, "name"), describe_checkpoints(arena, record),
                  member(arena, record, "cause"),
                  event_describe_caller(arena, json_object_get(record, "caller")));
}

static void describe_rotation(struct arena *arena, json_t *record, struct buffer *text)
{
    buffer_printf(text, "new key %s", member(arena, record, "new_key"));
}

static void describe_archive(struct arena *arena, json_t *record, struct buffer *text)
{
    buffer_printf(text, "records %" PRId64 " to %" PRId64 " moved to %s",
                  json_get_integer(record, "first"), json_get_integer(record, "end") - 1,
                  member(arena, record, "file"));
}

static void describe_spare(struct arena *arena, json_t *record, struct buffer *text)
{
    buffer_printf(text, "spare %s %s", member(arena, record, "sandbox"),
                  member(arena, record, "event"));
}

static void describe_erasure(struct arena *arena, json_t *record, struct buffer *text)
{
    const json_t *archive = json_object_get(record, "archive");
    buffer_printf(text, "%s of task %s",
                  timeline_counted(arena, (uint64_t)json_get_integer(record, "stubs"), "record"),
                  member(arena, record, "erased_task"));
    if (archive)
        buffer_printf(text, " in %s", member(arena, archive, "file"));
    if (json_object_get(record, "snapshot"))
        buffer_printf(text, ", and policy %.12s", member(arena, record, "snapshot"));
    buffer_printf(text, ", erased by %s: %s",
                  event_describe_caller(arena, json_object_get(record, "caller")),
                  member(arena, record, "reason"));
}

static void describe_tenant_export(struct arena *arena, json_t *record, struct buffer *text)
{
    buffer_printf(text, "its records were exported by %s",
                  event_describe_caller(arena, json_object_get(record, "caller")));
}

static void describe_unknown(struct arena *arena, json_t *record, struct buffer *text)
{
    fact_list facts = timeline_record(arena, record);
    LIST_EACH (fact, facts)
        buffer_printf(text, "%s%s %s", text->length > 0 ? "; " : "", fact->label, fact->text);
}

typedef void describer(struct arena *arena, json_t *record, struct buffer *text);

static describer *describer_of(const char *type)
{
    static const struct {
        const char *type;
        describer *describe;
    } known[] = {
        {"service", describe_service},    {"refused", describe_refused},
        {"store", describe_store},        {ROTATION_TYPE, describe_rotation},
        {ARCHIVE_TYPE, describe_archive}, {"sandbox", describe_spare},
        {ERASURE_TYPE, describe_erasure}, {TENANT_EXPORT_TYPE, describe_tenant_export},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (text_equal(type, known[i].type))
            return known[i].describe;
    return describe_unknown;
}

const char *event_describe(struct arena *arena, json_t *record)
{
    AUTO_BUFFER struct buffer text = {0};
    describer *describe =
        record_was_erased(record) ? describe_unknown : describer_of(cli_field(record, "type"));
    describe(arena, record, &text);
    if (describe != describe_unknown && json_object_get(record, "message"))
        buffer_printf(&text, ": %s", member(arena, record, "message"));
    return arena_strdup(arena, buffer_text(&text));
}
