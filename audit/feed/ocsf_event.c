#include "audit/feed/ocsf_event.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "audit/format/record.h"
#include "audit/format/timestamp.h"
#include "base/memory.h"
#include "base/text.h"

static const struct class_names {
    enum ocsf_class class;
    const char *name, *category;
} class_names[] = {
    {OCSF_BASE_EVENT, "Base Event", "Uncategorized"},
    {OCSF_FILE_ACTIVITY, "File System Activity", "System Activity"},
    {OCSF_PROCESS_ACTIVITY, "Process Activity", "System Activity"},
    {OCSF_ENTITY_MANAGEMENT, "Entity Management", "Identity & Access Management"},
    {OCSF_NETWORK_ACTIVITY, "Network Activity", "Network Activity"},
    {OCSF_HTTP_ACTIVITY, "HTTP Activity", "Network Activity"},
    {OCSF_APPLICATION_LIFECYCLE, "Application Lifecycle", "Application Activity"},
    {OCSF_API_ACTIVITY, "API Activity", "Application Activity"},
};

json_t *ocsf_event(enum ocsf_class class, int activity, const char *name)
{
    const struct class_names *names = class_names;
    while (names->class != class)
        names++;
    int uid = (int)class;
    json_t *event =
        json_pack("{s:i, s:s, s:i, s:s, s:i, s:s*, s:i}", "class_uid", uid, "class_name",
                  names->name, "category_uid", uid / 1000, "category_name", names->category,
                  "activity_id", activity, "activity_name", name, "type_uid", uid * 100 + activity);
    ocsf_set_severity(event, OCSF_INFORMATIONAL);
    return event;
}

void ocsf_set(json_t *object, const char *key, json_t *owned_value)
{
    if (owned_value)
        json_object_set_new(object, key, owned_value);
}

/* An enumeration's number goes with its caption. */
static void set_enum(json_t *event, const char *id_key, int id, const char *key,
                     const char *caption)
{
    json_object_set_new(event, id_key, json_integer(id));
    json_object_set_new(event, key, json_string(caption));
}

void ocsf_set_severity(json_t *event, enum ocsf_severity severity)
{
    static const char *const captions[] = {"Unknown", "Informational", "Low", "Medium", "High"};
    set_enum(event, "severity_id", (int)severity, "severity", captions[severity]);
}

void ocsf_set_status(json_t *event, bool is_success, const json_t *detail)
{
    set_enum(event, "status_id", is_success ? 1 : 2, "status", is_success ? "Success" : "Failure");
    if (json_is_string(detail))
        json_object_set_new(event, "status_detail", json_deep_copy(detail));
}

void ocsf_set_decision(json_t *event, bool is_allowed)
{
    int id = is_allowed ? 1 : 2;
    set_enum(event, "action_id", id, "action", is_allowed ? "Allowed" : "Denied");
    set_enum(event, "disposition_id", id, "disposition", is_allowed ? "Allowed" : "Blocked");
    if (!is_allowed)
        ocsf_set_severity(event, OCSF_LOW);
}

json_t *ocsf_text(const json_t *object, const char *key)
{
    AUTO_BUFFER struct buffer bytes = {0};
    AUTO_BUFFER struct buffer text = {0};
    if (!json_bytes_decode(json_object_get(object, key), &bytes))
        return NULL;
    utf8_append_repaired(&text, buffer_text(&bytes), bytes.length);
    return json_stringn(buffer_text(&text), text.length);
}

json_t *ocsf_integer(const json_t *object, const char *key)
{
    uint64_t value = 0;
    return record_count(object, key, &value) ? json_integer((json_int_t)value) : NULL;
}

json_t *ocsf_time(const json_t *object, const char *key)
{
    const char *text = record_name(object, key);
    int64_t microseconds = 0;
    return text && timestamp_parse(text, false, &microseconds) ? json_integer(microseconds / 1000)
                                                               : NULL;
}

json_t *ocsf_unmapped(const json_t *object, const char *const *keys)
{
    AUTO_JSON *members = json_object();
    for (; *keys; keys++)
        if (!json_is_null(json_object_get(object, *keys)))
            ocsf_set(members, *keys, json_incref(json_object_get(object, *keys)));
    return json_object_size(members) > 0 ? json_incref(members) : NULL;
}

json_t *ocsf_actor(const json_t *caller)
{
    const json_t *peer = json_object_get(caller, "peer");
    const char *token = record_name(caller, "token");
    json_t *actor = json_pack("{s:s}", "app_name", "sealcell");
    uint64_t number = 0;
    if (token)
        ocsf_set(actor, "session", json_pack("{s:s}", "credential_uid", token));
    if (record_count(peer ? peer : caller, "uid", &number))
        ocsf_set(actor, "user", json_pack("{s:o}", "uid", json_sprintf("%" PRIu64, number)));
    if (record_count(peer, "pid", &number))
        ocsf_set(actor, "process", json_pack("{s:I}", "pid", (json_int_t)number));
    return actor;
}

static json_t *endpoint(const char *host)
{
    struct in6_addr address;
    bool is_address =
        inet_pton(AF_INET, host, &address) > 0 || inet_pton(AF_INET6, host, &address) > 0;
    return json_pack("{s:o, s:o}", "name", json_message(host), is_address ? "ip" : "hostname",
                     json_message(host));
}

json_t *ocsf_peer(const json_t *caller)
{
    const char *address = record_name(json_object_get(caller, "peer"), "address");
    return address ? endpoint(address) : NULL;
}

json_t *ocsf_destination(const char *host_and_port)
{
    AUTO_ARENA struct arena arena = {0};
    char *host = arena_strdup(&arena, host_and_port);
    char *colon = strrchr(host, ':');
    char *end = NULL;
    unsigned long port = colon ? strtoul(colon + 1, &end, 10) : 0;
    bool has_port = colon && end > colon + 1 && !*end && port <= UINT16_MAX;
    if (has_port)
        *colon = '\0';
    size_t length = strlen(host);
    if (length > 2 && host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        host++;
    }
    json_t *destination = endpoint(host);
    ocsf_set(destination, "port", has_port ? json_integer((json_int_t)port) : NULL);
    return destination;
}

static void set_command(json_t *process, const json_t *command)
{
    AUTO_BUFFER struct buffer line = {0};
    for (size_t i = 0; i < json_array_size(command); i++) {
        AUTO_BUFFER struct buffer word = {0};
        json_bytes_decode(json_array_get(command, i), &word);
        const char *text = buffer_text(&word);
        const char *slash = strrchr(text, '/');
        if (i == 0)
            ocsf_set(process, "name", json_message(slash ? slash + 1 : text));
        else
            buffer_putc(&line, ' ');
        text_append_shell_word(&line, text);
    }
    ocsf_set(process, "cmd_line", line.length > 0 ? json_message(line.data) : NULL);
}

json_t *ocsf_process(const json_t *record)
{
    const char *tenant = record_name(record, "tenant");
    const char *task = record_name(record, "task");
    json_t *process =
        json_pack("{s:o}", "uid", json_sprintf("%s/%s", tenant ? tenant : "", task ? task : ""));
    uint64_t exec = 0;
    if (record_count(record, "exec", &exec))
        process = json_pack("{s:o, s:o}", "uid",
                            json_sprintf("%s/%" PRIu64, json_get_string(process, "uid"), exec),
                            "parent_process", process);
    set_command(process, json_object_get(record, "command"));
    ocsf_set(process, "sandbox", ocsf_text(record, "backend"));
    ocsf_set(process, "working_directory", ocsf_text(record, "cwd"));
    return process;
}
