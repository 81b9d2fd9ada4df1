#include "compiler/policy/text.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "base/fs/path.h"
#include "compiler/policy/path_search.h"
#include "compiler/seccomp/table.h"

const char *const isolation_names[] = {"process", "namespace", "gvisor", "microvm", NULL};
const char *const threat_names[] = {NULL, "low", "medium", "high", "critical", NULL};
const char *const syscall_action_names[] = {"allow", "deny", "kill"};
const char *const comparison_symbols[] = {"==", "!=", "<", "<=", ">", ">="};

const char *isolation_name(enum isolation isolation)
{
    return isolation_names[isolation];
}

enum isolation threat_least_isolation(enum threat threat)
{
    if (threat == THREAT_CRITICAL)
        return ISOLATION_MICROVM;
    return threat == THREAT_HIGH ? ISOLATION_GVISOR : ISOLATION_PROCESS;
}

const char *threat_name(enum threat threat)
{
    return threat_names[threat];
}

const char *path_access_name(enum path_access access)
{
    static const char *const names[] = {"read", "exec", "write", "deny", "readonly"};
    return names[access];
}

static void append_operand(struct buffer *out, uint64_t value, const char *spelling)
{
    if (spelling)
        buffer_puts(out, spelling);
    else
        buffer_printf(out, value < 10 ? "%" PRIu64 : "0x%" PRIx64, value);
}

static void append_condition(struct buffer *out, const struct condition *condition, bool as_written)
{
    if (condition->kind == CONDITION_COMPARE) {
        buffer_printf(out, "arg%u", condition->argument);
        if (condition->mask != UINT64_MAX) {
            buffer_puts(out, " & ");
            append_operand(out, condition->mask, as_written ? condition->mask_text : NULL);
        }
        buffer_printf(out, " %s ", comparison_symbols[condition->comparison]);
        append_operand(out, condition->value, as_written ? condition->value_text : NULL);
        return;
    }
    const struct condition *sides[] = {condition->left, condition->right};
    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        bool bracketed = condition->kind == CONDITION_AND && sides[i]->kind == CONDITION_OR;
        if (i > 0)
            buffer_puts(out, condition->kind == CONDITION_AND ? " and " : " or ");
        buffer_puts(out, bracketed ? "(" : "");
        append_condition(out, sides[i], as_written);
        buffer_puts(out, bracketed ? ")" : "");
    }
}

const char *condition_key(struct arena *arena, const struct condition *condition)
{
    AUTO_BUFFER struct buffer text = {0};
    append_condition(&text, condition, false);
    return arena_strdup(arena, buffer_text(&text));
}

void syscall_rule_format(const struct syscall_rule *rule, struct buffer *out)
{
    buffer_printf(out, "%s %s", syscall_action_names[rule->action], rule->name);
    if (rule->action == SYSCALL_DENY && rule->errno_value != EPERM) {
        const char *name = errno_name_of(rule->errno_value);
        if (name)
            buffer_printf(out, " errno %s", name);
        else
            buffer_printf(out, " errno %d", rule->errno_value);
    }
    if (rule->condition) {
        buffer_puts(out, " if ");
        append_condition(out, rule->condition, true);
    }
}

void policy_append_string(struct buffer *out, const char *text)
{
    AUTO_BUFFER struct buffer shown = {0};
    buffer_putc(out, '"');
    for (size_t left = strlen(text), size; left > 0; text += size, left -= size) {
        uint32_t character;
        size = utf8_decode(text, left, &character);
        size += size == 0;
        buffer_set_length(&shown, 0);
        text_append_printable(&shown, text, size);
        if (*text == '"' || *text == '\\')
            buffer_printf(out, "\\%c", *text);
        else if (!text_starts_with(shown.data, "\\u"))
            buffer_append(out, shown.data, shown.length);
        else /* The language has no \u. */
            for (size_t i = 0; i < size; i++)
                buffer_printf(out, "\\x%02x", (unsigned char)text[i]);
    }
    buffer_putc(out, '"');
}

const char *path_rule_text(struct arena *arena, enum path_access access, const char *path)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%s ", path_access_name(access));
    policy_append_string(&text, path);
    return arena_strdup(arena, text.data);
}

const char *suggested_rule_text(struct arena *arena, enum path_access access, const char *path)
{
    const char *home = caller_home(arena);
    if (home && home[1] && path_is_within(path, home))
        path = arena_printf(arena, "~%s", path + strlen(home));
    return path_rule_text(arena, access, path);
}
