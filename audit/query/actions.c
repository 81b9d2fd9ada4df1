#include "audit/query/actions.h"

#include <string.h>
#include <strings.h>

#include "audit/format/record.h"
#include "base/text.h"

bool action_has_command(const json_t *record)
{
    return text_equal(json_get_string(record, "type"), "exec") ||
           (record_state(record) == STATE_CREATED && !json_object_get(record, "cell"));
}

bool record_is_action(const json_t *record)
{
    return json_object_get(record, "caller") || action_has_command(record) ||
           record_state(record) == STATE_CREATED;
}

/* A cell that the service did not open has one caller. */
const json_t *action_caller(const json_t *record, const json_t *task)
{
    const json_t *own = json_object_get(record, "caller");
    const json_t *opener = json_object_get(task, "caller");
    return !own && json_object_get(opener, "uid") ? opener : own;
}

bool action_may_lack_its_token(const json_t *record, const json_t *task)
{
    const json_t *caller = action_caller(record, task);
    return !caller || (json_object_get(caller, "uid") && !json_object_get(record, "tenant_seq"));
}

bool action_has_label(const json_t *record, const char *wanted)
{
    size_t key_length = strcspn(wanted, "=");
    const json_t *value = json_object_getn(json_object_get(record, "labels"), wanted, key_length);
    return wanted[key_length] ? text_equal(json_string_value(value), wanted + key_length + 1)
                              : value != NULL;
}

static bool was_sent_with(const json_t *record, const char *token)
{
    const char *sent = json_get_string(json_object_get(record, "caller"), "token");
    return sent && strcasecmp(sent, token) == 0;
}

bool action_has_token(const json_t *record, const char *token)
{
    const json_t *examples = json_object_get(record, "examples");
    for (size_t i = 0; i < json_array_size(examples); i++)
        if (was_sent_with(json_array_get(examples, i), token))
            return true;
    return was_sent_with(record, token);
}

bool action_command_contains(const json_t *record, const char *text)
{
    AUTO_BUFFER struct buffer plain = {0};
    AUTO_BUFFER struct buffer quoted = {0};
    const json_t *command = json_object_get(record, "command");
    for (size_t i = 0; i < json_array_size(command); i++) {
        buffer_puts(&plain, i > 0 ? " " : "");
        buffer_puts(&quoted, i > 0 ? " " : "");
        size_t start = plain.length;
        json_bytes_decode(json_array_get(command, i), &plain);
        text_append_shell_word(&quoted, buffer_text(&plain) + start);
    }
    return memmem(buffer_text(&plain), plain.length, text, strlen(text)) ||
           strstr(buffer_text(&quoted), text);
}
