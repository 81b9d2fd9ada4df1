/* Labels: what a caller says of its task or cell. They are recorded, and decide nothing. */
#pragma once

#include "base/json.h"
#include "base/memory.h"

enum {
    MAX_LABELS = 32,
    MAX_LABEL_KEY_LENGTH = 128,
    MAX_LABEL_VALUE_LENGTH = 1024
};

struct request_label {
    const char *key, *value;
};
typedef LIST(struct request_label) label_list;

/* Each of these adds to `labels`, and refuses a key that is there already. */
int labels_add_json(struct arena *arena, label_list *labels, json_t *object, struct error *err);
int labels_add_text(struct arena *arena, label_list *labels, const char *key_and_value,
                    struct error *err);

json_t *labels_to_json(const label_list *labels); /* a new object; NULL if there are none */
/* Whether such an object meets every item of `filters`, an array of "KEY=VALUE" and "KEY". */
bool labels_match(const json_t *labels, const json_t *filters);
