/* The lines of an `agent` block. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/fs/path.h"
#include "compiler/policy/agent.h"
#include "compiler/resolve/resolver.h"

enum agent_line {
    LINE_COMMAND,
    LINE_SEARCH,
    LINE_INSTALL,
    LINE_LOGIN,
    LINE_KEY,
    LINE_FILE
};

struct agent_entry {
    enum agent_line line;
    const char *name; /* a folder, a credential or a file; NULL for the other lines */
    string_list words;
};

static int put(struct reader *reader, const char *name, const struct atom *list)
{
    struct agent_entry *line = arena_alloc(reader->arena, sizeof *line);
    *line = (struct agent_entry){(enum agent_line)reader->verb.variant, name};
    for (; list; list = list->next_in_list)
        LIST_PUSH(reader->arena, line->words, list->text);
    return entry_put(reader,
                     (struct entry){ENTRY_AGENT,
                                    name ? verb_and_string(reader, name) : reader->verb.name,
                                    .span = reader->statement->span, .agent = line});
}

static int read_command(struct reader *reader)
{
    const struct atom *words = take_list(reader, ATOM_STRING, "a program");
    if (!words)
        return -1;
    if (strchr(words->text, '/') && !read_host_path(reader, words))
        return -1;
    if (*words->text)
        return put(reader, NULL, words);
    diagnostics_error(reader->diags, words->span, "the program has no name");
    return help_with_example(reader);
}

static int put_folder(struct reader *reader, const struct atom *string, const void *unused)
{
    (void)unused;
    const char *path = read_host_path(reader, string);
    return path ? put(reader, path, NULL) : -1;
}

static int read_search(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a folder"), put_folder, NULL);
}

static int read_advice(struct reader *reader)
{
    if (reader->removing && !reader->next)
        return put(reader, NULL, NULL);
    const struct atom *text = take_one(reader, ATOM_STRING, "what to tell the user");
    return text ? put(reader, NULL, text) : -1;
}

static int check_variable(struct reader *reader, const struct atom *name, const void *unused)
{
    (void)unused;
    return check_env_name(reader, name);
}

static int read_key(struct reader *reader)
{
    const struct atom *name = take_one(reader, ATOM_WORD, "a credential's name");
    const struct atom *variables = NULL;
    if (!name)
        return -1;
    if (reader->next || !reader->removing) {
        variables = take_list(reader, ATOM_STRING, "a variable's name");
        if (for_each_item(reader, variables, check_variable, NULL) < 0)
            return -1;
    }
    return put(reader, lower_case(reader->arena, name->text), variables);
}

static int check_text(struct reader *reader, const struct atom *line, const void *unused)
{
    (void)unused;
    AUTO_BUFFER struct buffer expanded = {0};
    if (agent_text_expand(line->text, (char *[]){NULL}, &expanded) != EXPANSION_MALFORMED)
        return 0;
    diagnostics_error(reader->diags, line->span, "this text has a '${' that names no variable");
    return diagnostics_help(reader->diags, "write ${NAME}, or ${NAME: -20} for its last 20 bytes; "
                                           "$${ stands for ${ itself");
}

static int read_file(struct reader *reader)
{
    const struct atom *name = take_one(reader, ATOM_STRING, "a path in the agent's home");
    const struct atom *lines = NULL;
    if (!name)
        return -1;
    const char *path = path_clean_relative(reader->arena, name->text);
    if (!path || !*path || *path == '~' || strlen(path) >= PATH_MAX) {
        diagnostics_error(reader->diags, name->span, "'%s' names no file in the agent's home",
                          name->text);
        return diagnostics_help(reader->diags, "write a relative path without '..'");
    }
    if (reader->next || !reader->removing) {
        lines = take_list(reader, ATOM_STRING, "the file's text");
        if (for_each_item(reader, lines, check_text, NULL) < 0)
            return -1;
    }
    return put(reader, path, lines);
}

static const struct verb agent_verbs[] = {
    {"command", read_command, "command \"helper\", \"--no-sandbox\"", 0, LINE_COMMAND},
    {"search", read_search, "search \"~/.helper/bin\"", VERB_REMOVABLE, LINE_SEARCH},
    {"install", read_advice, "install \"npm install -g helper\"", VERB_REMOVABLE, LINE_INSTALL},
    {"login", read_advice, "login \"type /login\"", VERB_REMOVABLE, LINE_LOGIN},
    {"key", read_key, "key model \"HELPER_API_KEY\"", VERB_REMOVABLE, LINE_KEY},
    {"file", read_file, "file \".helper/config\" \"first line\", \"second line\"", VERB_REMOVABLE,
     LINE_FILE},
    {0},
};
const struct block_kind agent_block = {"agent rule", agent_verbs};

static const char *join_lines(struct arena *arena, string_list lines)
{
    AUTO_BUFFER struct buffer text = {0};
    LIST_EACH (line, lines)
        buffer_printf(&text, "%s\n", *line);
    return arena_strdup(arena, buffer_text(&text));
}

/* A later layer's keys come first, and those of one layer in the order written. */
static int compare_keys(const void *left_key, const void *right_key)
{
    const struct agent_key *left = left_key, *right = right_key;
    if (left->layer != right->layer)
        return left->layer > right->layer ? -1 : 1;
    return (int)left->span.offset - (int)right->span.offset;
}

static void copy_line(struct arena *arena, const struct entry *entry, struct policy_agent *agent)
{
    const struct agent_entry *line = entry->agent;
    switch (line->line) {
    case LINE_COMMAND:
        agent->command = line->words;
        break;
    case LINE_SEARCH:
        LIST_PUSH(arena, agent->search, line->name);
        break;
    case LINE_INSTALL:
        agent->install = line->words.items[0];
        break;
    case LINE_LOGIN:
        agent->login = line->words.items[0];
        break;
    case LINE_KEY:
        LIST_PUSH(arena, agent->keys, {line->name, line->words, entry->layer, entry->span});
        break;
    case LINE_FILE:
        LIST_PUSH(arena, agent->files, {line->name, join_lines(arena, line->words)});
        break;
    }
}

const struct policy_agent *agent_from_entries(const struct resolver *resolver)
{
    struct policy_agent *agent = NULL;
    LIST_EACH (entry, resolver->entries) {
        if (entry->kind != ENTRY_AGENT)
            continue;
        agent = agent ? agent : arena_alloc(resolver->arena, sizeof *agent);
        copy_line(resolver->arena, entry, agent);
    }
    if (agent && agent->keys.count > 0)
        qsort(agent->keys.items, agent->keys.count, sizeof *agent->keys.items, compare_keys);
    return agent;
}
