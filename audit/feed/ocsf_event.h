/*
 * The parts of OCSF events. A record may lack any member, having been erased or written by another
 * release, so each function takes NULL or a value of any type. Each returns a new value, or NULL
 * for one to leave out.
 */
#pragma once

#include "base/json.h"

enum ocsf_class {
    OCSF_BASE_EVENT = 0,
    OCSF_FILE_ACTIVITY = 1001,
    OCSF_PROCESS_ACTIVITY = 1007,
    OCSF_ENTITY_MANAGEMENT = 3004,
    OCSF_NETWORK_ACTIVITY = 4001,
    OCSF_HTTP_ACTIVITY = 4002,
    OCSF_APPLICATION_LIFECYCLE = 6002,
    OCSF_API_ACTIVITY = 6003
};

enum {
    OCSF_OTHER = 99 /* in any enumeration */
};

enum ocsf_severity {
    OCSF_INFORMATIONAL = 1,
    OCSF_LOW,
    OCSF_MEDIUM,
    OCSF_HIGH
};

/* `name` is the schema's caption of the activity, or for OCSF_OTHER our own word for it. */
json_t *ocsf_event(enum ocsf_class class, int activity, const char *name);
void ocsf_set(json_t *object, const char *key, json_t *owned_value);
void ocsf_set_severity(json_t *event, enum ocsf_severity severity);
void ocsf_set_status(json_t *event, bool is_success, const json_t *detail);
void ocsf_set_decision(json_t *event, bool is_allowed);

/* Of a member: text, with bytes that are not UTF-8 replaced; an integer; a time in milliseconds. */
json_t *ocsf_text(const json_t *object, const char *key);
json_t *ocsf_integer(const json_t *object, const char *key);
json_t *ocsf_time(const json_t *object, const char *key);
/* Those of the members in `keys`, which ends in NULL, that the object has. */
json_t *ocsf_unmapped(const json_t *object, const char *const *keys);

json_t *ocsf_actor(const json_t *caller); /* never NULL */
json_t *ocsf_peer(const json_t *caller);
json_t *ocsf_process(const json_t *record); /* of a task, or of a cell's command */
json_t *ocsf_destination(const char *host_and_port);

/* ocsf_items.c: a new array of the events for what a record lists. */
json_t *ocsf_listed_events(const json_t *record);
