/* Commands and their options as tables, from which parsing, validation and --help all read. */
#pragma once

#include <stdbool.h>

#include "base/memory.h"

/* Exit statuses of every command but `run`. */
enum {
    EXIT_YES = 0,
    EXIT_NO = 1,
    EXIT_CANNOT_TELL = 2
};

struct option_spec {
    const char *name;  /* without "--"; NULL ends the table */
    const char *value; /* "FILE", or NULL for a switch */
    const char *help;
    bool repeatable;
    const char *short_form; /* "-w", or NULL */
};

/* An option that similar tools have, and what does its job here. */
struct foreign_option {
    const char *name; /* NULL ends the table */
    const char *advice;
};

struct given_option {
    const char *name;
    const char *value; /* "" for a switch */
};

struct invocation {
    struct arena *arena;
    const struct command *command;
    const char *path; /* "sealcell audit verify" */
    bool json;        /* every command takes --json and --help */
    LIST(struct given_option) options;
    string_list operands;
};

struct command {
    const char *name;
    const char *summary;
    const char *operands; /* as shown in the usage line */
    size_t fewest_operands, max_operands;
    bool operands_end_options; /* the first operand starts a command line of its own */
    const char *details;       /* a paragraph for --help; may be NULL */
    const char *example;
    const struct option_spec *options;                              /* may be NULL */
    const struct option_spec *(*more_options)(struct arena *arena); /* built from another table */
    const struct foreign_option *foreign_options;                   /* may be NULL */
    int failure_status; /* for bad usage and cli_fail; 0 means EXIT_CANNOT_TELL */

    int (*run)(const struct invocation *invocation); /* returns the exit status */
    const struct command *const *subcommands;        /* instead of `run`; NULL ends it */
};

/* Finds the command that the arguments name, checks its options, and runs it. */
int command_dispatch(const struct command *root, int argc, char **argv);

/* Takes the leading words that are among the command's `options`, and leaves `words` past them. */
int command_take_own_options(struct invocation *invocation, char ***words, struct error *err);

const char *option_value(const struct invocation *invocation, const char *name); /* or NULL */
string_list option_values(const struct invocation *invocation, const char *name);
