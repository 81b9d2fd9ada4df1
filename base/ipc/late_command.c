#include "base/ipc/late_command.h"

#include <errno.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_BYTES = 128 * 1024,
    MAX_WORDS = 4096 /* of the command and the whole environment together */
};

/* The command's words follow it, and then the variables, each ending in a NUL. */
struct late_header {
    uint32_t length, word_count;
};

static size_t count_words(char *const *words)
{
    size_t count = 0;
    while (words[count])
        count++;
    return count;
}

static size_t measure(char *const *argv, string_list variables)
{
    size_t length = 0;
    for (; *argv; argv++)
        length += strlen(*argv) + 1;
    LIST_EACH (variable, variables)
        length += strlen(*variable) + 1;
    return length;
}

bool late_command_fits(char *const *argv, string_list variables, char *const *environment)
{
    size_t merged = variables.count > 0 ? variables.count + count_words(environment) : 0;
    return measure(argv, variables) <= MAX_BYTES && count_words(argv) + merged <= MAX_WORDS;
}

void late_command_encode(char *const *argv, string_list variables, struct buffer *out)
{
    const struct late_header header = {(uint32_t)measure(argv, variables),
                                       (uint32_t)count_words(argv)};
    buffer_append(out, &header, sizeof header);
    for (; *argv; argv++)
        buffer_append(out, *argv, strlen(*argv) + 1);
    LIST_EACH (variable, variables)
        buffer_append(out, *variable, strlen(*variable) + 1);
}

static bool read_exactly(int fd, char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, bytes + at, length - at));
        if (got <= 0)
            return false;
        at += (size_t)got;
    }
    return true;
}

/* Appends to the first `given` variables those of `environment` that have other names. */
static bool merge(char **variables, size_t given, size_t room, char *const *environment)
{
    size_t count = given;
    for (; *environment; environment++) {
        size_t name_length = strcspn(*environment, "=") + 1, at = 0;
        while (at < given && strncmp(variables[at], *environment, name_length) != 0)
            at++;
        if (at < given)
            continue;
        if (count == room)
            return false;
        variables[count++] = *environment;
    }
    return true;
}

char *const *late_command_read(int fd, char ***environment)
{
    static char bytes[MAX_BYTES];
    static char *words[MAX_WORDS + 2]; /* the command, NULL, the environment, NULL */
    struct late_header header;
    if (!read_exactly(fd, (char *)&header, sizeof header) || header.length == 0 ||
        header.length > MAX_BYTES || !read_exactly(fd, bytes, header.length) ||
        bytes[header.length - 1] != '\0')
        return NULL;
    size_t count = 0;
    for (size_t at = 0; at < header.length; at += strlen(bytes + at) + 1, count++) {
        if (count == MAX_WORDS)
            return NULL;
        words[count + (count >= header.word_count)] = bytes + at;
    }
    if (header.word_count == 0 || header.word_count > count)
        return NULL;
    if (count == header.word_count)
        return words;
    char **variables = words + header.word_count + 1;
    if (!merge(variables, count - header.word_count, MAX_WORDS - header.word_count, *environment))
        return NULL;
    *environment = variables;
    return words;
}
