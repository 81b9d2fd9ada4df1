/*
 * From syntax trees to a resolved policy. Private to this folder.
 *
 * A policy is a stack of layers: its ancestors, its own file, then each --with text. Every
 * statement of a layer becomes entries, or strikes out inherited ones. Entries of all kinds are
 * sorted, merged and replaced alike, and only then copied into struct policy.
 */
#pragma once

#include "compiler/policy/policy.h"
#include "policy-lang/tree.h"

enum entry_kind {
    ENTRY_FLAG,
    ENTRY_PATH,
    ENTRY_WORKSPACE,
    ENTRY_COMMAND,
    ENTRY_SYSCALL,
    ENTRY_NETWORK,
    ENTRY_LISTEN,
    ENTRY_ARTIFACT,
    ENTRY_ARTIFACT_RELEASE,
    ENTRY_PROJECT_ALLOW,
    ENTRY_WITHIN,
    ENTRY_EXPECTATION,
    ENTRY_CREDENTIAL,
    ENTRY_CREDENTIAL_REQUEST,
    /* From here on a subject has one value, which replaces an inherited one. */
    ENTRY_CREDENTIAL_SOURCE,
    ENTRY_CREDENTIAL_HEADER,
    ENTRY_CREDENTIAL_BUDGET,
    ENTRY_CREDENTIAL_SIZE,
    ENTRY_CREDENTIAL_REVOKE,
    ENTRY_CREDENTIAL_REFRESH,
    ENTRY_CREDENTIAL_PLACEHOLDER,
    ENTRY_AGENT,
    ENTRY_ENV,
    ENTRY_LIMIT,
    ENTRY_ARTIFACT_SIZE,
    ENTRY_THREAT,
    ENTRY_ISOLATION,
    ENTRY_IMAGE,
    ENTRY_VERSION
};

struct limit_setting {
    enum limit_id id;
    struct limit limit;
    struct policy_flag kills;
};

struct entry {
    enum entry_kind kind;
    const char *subject; /* what `remove` must name: "deny ptrace" */
    /* Canonical text of what tells entries of one subject apart. `remove` may leave any NULL. */
    const char *details[3];
    const char *credential; /* the name of the block that holds it */
    struct span span;
    unsigned layer;
    bool removed;
    union {
        size_t flag_offset; /* in struct policy */
        struct path_rule path;
        struct workspace_rule workspace;
        struct command_rule command;
        struct syscall_rule syscall;
        struct network_rule network;
        struct listen_rule listen;
        struct request_rule request;
        struct credential_source source;
        struct credential_header header;
        struct env_rule env;
        struct expectation expectation;
        struct limit_setting setting;
        struct limit quantity;
        const struct policy *ceiling;
        const struct agent_entry *agent;
        string_list words;
        const char *text;
        int choice;
    };
};

struct resolver {
    struct arena *arena;
    struct diagnostics *diags;
    struct loader *loader;
    const struct open_file *file; /* NULL in a text that is no file */
    const struct atom *parent;    /* what this layer extends */
    LIST(struct entry) entries;   /* the inherited ones come first, sorted */
    repeated_rule_list repeats;
    size_t inherited, rules_read;
    unsigned layer;
    bool may_feign_success; /* `errno 0` */
    /* Set after an error, to suppress follow-on errors about rules that are missing. */
    bool inherited_is_partial, rules_are_partial;
};

struct reader;

enum {
    VERB_REMOVABLE = 1,
    VERB_TAKES_CONDITION = 2,
    VERB_CHECKED_AS_A_WHOLE = 4 /* an error in it sets rules_are_partial */
};

/* The word that starts a statement. */
struct verb {
    const char *name; /* NULL ends a table */
    int (*read)(struct reader *reader);
    const char *example;
    unsigned flags;
    int variant; /* for verbs that share a function */
    const struct block_kind *block;
};

/* One statement, being read from left to right. */
struct reader {
    struct resolver *resolver;
    struct arena *arena;
    struct diagnostics *diags;
    const struct statement *statement;
    struct verb verb;
    const struct atom *last, *next;
    const char *credential;
    bool removing;
};

struct block_kind {
    const char *noun; /* "limit", as in "unknown limit" */
    const struct verb *verbs;
    /* Instead of `verbs`, where another table has the names. */
    struct verb (*verb_at)(size_t index);
};

extern const struct block_kind top_level, filesystem_block, commands_block, env_block,
    artifacts_block, limits_block, audit_block, terminal_block, project_block, syscalls_block,
    network_block, credential_block, agent_block;

/* load.c */
const struct policy *load_ceiling(struct resolver *resolver, const struct atom *reference);

/* statements.c */
void read_statements(struct resolver *resolver, const struct block_kind *block,
                     const struct statement *first, const char *credential);
/* The string that the first well-formed `extends` names, or NULL. */
const struct atom *find_parent(const struct statement *first);

/* reader.c. A function that returns NULL or -1 has reported why. */
bool atom_is(const struct atom *atom, const char *keyword);
/* Whether text is letters, digits and that punctuation, and not empty. */
bool has_only(const char *text, const char *punctuation);
const char *lower_case(struct arena *arena, const char *text);
const char *upper_case(struct arena *arena, const char *text);
bool take_keyword(struct reader *reader, const char *keyword);
/* `what` completes "expected ...". */
const struct atom *take_list(struct reader *reader, enum atom_kind kind, const char *what);
const struct atom *take_one(struct reader *reader, enum atom_kind kind, const char *what);
/* The index of a word among `choices`, which ends in NULL. */
int match_choice(struct reader *reader, const struct atom *word, const char *what,
                 const char *const *choices);
int take_choice(struct reader *reader, const char *what, const char *const *choices);
int take_quantity(struct reader *reader, const struct limit_kind *kind, struct limit *out);
int expected(struct reader *reader, const char *what);
int help_with_example(struct reader *reader);
/* Calls `read` on every item, also after one fails. */
int for_each_item(struct reader *reader, const struct atom *list,
                  int (*read)(struct reader *, const struct atom *, const void *),
                  const void *shared);
/* "VERB "text"", for an entry's subject. */
const char *verb_and_string(const struct reader *reader, const char *text);

/* entries.c */
/* Adds the entry, or under `remove` strikes out the inherited ones that it matches. */
int entry_put(struct reader *reader, struct entry entry);
int entry_put_flag(struct reader *reader, const char *subject, size_t offset, struct span span);
void entries_end_layer(struct resolver *resolver);
void entries_copy(const struct resolver *resolver, struct policy *policy);

/* agent.c. NULL without such a line. */
const struct policy_agent *agent_from_entries(const struct resolver *resolver);

/* blocks.c */
const char *read_host_path(struct reader *reader, const struct atom *string);
int check_env_name(struct reader *reader, const struct atom *string);

/* condition.c. Operands are sorted, so that conditions that differ only in order are equal. */
const struct condition *read_condition(struct reader *reader);

/* expect.c */
int read_expect(struct reader *reader);

/* network.c */
/* A list of HTTP methods, in any case. */
const struct atom *take_methods(struct reader *reader);
/* Makes a method rule that lacks only its method. */
int read_url(struct reader *reader, const struct atom *url, struct network_rule *rule);

/* credential.c */
int read_credential_name(struct reader *reader);
void credentials_check(const struct policy *policy, struct diagnostics *diags);
