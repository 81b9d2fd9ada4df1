#include "programs/sealcell/cli/command.h"

#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "programs/sealcell/cli/output.h"

typedef LIST(struct option_spec) option_list;

static option_list options_of(struct arena *arena, const struct command *command)
{
    static const struct option_spec common[] = {
        {"json", NULL, "print one JSON object, also for an error"},
        {"help", NULL, "show this help"},
        {0},
    };
    const struct option_spec *tables[] = {
        command->options, command->more_options ? command->more_options(arena) : NULL, common};
    option_list options = {0};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const struct option_spec *spec = tables[i]; spec && spec->name; spec++)
            LIST_PUSH(arena, options, *spec);
    return options;
}

static const char *option_form(struct arena *arena, const struct option_spec *spec)
{
    return arena_printf(arena, "--%s %s", spec->name, spec->value ? spec->value : "");
}

static void print_help(const struct invocation *invocation, FILE *out)
{
    const struct command *command = invocation->command;
    const char *operands = command->subcommands ? "COMMAND" : command->operands;
    fprintf(out, "Usage: %s%s%s%s\n\n%s.\n", invocation->path, command->run ? " [OPTION]..." : "",
            operands ? " " : "", operands ? operands : "", command->summary);
    if (command->details)
        fprintf(out, "\n%s\n", command->details);
    fputs(command->run ? "\nOptions:\n" : "\nCommands:\n", out);
    for (const struct command *const *sub = command->subcommands; sub && *sub; sub++)
        fprintf(out, "  %-12s%s\n", (*sub)->name, (*sub)->summary);
    option_list options = command->run ? options_of(invocation->arena, command) : (option_list){0};
    int width = 0;
    LIST_EACH (spec, options)
        width = MAX(width, (int)strlen(option_form(invocation->arena, spec)));
    LIST_EACH (spec, options)
        fprintf(out, "  %-*s  %s\n", width, option_form(invocation->arena, spec), spec->help);
    fprintf(out, "\nExample:\n  %s\n", command->example);
}

static int unknown_word(const struct invocation *invocation, const char *kind, const char *dashes,
                        const struct suggestion *suggestion, struct error *err)
{
    error_set(err, "unknown %s '%s%s'", kind, dashes, suggestion->typed);
    if (suggestion->best)
        return error_remedy(err, "did you mean '%s%s'?", dashes, suggestion->best);
    return error_remedy(err, "see '%s --help'", invocation->path);
}

/* Takes the option at (*words)[0], and its value. */
static int take_option(struct invocation *invocation, const option_list *options, char ***words,
                       struct error *err)
{
    const char *word = text_equal(**words, "-h") ? "--help" : **words;
    LIST_EACH (spec, *options)
        if (text_equal(spec->short_form, word))
            word = arena_printf(invocation->arena, "--%s", spec->name);
    const char *dashes = word[1] == '-' ? "--" : "-";
    const char *value = strchr(word, '=');
    const char *start = word + strlen(dashes);
    const char *name = arena_strndup(invocation->arena, start, strcspn(start, "="));
    struct suggestion suggestion = {.typed = name};
    LIST_EACH (spec, *options) {
        suggestion_offer(&suggestion, spec->name);
        if (word[1] != '-' || !text_equal(spec->name, name))
            continue;
        if (value && !spec->value)
            return error_set(err, "--%s takes no value", name);
        if (!value && spec->value && (!(*words)[1] || text_equal((*words)[1], "--")))
            return error_set(err, "--%s needs a value: --%s %s", name, name, spec->value);
        value = value ? value + 1 : spec->value ? *++*words : "";
        if (spec->value && !spec->repeatable && option_value(invocation, name))
            return error_set(err, "--%s is given twice", name);
        LIST_PUSH(invocation->arena, invocation->options, {spec->name, value});
        return 0;
    }
    for (const struct foreign_option *foreign = invocation->command->foreign_options;
         foreign && foreign->name; foreign++)
        if (text_equal(foreign->name, name))
            return error_set(err, "unknown option '%s%s'; %s", dashes, name, foreign->advice);
    if (word[1] != '-')
        return error_set(err, "unknown option '%s'; see '%s --help'", word, invocation->path);
    return unknown_word(invocation, "option", dashes, &suggestion, err);
}

static int parse_words(struct invocation *invocation, char **words, struct error *err)
{
    option_list options = options_of(invocation->arena, invocation->command);
    bool options_ended = false;
    for (; *words; words++) {
        if (!options_ended && text_equal(*words, "--")) {
            options_ended = true;
        } else if (!options_ended && (*words)[0] == '-' && (*words)[1]) {
            if (take_option(invocation, &options, &words, err) < 0)
                return -1;
        } else {
            LIST_PUSH(invocation->arena, invocation->operands, *words);
            options_ended |= invocation->command->operands_end_options;
        }
    }
    return 0;
}

static bool is_own_option(const struct command *command, const char *word)
{
    for (const struct option_spec *spec = command->options; spec->name; spec++)
        if (text_starts_with(word, "--") && strcspn(word + 2, "=") == strlen(spec->name) &&
            text_starts_with(word + 2, spec->name))
            return true;
    return false;
}

int command_take_own_options(struct invocation *invocation, char ***words, struct error *err)
{
    option_list options = options_of(invocation->arena, invocation->command);
    for (; **words && is_own_option(invocation->command, **words); ++*words)
        if (take_option(invocation, &options, words, err) < 0)
            return -1;
    return 0;
}

static int check_operands(const struct invocation *invocation, struct error *err)
{
    const struct command *command = invocation->command;
    if (invocation->operands.count < command->fewest_operands)
        return error_set(err, "missing %s; for example: %s", command->operands, command->example);
    if (invocation->operands.count > command->max_operands)
        return error_set(err, "unexpected argument '%s'; see '%s --help'",
                         invocation->operands.items[command->max_operands], invocation->path);
    return 0;
}

static int run_leaf(struct invocation *invocation, char **words)
{
    struct error err;
    int parsed = parse_words(invocation, words, &err);
    if (parsed == 0) {
        invocation->json = option_value(invocation, "json");
        if (option_value(invocation, "help")) {
            print_help(invocation, stdout);
            return EXIT_YES;
        }
        if (check_operands(invocation, &err) == 0)
            return invocation->command->run(invocation);
    }
    error_classify(&err, ERROR_INVALID_USAGE);
    return cli_fail(invocation, &err);
}

/* Usage errors honour --json even where parsing stops short of it. */
static bool asks_for_json(char **words)
{
    for (; *words && !text_equal(*words, "--"); words++)
        if (text_equal(*words, "--json") || text_starts_with(*words, "--request"))
            return true;
    return false;
}

static const struct command *find_subcommand(const struct command *group, const char *name)
{
    for (const struct command *const *sub = group->subcommands; sub && *sub; sub++)
        if (text_equal((*sub)->name, name))
            return *sub;
    return NULL;
}

/* A name that just one group has, as "audit verify", is likelier meant than a misspelling. */
static int fail_on_unknown_command(const struct invocation *invocation, const char *word)
{
    struct suggestion suggestion = {.typed = word};
    string_list nested = {0};
    for (const struct command *const *sub = invocation->command->subcommands; *sub; sub++) {
        suggestion_offer(&suggestion, (*sub)->name);
        if (find_subcommand(*sub, word))
            LIST_PUSH(invocation->arena, nested,
                      arena_printf(invocation->arena, "%s %s", (*sub)->name, word));
    }
    if (nested.count == 1)
        suggestion.best = nested.items[0];
    struct error err;
    unknown_word(invocation, "command", "", &suggestion, &err);
    error_classify(&err, ERROR_INVALID_USAGE);
    return cli_fail(invocation, &err);
}

static int dispatch(struct invocation *invocation, char **words)
{
    bool wants_help = false;
    for (; *words && invocation->command->subcommands; words++) {
        if (text_equal(*words, "help") || text_equal(*words, "--help") ||
            text_equal(*words, "-h")) {
            wants_help = true;
            continue;
        }
        const struct command *sub = find_subcommand(invocation->command, *words);
        if (!sub && wants_help && **words == '-')
            break;
        if (!sub)
            return fail_on_unknown_command(invocation, *words);
        invocation->command = sub;
        invocation->path = arena_printf(invocation->arena, "%s %s", invocation->path, *words);
    }
    if (invocation->command->run && !wants_help)
        return run_leaf(invocation, words);
    print_help(invocation, wants_help ? stdout : stderr);
    return wants_help ? EXIT_YES : EXIT_CANNOT_TELL;
}

int command_dispatch(const struct command *root, int argc, char **argv)
{
    AUTO_ARENA struct arena arena = {0};
    char **words = argv + (argc > 0);
    struct invocation invocation = {
        .arena = &arena, .command = root, .path = root->name, .json = asks_for_json(words)};
    int status = dispatch(&invocation, words);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    struct error err;
    error_errno(&err, "cannot write the output");
    invocation.json = false;
    return cli_fail(&invocation, &err);
}

const char *option_value(const struct invocation *invocation, const char *name)
{
    LIST_EACH (given, invocation->options)
        if (text_equal(given->name, name))
            return given->value;
    return NULL;
}

string_list option_values(const struct invocation *invocation, const char *name)
{
    string_list values = {0};
    LIST_EACH (given, invocation->options)
        if (text_equal(given->name, name))
            LIST_PUSH(invocation->arena, values, given->value);
    return values;
}
