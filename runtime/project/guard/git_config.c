#include "runtime/project/guard/git_config.h"

#include <ctype.h>
#include <string.h>

#include "base/text.h"

enum {
    MAX_SECTION_SIZE = 1024 /* each key repeats it */
};

struct config_cursor {
    const char *text;
    size_t length, at;
};

/* The next character. A CRLF, and the end of the text, read as one line feed. */
static char take(struct config_cursor *reader)
{
    if (reader->at == reader->length)
        return '\n';
    char next = reader->text[reader->at++];
    if (next == '\r' && reader->at < reader->length && reader->text[reader->at] == '\n')
        return reader->text[reader->at++];
    return next;
}

static bool is_blank(char character)
{
    return character == ' ' || character == '\t' || character == '\r';
}

static bool is_name_character(char character)
{
    return isascii(character) && (isalnum(character) || character == '-');
}

static void skip_line(struct config_cursor *reader)
{
    while (take(reader) != '\n')
        continue;
}

/* From after the opening bracket. */
static int read_header(struct config_cursor *reader, struct buffer *section)
{
    char next;
    buffer_set_length(section, 0);
    while (is_name_character(next = take(reader)) || next == '.')
        buffer_putc(section, (char)tolower(next));
    if (is_blank(next)) {
        while (is_blank(next))
            next = take(reader);
        if (next != '"')
            return -1;
        buffer_putc(section, '.');
        while ((next = take(reader)) != '"') {
            if (next == '\\')
                next = take(reader);
            if (next == '\n')
                return -1;
            buffer_putc(section, next);
        }
        next = take(reader);
    }
    return next == ']' && section->length > 0 && section->length <= MAX_SECTION_SIZE ? 0 : -1;
}

static int read_escape(struct config_cursor *reader, struct buffer *value)
{
    static const char written[] = "tbn\\\"", meant[] = "\t\b\n\\\"";
    char next = take(reader);
    const char *found = strchr(written, next);
    if (found)
        buffer_putc(value, meant[found - written]);
    return found || next == '\n' ? 0 : -1;
}

/* From after the equals sign to the end of the line. */
static int read_value(struct config_cursor *reader, struct buffer *value)
{
    bool is_quoted = false;
    size_t without_final_blanks = 0;
    for (char next; (next = take(reader)) != '\n';) {
        if (!is_quoted && (next == '#' || next == ';')) {
            skip_line(reader);
            break;
        }
        if (!is_quoted && is_blank(next)) {
            if (value->length > 0)
                buffer_putc(value, next);
            continue;
        }
        if (next == '"')
            is_quoted = !is_quoted;
        else if (next != '\\')
            buffer_putc(value, next);
        else if (read_escape(reader, value) < 0)
            return -1;
        without_final_blanks = value->length;
    }
    buffer_set_length(value, without_final_blanks);
    return is_quoted ? -1 : 0;
}

static int read_setting(struct arena *arena, struct config_cursor *reader, const char *section,
                        struct git_setting *out)
{
    AUTO_BUFFER struct buffer name = {0}, value = {0};
    char next;
    buffer_reserve(&value, 0);
    while (is_name_character(next = take(reader)))
        buffer_putc(&name, (char)tolower(next));
    while (next == ' ' || next == '\t')
        next = take(reader);
    if (next != '\n' && (next != '=' || read_value(reader, &value) < 0))
        return -1;
    out->key = arena_printf(arena, "%s.%s", section, buffer_text(&name));
    out->value = next == '\n' ? "true" : arena_strdup(arena, buffer_text(&value));
    out->end = reader->at;
    return 0;
}

static size_t indentation_start(const char *text, size_t at)
{
    size_t start = at;
    while (start > 0 && is_blank(text[start - 1]))
        start--;
    return start;
}

int git_config_parse(struct arena *arena, const char *text, size_t length, struct git_config *out)
{
    AUTO_BUFFER struct buffer section = {0};
    /* Git would cut a name short at a NUL, and so read another key than this parser. */
    struct config_cursor reader = {text, strnlen(text, length), utf8_bom_length(text, length)};
    size_t header = 0;
    *out = (struct git_config){text, length};
    buffer_reserve(&section, 0);
    while (reader.at < reader.length) {
        size_t at = reader.at;
        char next = take(&reader);
        if (next == '#' || next == ';') {
            skip_line(&reader);
        } else if (next == '[') {
            header = at;
            if (read_header(&reader, &section) < 0)
                return -1;
        } else if (next != '\n' && !is_blank(next)) {
            struct git_setting setting = {.header = header, .start = indentation_start(text, at)};
            reader.at = at;
            if (!isascii(next) || !isalpha(next) || out->settings.count == MAX_GIT_SETTINGS ||
                read_setting(arena, &reader, buffer_text(&section), &setting) < 0)
                return -1;
            /* One before the first header means nothing to git. */
            if (section.length > 0)
                LIST_PUSH(arena, out->settings, setting);
        }
    }
    return reader.length == length ? 0 : -1;
}

bool git_config_has(const struct git_config *config, const struct git_setting *setting)
{
    LIST_EACH (own, config->settings)
        if (text_equal(own->key, setting->key) && text_equal(own->value, setting->value))
            return true;
    return false;
}

static bool is_section_emptied(const struct git_config *config, size_t first)
{
    const struct git_setting *settings = config->settings.items;
    for (size_t i = first; i < config->settings.count; i++)
        if (settings[i].header != settings[first].header || !settings[i].is_removed)
            return settings[i].header != settings[first].header;
    return true;
}

void git_config_format(const struct git_config *config, struct buffer *out)
{
    size_t copied = 0;
    for (size_t i = 0; i < config->settings.count; i++) {
        const struct git_setting *setting = &config->settings.items[i];
        if (!setting->is_removed)
            continue;
        bool is_first = i == 0 || setting[-1].header != setting->header;
        size_t cut = is_first && is_section_emptied(config, i) ? setting->header : setting->start;
        buffer_append(out, config->text + copied, cut - copied);
        copied = setting->end;
    }
    buffer_append(out, config->text + copied, config->length - copied);
}

static void append_quoted(struct buffer *out, const char *text, size_t length)
{
    buffer_putc(out, '"');
    for (size_t i = 0; i < length; i++) {
        if (text[i] == '"' || text[i] == '\\' || text[i] == '\n')
            buffer_putc(out, '\\');
        buffer_append(out, text[i] == '\n' ? "n" : &text[i], 1);
    }
    buffer_putc(out, '"');
}

void git_config_append(struct buffer *out, const struct git_setting *setting,
                       const struct git_setting *previous)
{
    const char *key = setting->key, *value = setting->value;
    const char *first_dot = strchr(key, '.'), *last_dot = strrchr(key, '.');
    size_t header_length = (size_t)(last_dot - key);
    if (out->length > 0 && out->data[out->length - 1] != '\n')
        buffer_putc(out, '\n');
    /* A final backslash would join the next line to the last value. */
    if (out->length > 2 && memchr(out->data + out->length - 3, '\\', 2))
        buffer_putc(out, '\n');
    if (!previous || strrchr(previous->key, '.') != previous->key + header_length ||
        strncmp(previous->key, key, header_length) != 0) {
        buffer_printf(out, "[%.*s", (int)(first_dot - key), key);
        if (last_dot > first_dot) {
            buffer_putc(out, ' ');
            append_quoted(out, first_dot + 1, (size_t)(last_dot - first_dot - 1));
        }
        buffer_puts(out, "]\n");
    }
    buffer_printf(out, "\t%s = ", last_dot + 1);
    if (strpbrk(value, " \t\r\n\"\\#;"))
        append_quoted(out, value, strlen(value));
    else
        buffer_puts(out, value);
    buffer_putc(out, '\n');
}

const char *git_without_line_ends(struct arena *arena, const struct buffer *text)
{
    size_t length = text->length;
    while (length > 0 && (text->data[length - 1] == '\n' || text->data[length - 1] == '\r'))
        length--;
    return arena_strndup(arena, buffer_text(text), length);
}
