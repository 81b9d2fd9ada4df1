#include "programs/libsealcell/call.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "programs/libsealcell/failure.h"

void call_free(struct program_call *call)
{
    for (size_t i = 0; i < call->count; i++)
        free(call->words[i]);
    free(call->words);
    free(call->program);
    free(call->state);
}

void call_add(struct program_call *call, const char *format, ...)
{
    char **words = reallocarray(call->words, call->count + 2, sizeof *words);
    if (!words) {
        call->failure = ENOMEM;
        return;
    }
    call->words = words;
    va_list args;
    va_start(args, format);
    if (vasprintf(&words[call->count], format, args) < 0)
        call->failure = ENOMEM;
    else
        call->count++;
    va_end(args);
    words[call->count] = NULL;
}

void call_add_all(struct program_call *call, const char *const *words)
{
    for (; words && *words; words++)
        call_add(call, "%s", *words);
}

static char *make_absolute(struct program_call *call, const char *path)
{
    char *dir = *path == '/' ? NULL : getcwd(NULL, 0);
    char *absolute = NULL;
    if (*path != '/' && !dir) {
        call->failure = errno;
    } else if (asprintf(&absolute, "%s%s%s", dir ? dir : "", dir ? "/" : "", path) < 0) {
        call->failure = ENOMEM;
        absolute = NULL;
    }
    free(dir);
    return absolute;
}

void call_add_absolute(struct program_call *call, const char *path)
{
    char *absolute = make_absolute(call, path);
    if (absolute)
        call_add(call, "%s", absolute);
    free(absolute);
}

static void set_path(struct program_call *call, char **setting, const char *path)
{
    free(*setting);
    *setting = path ? make_absolute(call, path) : NULL;
}

void call_inherit(struct program_call *call, const struct program_call *from)
{
    set_path(call, &call->program, from->program);
    set_path(call, &call->state, from->state);
    call_add_all(call, (const char *const *)from->words);
    if (from->failure)
        call->failure = from->failure;
}

bool option_is_among(const char *option, const char *const *names)
{
    size_t length = strcspn(option, "=");
    for (; *names; names++)
        if (strlen(*names) == length && strncmp(option, *names, length) == 0)
            return true;
    return false;
}

static bool is_named(const char *option, const char *name)
{
    return option_is_among(option, (const char *const[]){name, NULL});
}

/* Returns what is wrong with it, or NULL. */
static const char *take_option(struct program_call *call, const char *option,
                               bool (*is_allowed)(const char *option))
{
    /* A flag that lacked its value would take the next word for it. */
    static const char *const switches[] = {"no-network", "trace", "record", "dsse", NULL};
    const char *value = strchr(option, '=');
    bool is_setting = is_named(option, "program") || is_named(option, "state");
    if (*option < 'a' || *option > 'z')
        return "must be name=value, without dashes";
    if (!is_setting && !is_allowed(option))
        return "does not go with this function";
    if (value ? is_setting && !value[1] : !option_is_among(option, switches))
        return "needs a value, as in name=value";
    if (value && is_setting) {
        set_path(call, is_named(option, "program") ? &call->program : &call->state, value + 1);
    } else if (value && is_named(option, "stdin")) {
        call->input = value + 1;
        call->input_length = strlen(call->input);
    } else {
        call_add(call, "--%s", option);
    }
    return NULL;
}

int call_take_options(struct program_call *call, const char *const *options,
                      bool (*is_allowed)(const char *option), sealcell_error *error)
{
    for (; options && *options; options++) {
        const char *fault = take_option(call, *options, is_allowed);
        if (fault) {
            failure_set(error, "invalid_usage", "the option '%.100s' %s", *options, fault);
            return -1;
        }
    }
    return 0;
}
