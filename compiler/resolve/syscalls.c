/* The rules of a syscalls block. */
#include <errno.h>
#include <stdlib.h>

#include "compiler/policy/text.h"
#include "compiler/resolve/resolver.h"
#include "compiler/seccomp/table.h"

enum {
    MAX_ERRNO = 4095
};

static int read_errno(struct reader *reader, int *value)
{
    bool numeric = reader->next && reader->next->kind == ATOM_NUMBER;
    const struct atom *atom = take_one(reader, numeric ? ATOM_NUMBER : ATOM_WORD, "an errno");
    if (!atom)
        return -1;
    if (numeric) {
        char *end;
        long number = strtol(atom->text, &end, 10);
        if (*end || number < (reader->resolver->may_feign_success ? 0 : 1) || number > MAX_ERRNO)
            return diagnostics_error(reader->diags, atom->span,
                                     "an errno is a name such as EACCES, or from 1 to %d",
                                     MAX_ERRNO);
        *value = (int)number;
        return 0;
    }
    struct suggestion suggestion = {.typed = upper_case(reader->arena, atom->text)};
    if (errno_value_of(suggestion.typed, value))
        return 0;
    errno_name_suggest(&suggestion);
    diagnostics_error(reader->diags, atom->span, "unknown errno '%s'", atom->text);
    diagnostics_suggest(reader->diags, &suggestion);
    return -1;
}

static int check_name(struct reader *reader, const struct atom *word, const void *unused)
{
    (void)unused;
    struct suggestion suggestion = {.typed = lower_case(reader->arena, word->text)};
    if (syscall_name_is_known(suggestion.typed))
        return 0;
    diagnostics_error(reader->diags, word->span, "unknown %s '%s'",
                      *word->text == '@' ? "group" : "syscall", word->text);
    if (!reader->diags->newest_was_dropped)
        syscall_name_suggest(&suggestion);
    diagnostics_suggest(reader->diags, &suggestion);
    return -1;
}

static int put_rule(struct reader *reader, const struct atom *word, const void *shared)
{
    struct entry entry = *(const struct entry *)shared;
    entry.syscall.name = lower_case(reader->arena, word->text);
    entry.span = entry.syscall.span = word->span;
    entry.subject = arena_printf(reader->arena, "%s %s", reader->verb.name, entry.syscall.name);
    return entry_put(reader, entry);
}

static int read_outcome(struct reader *reader, struct entry *entry)
{
    struct syscall_rule *rule = &entry->syscall;
    rule->action = (enum syscall_action)reader->verb.variant;
    rule->errno_value = rule->action == SYSCALL_DENY ? EPERM : 0;
    if (take_keyword(reader, "errno")) {
        if (rule->action != SYSCALL_DENY)
            return diagnostics_error(reader->diags, reader->last->span,
                                     "only 'deny' takes an errno");
        if (read_errno(reader, &rule->errno_value) < 0)
            return -1;
    } else if (reader->removing) {
        return 0;
    }
    entry->details[1] = arena_printf(reader->arena, "%d", rule->errno_value);
    return 0;
}

static int read_rule(struct reader *reader)
{
    struct entry entry = {ENTRY_SYSCALL};
    const struct atom *names = take_list(reader, ATOM_WORD, "a syscall or a group");
    bool valid = for_each_item(reader, names, check_name, NULL) == 0;
    valid = names && read_outcome(reader, &entry) == 0 && valid;
    if (reader->statement->condition) {
        entry.syscall.condition = read_condition(reader);
        if (!entry.syscall.condition)
            return -1;
        entry.details[0] = condition_key(reader->arena, entry.syscall.condition);
    }
    return valid ? for_each_item(reader, names, put_rule, &entry) : -1;
}

#define RULE (VERB_REMOVABLE | VERB_TAKES_CONDITION)

static const struct verb syscall_verbs[] = {
    {"allow", read_rule, "allow ptrace, @mount", RULE, SYSCALL_ALLOW},
    {"deny", read_rule, "deny link, linkat errno EACCES", RULE, SYSCALL_DENY},
    {"kill", read_rule, "kill ptrace, @module", RULE, SYSCALL_KILL},
    {0},
};
const struct block_kind syscalls_block = {"syscall rule", syscall_verbs};
