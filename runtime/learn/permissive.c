#include "runtime/learn/permissive.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "compiler/compile.h"
#include "compiler/policy/path_search.h"

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

/* No name ends in .invalid. The rule opens those ports, and the proxy is told to take any name. */
static const char preamble[] = "filesystem { exec \"/\" }\n"
                               "network { allow \"*.invalid\" port 22, 80, 443 }\n"
                               "syscalls {\n"
                               "    allow @debug, @keyring, @namespace, @numa, clone, personality\n"
                               "    allow socket if arg0 == AF_NETLINK\n"
                               "}\n";

static const char *const writable[] = {"~",    "/home",      "/media",   "/mnt",
                                       "/opt", "/var/cache", "/var/tmp", "/srv"};

static void append_write_rules(struct arena *arena, struct buffer *text)
{
    for (size_t i = 0; i < COUNT_OF(writable); i++) {
        char real[PATH_MAX];
        const char *path = expand_home(arena, writable[i]);
        if (!path || !realpath(path, real) || text_equal(real, "/") || text_equal(real, "/tmp"))
            continue;
        buffer_puts(text, "filesystem { write ");
        policy_append_string(text, real);
        buffer_puts(text, " }\n");
    }
}

const struct policy *permissive_policy(struct arena *arena, string_list variables, string_list with,
                                       struct diagnostics *diags)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_puts(&text, preamble);
    append_write_rules(arena, &text);
    LIST_EACH (name, variables) {
        buffer_puts(&text, "env { pass ");
        policy_append_string(&text, *name);
        buffer_puts(&text, " }\n");
    }
    string_list layers = {0};
    LIST_PUSH(arena, layers, arena_strdup(arena, text.data));
    LIST_EACH (layer, with)
        LIST_PUSH(arena, layers, *layer);
    const struct policy *loaded = policy_load(arena, LEARNED_BASE, &layers, diags);
    if (!loaded)
        return NULL;
    struct policy *named = arena_alloc(arena, sizeof *named);
    *named = *loaded;
    named->name = "learning";
    return named;
}

static bool is_the_tasks_own(const char *name)
{
    static const char *const own[] = {"HOME",  "LANG", "LOGNAME", "OLDPWD", "PATH", "PWD",
                                      "SHLVL", "TERM", "TMPDIR",  "TZ",     "USER", "_"};
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (text_equal(name, own[i]))
            return true;
    return text_starts_with(name, "SEALCELL_");
}

void add_mentioned_variables(struct arena *arena, string_list words, string_list *variables)
{
    LIST_EACH (word, words) {
        for (const char *at = *word; (at = strchr(at, '$'));) {
            at += at[1] == '{' ? 2 : 1;
            const char *name = arena_strndup(arena, at, strspn(at, NAME_LETTERS));
            bool is_new = getenv(name) && !is_the_tasks_own(name);
            LIST_EACH (known, *variables)
                is_new &= !text_equal(*known, name);
            if (is_new)
                LIST_PUSH(arena, *variables, name);
        }
    }
}
