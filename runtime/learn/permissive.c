#include "runtime/learn/permissive.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/fs/path.h"
#include "compiler/compile.h"
#include "compiler/policy/path_search.h"

#define HOST_TMP "/tmp/"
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

/* The name may end at any of several characters, so the longest one that exists is taken. */
static const char *tmp_entry_at(struct arena *arena, const char *mention)
{
    const size_t prefix = strlen(HOST_TMP);
    const char *name = mention + prefix;
    for (size_t length = MIN(strcspn(name, "/*"), NAME_MAX); length > 0; length--) {
        if (!strchr("/ \t\n\"'`;:,&|<>()", name[length]))
            continue;
        struct stat status;
        const char *path = arena_strndup(arena, mention, prefix + length);
        if (lstat(path, &status) == 0)
            return S_ISDIR(status.st_mode) || S_ISREG(status.st_mode) ? path : NULL;
    }
    return NULL;
}

/*
 * The task has a /tmp of its own, so the host's cannot be granted whole. Granting each entry would
 * fail whenever another program removed one, so only those that `text` mentions are granted.
 */
static void append_tmp_rules(struct arena *arena, const char *text, struct buffer *rules)
{
    for (const char *at = text; at && (at = strstr(at, HOST_TMP)); at++) {
        const char *start = at;
        while (start > text && strchr(NAME_LETTERS "./", start[-1]))
            start--;
        /* In /var/tmp/x it is part of another path; in -I/tmp/x it is not. */
        bool is_inner = memchr(start, '/', (size_t)(at - start)) && at[-1] != '/';
        const char *path = is_inner || at[strlen(HOST_TMP)] == '.' ? NULL : tmp_entry_at(arena, at);
        if (!path)
            continue;
        buffer_puts(rules, "filesystem { exec ");
        policy_append_string(rules, path);
        buffer_puts(rules, "; write ");
        policy_append_string(rules, path);
        buffer_puts(rules, " }\n");
    }
}

const struct policy *permissive_policy(struct arena *arena, string_list words,
                                       string_list variables, string_list with,
                                       struct diagnostics *diags)
{
    AUTO_BUFFER struct buffer text = {0};
    buffer_puts(&text, preamble);
    append_write_rules(arena, &text);
    LIST_EACH (word, words)
        append_tmp_rules(arena, *word, &text);
    LIST_EACH (name, variables) {
        append_tmp_rules(arena, getenv(*name), &text);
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
