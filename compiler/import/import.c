/* Writing the imported policy, and checking what was written. */
#include <errno.h>
#include <string.h>

#include "compiler/import/importer.h"
#include "compiler/policy/policy.h"
#include "compiler/policy/text.h"
#include "compiler/resolve/load.h"
#include "compiler/seccomp/filter.h"
#include "policy-lang/format.h"
#include "policy-lang/profiles.h"

enum {
    COMMENT_WIDTH = 80, /* a comment's line ends at the first space past this */
    MAX_COMMENT_LENGTH = 4096
};

static const char surroundings[] =
    "version 1\n"
    "threat medium\n"
    "isolation namespace\n\n"
    "# As in the medium profile. Extending it would also bring in its syscall rules.\n"
    "env {\nset \"LANG\" \"C.UTF-8\"\npass \"TERM\", \"COLORTERM\", \"NO_COLOR\", \"TZ\"\n}\n"
    "artifacts { allow \"**\"; size 1GiB }\n"
    "limits { wall 1h; grace 2s; memory 4GiB; pids 1024; disk 2GiB; files 500000 }\n\n";

/* The list of secrets that an input leaves out is long, so it is copied from the profile's text. */
static void append_surroundings(struct buffer *out)
{
    const char *block = strstr(profile_named("medium")->text, "filesystem {\n");
    buffer_printf(out, "%s%.*s\n}\n\n", surroundings, (int)(strstr(block, "\n}\n") - block), block);
}

/* Escapes whatever could end the comment, for the scanner or in an editor. */
static void append_comment(struct buffer *out, const char *text)
{
    size_t line_start = out->length, length = strnlen(text, MAX_COMMENT_LENGTH);
    buffer_puts(out, "# ");
    for (size_t at = 0, size; at < length; at += size) {
        uint32_t character = 0;
        size = utf8_decode(text + at, length - at, &character);
        size += size == 0;
        if (character == ' ' && out->length - line_start > COMMENT_WIDTH) {
            line_start = out->length;
            buffer_puts(out, "\n#   ");
        } else if (character == 0x2028 || character == 0x2029) {
            buffer_printf(out, "\\u%04x", character);
        } else {
            text_append_printable(out, text + at, size);
        }
    }
    buffer_puts(out, text[length] ? "...\n" : "\n");
}

/* One statement, for all the calls that are treated alike. */
struct line {
    const struct import_rule *rule;
    const char *ending, *comment;
    string_list names;
};

static const char *ending_of(struct arena *arena, const struct import_rule *rule)
{
    int number = rule->outcome.errno_value;
    const char *name = errno_name_of(number), *ending = "";
    if (rule->outcome.action == SYSCALL_DENY && number != EPERM)
        ending = name ? arena_printf(arena, " errno %s", name)
                      : arena_printf(arena, " errno %d", number);
    if (!rule->condition)
        return ending;
    return arena_printf(arena, "%s %s %s", ending, rule->unless ? "unless" : "if",
                        condition_key(arena, rule->condition));
}

static void append_line(struct buffer *out, const struct line *line)
{
    if (*line->comment)
        append_comment(out, line->comment);
    buffer_puts(out, syscall_action_names[line->rule->outcome.action]);
    LIST_EACH (name, line->names)
        buffer_printf(out, "%s %s", name == line->names.items ? "" : ",", *name);
    buffer_printf(out, "%s\n", line->ending);
}

static void append_rules(struct arena *arena, struct buffer *out, const import_rule_list *rules,
                         enum syscall_action action, bool conditional)
{
    LIST(struct line) lines = {0};
    LIST_EACH (rule, *rules) {
        if (rule->outcome.action != action || (rule->condition != NULL) != conditional)
            continue;
        struct line wanted = {rule, ending_of(arena, rule), rule->comment ? rule->comment : ""};
        size_t at = 0;
        while (at < lines.count && !(text_equal(lines.items[at].ending, wanted.ending) &&
                                     text_equal(lines.items[at].comment, wanted.comment)))
            at++;
        if (at == lines.count)
            LIST_PUSH(arena, lines, wanted);
        LIST_PUSH(arena, lines.items[at].names, rule->call->name);
    }
    LIST_EACH (line, lines)
        append_line(out, line);
    buffer_putc(out, '\n');
}

static const char *syscalls_block(struct importer *importer)
{
    import_rule_list rules = import_merge(importer);
    AUTO_BUFFER struct buffer block = {0};
    buffer_puts(&block, "syscalls {\n");
    for (enum syscall_action action = SYSCALL_ALLOW; action <= SYSCALL_KILL; action++) {
        append_rules(importer->arena, &block, &rules, action, false);
        append_rules(importer->arena, &block, &rules, action, true);
    }
    buffer_puts(&block, "}\n");
    return arena_strdup(importer->arena, block.data);
}

static int refuse(const struct diagnostics *diags, struct error *err)
{
    const struct diagnostic *first = diags->list.items;
    while (!first->is_error)
        first++;
    return error_set(err, "it makes no valid policy: %s", first->message);
}

int import_seccomp(struct arena *arena, const char *name, const struct buffer *bytes,
                   struct imported *out, struct error *err)
{
    struct importer importer = {.arena = arena, .err = err};
    AUTO_JSON *document = profile_parse(bytes, err);
    if (!document || import_profile(&importer, document) < 0)
        return -1;
    const char *block = syscalls_block(&importer);
    struct diagnostics diags = {.arena = arena};
    syscall_rule_list rules = {0};
    if (policy_load_syscalls(arena, name, block, &rules, &diags) < 0 ||
        syscall_rules_check(&rules, &diags) < 0)
        return refuse(&diags, err);

    AUTO_BUFFER struct buffer text = {0};
    append_comment(
        &text, arena_printf(arena, "The seccomp profile %s, imported for " NATIVE_ARCH ".", name));
    buffer_puts(&text, importer.notes.count ? "#\n" : "");
    LIST_EACH (note, importer.notes)
        append_comment(&text, arena_printf(arena, "%s: %s", note->kind, note->message));
    append_surroundings(&text);
    buffer_puts(&text, block);
    *out = (struct imported){policy_format(arena, name, text.data, text.length, &diags),
                             importer.notes};
    return out->text ? 0 : refuse(&diags, err);
}
