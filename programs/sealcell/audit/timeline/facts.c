#include "programs/sealcell/audit/timeline/facts.h"

#include "base/text.h"

void timeline_tell(struct timeline *timeline, const char *label, const char *text)
{
    LIST_PUSH(timeline->arena, timeline->facts,
              {text_equal(label, timeline->label) ? "" : label, text});
    timeline->label = label;
}

const char *timeline_member(const struct timeline *timeline, const json_t *object, const char *key)
{
    return timeline_value(timeline->arena, json_object_get(object, key));
}

void timeline_tell_labels(struct timeline *timeline, const char *heading, json_t *labels)
{
    const char *key;
    const json_t *value;
    json_object_foreach (labels, key, value) {
        AUTO_JSON *name = json_string(key);
        timeline_tell(timeline, heading,
                      arena_printf(timeline->arena, "%s=%s", timeline_value(timeline->arena, name),
                                   timeline_value(timeline->arena, value)));
    }
}
