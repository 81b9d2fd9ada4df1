#include "compiler/policy/agent.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

static const char *value_of(char *const *environment, const char *name, size_t length)
{
    for (; *environment; environment++)
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
            return *environment + length + 1;
    return NULL;
}

static void append_escaped(struct buffer *out, const char *value)
{
    AUTO_JSON *string = json_text(value);
    AUTO_BUFFER struct buffer quoted = {0};
    json_append_canonical(&quoted, string);
    buffer_append(out, quoted.data + 1, quoted.length - 2);
}

/* `*at` is just past a "${", and is left past the "}". */
static enum expansion expand_variable(const char **at, char *const *environment, struct buffer *out)
{
    static const char tail[] = ": -";
    const char *name = *at, *end = name;
    while (isalnum((unsigned char)*end) || *end == '_')
        end++;
    size_t name_length = (size_t)(end - name), kept = SIZE_MAX;
    if (text_starts_with(end, tail) && isdigit((unsigned char)end[strlen(tail)])) {
        char *after;
        kept = strtoul(end + strlen(tail), &after, 10);
        end = after;
    }
    if (name_length == 0 || *end != '}')
        return EXPANSION_MALFORMED;
    *at = end + 1;
    const char *value = value_of(environment, name, name_length);
    if (!value)
        return EXPANSION_LACKS_VARIABLE;
    append_escaped(out, strlen(value) > kept ? value + strlen(value) - kept : value);
    return EXPANSION_DONE;
}

enum expansion agent_text_expand(const char *text, char *const *environment, struct buffer *out)
{
    enum expansion result = EXPANSION_DONE;
    while (*text && result != EXPANSION_MALFORMED) {
        if (text_starts_with(text, "$${")) {
            buffer_puts(out, "${");
            text += strlen("$${");
        } else if (text_starts_with(text, "${")) {
            text += strlen("${");
            enum expansion step = expand_variable(&text, environment, out);
            result = step == EXPANSION_DONE ? result : step;
        } else {
            buffer_putc(out, *text++);
        }
    }
    return result;
}

const struct credential *agent_key_credential(const struct policy *policy,
                                              const struct agent_key *key)
{
    LIST_EACH (credential, policy->credentials)
        if (text_equal(credential->name, key->credential))
            return credential;
    return NULL;
}
