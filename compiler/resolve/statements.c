/* Finding each statement's verb, and the statements that stand outside any block. */
#include <ctype.h>
#include <string.h>

#include "compiler/policy/text.h"
#include "compiler/resolve/resolver.h"
#include "policy-lang/profiles.h"

static int read_version(struct reader *reader)
{
    const struct atom *number = take_one(reader, ATOM_NUMBER, "a version number");
    if (!number)
        return -1;
    if (!text_equal(number->text, "1")) {
        diagnostics_error(reader->diags, number->span, "unknown language version %s", number->text);
        return diagnostics_help(reader->diags, "this build of sealcell reads version 1");
    }
    return entry_put(reader,
                     (struct entry){ENTRY_VERSION, "version", .span = reader->statement->span});
}

const struct atom *find_parent(const struct statement *first)
{
    for (; first; first = first->next) {
        const struct atom *name = atom_is(first->atoms, "extends") ? first->atoms->next : NULL;
        if (name && name->kind == ATOM_STRING)
            return name;
    }
    return NULL;
}

/* The parent is loaded before any statement is read, so this only checks the line. */
static int read_extends(struct reader *reader)
{
    const struct atom *name = take_one(reader, ATOM_STRING, "a profile or a path");
    const struct atom *parent = reader->resolver->parent;
    if (!name || name == parent)
        return name ? 0 : -1;
    if (name->span.source->is_fragment) {
        diagnostics_error(reader->diags, name->span, "a fragment cannot hold 'extends'");
        return diagnostics_help(reader->diags, "move the line to the policy that includes it");
    }
    if (!parent) {
        diagnostics_error(reader->diags, name->span, "--with cannot hold 'extends'");
        return diagnostics_help(reader->diags, "it already extends the policy that --policy names");
    }
    diagnostics_error(reader->diags, name->span, "extends is set twice");
    return diagnostics_help(reader->diags, "a policy has one parent, and line %u names it",
                            parent->span.line);
}

static int check_fragment_name(struct reader *reader, const struct atom *name, const void *unused)
{
    (void)unused;
    if (!profile_named(name->text))
        return 0;
    diagnostics_error(reader->diags, name->span, "'%s' is a profile, not a fragment", name->text);
    return diagnostics_help(reader->diags, "write: extends \"%s\"; or \"./%s\" for a file",
                            name->text, name->text);
}

/* Fragments too are loaded before any statement is read. */
static int read_include(struct reader *reader)
{
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a fragment's name or a path"),
                         check_fragment_name, NULL);
}

static int read_within(struct reader *reader)
{
    const struct atom *name = take_one(reader, ATOM_STRING, "a profile or a path");
    const struct policy *ceiling = name ? load_ceiling(reader->resolver, name) : NULL;
    if (!ceiling)
        return -1;
    return entry_put(reader, (struct entry){ENTRY_WITHIN, ceiling->sha256,
                                            .span = reader->statement->span, .ceiling = ceiling});
}

static int read_level(struct reader *reader)
{
    enum entry_kind kind = (enum entry_kind)reader->verb.variant;
    int choice = kind == ENTRY_THREAT
                     ? take_choice(reader, "a threat level", threat_names + THREAT_LOW)
                     : take_choice(reader, "an isolation level", isolation_names);
    if (choice < 0)
        return -1;
    return entry_put(reader,
                     (struct entry){kind, reader->verb.name, .span = reader->statement->span,
                                    .choice = kind == ENTRY_THREAT ? choice + THREAT_LOW : choice});
}

static bool is_image_name(const char *text)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-/:";
    static const char marker[] = "@sha256:";
    size_t length = strspn(text, allowed);
    if (!isalnum((unsigned char)*text))
        return false;
    if (!text_starts_with(text + length, marker))
        return !text[length];
    const char *digest = text + length + strlen(marker);
    return strlen(digest) == SHA256_HEX_SIZE - 1 && !digest[strspn(digest, "0123456789abcdef")];
}

static int read_image(struct reader *reader)
{
    struct entry entry = {ENTRY_IMAGE, "image", .span = reader->statement->span};
    if (reader->removing && !reader->next)
        return entry_put(reader, entry);
    const struct atom *name = take_one(reader, ATOM_STRING, "an image");
    if (!name)
        return -1;
    if (!is_image_name(name->text)) {
        diagnostics_error(reader->diags, name->span, "'%s' is not an image's name", name->text);
        return diagnostics_help(reader->diags, "write NAME, NAME:TAG, or NAME@sha256: and 64 "
                                               "lower-case hex digits");
    }
    entry.details[0] = entry.text = name->text;
    return entry_put(reader, entry);
}

static int read_user(struct reader *reader)
{
    static const char *const users[] = {"root", NULL};
    if (take_choice(reader, "'root'", users) < 0)
        return -1;
    return entry_put_flag(reader, "user root", offsetof(struct policy, appears_as_root),
                          reader->statement->span);
}

static int read_writable(struct reader *reader)
{
    static const char *const things[] = {"image", NULL};
    if (take_choice(reader, "'image'", things) < 0)
        return -1;
    return entry_put_flag(reader, "writable image", offsetof(struct policy, writable_image),
                          reader->statement->span);
}

static int read_accept(struct reader *reader)
{
    static const char *const kinds[] = {"weaker", "emulation", NULL};
    static const char *const weaker[] = {"limits", "isolation", NULL};
    struct span span = reader->statement->span;
    int choice = take_choice(reader, "'weaker limits', 'weaker isolation' or 'emulation'", kinds);
    if (choice == 1)
        return entry_put_flag(reader, "accept emulation", offsetof(struct policy, accept_emulation),
                              span);
    if (choice < 0 || (choice = take_choice(reader, "'limits' or 'isolation'", weaker)) < 0)
        return -1;
    if (choice == 0)
        return entry_put_flag(reader, "accept weaker limits",
                              offsetof(struct policy, accept_weaker_limits), span);
    return entry_put_flag(reader, "accept weaker isolation",
                          offsetof(struct policy, accept_weaker_isolation), span);
}

#define WHOLE VERB_CHECKED_AS_A_WHOLE

static const struct verb top_level_verbs[] = {
    {"version", read_version, "version 1"},
    {"extends", read_extends, "extends \"medium\"", WHOLE},
    {"include", read_include, "include \"git\", \"team.policy\"", WHOLE},
    {"within", read_within, "within \"ceiling.policy\""},
    {"threat", read_level, "threat medium", .variant = ENTRY_THREAT},
    {"isolation", read_level, "isolation namespace", .variant = ENTRY_ISOLATION},
    {"image", read_image, "image \"python:3\"", VERB_REMOVABLE},
    {"writable", read_writable, "writable image", VERB_REMOVABLE},
    {"user", read_user, "user root", VERB_REMOVABLE},
    {"accept", read_accept, "accept weaker limits", VERB_REMOVABLE},
    {"expect", read_expect, "expect deny read \"~/.ssh\"", VERB_REMOVABLE},
    {"filesystem", NULL, "filesystem { read \"/srv/data\" }", .block = &filesystem_block},
    {"commands", NULL, "commands { allow \"make\" }", .block = &commands_block},
    {"syscalls", NULL, "syscalls { allow ptrace }", WHOLE, .block = &syscalls_block},
    {"network", NULL, "network { allow \"example.org\" port 443 }", WHOLE, .block = &network_block},
    {"credential", read_credential_name, "credential forge { ... }", WHOLE | VERB_REMOVABLE,
     .block = &credential_block},
    {"env", NULL, "env { pass \"CI\" }", .block = &env_block},
    {"limits", NULL, "limits { wall 30s }", .block = &limits_block},
    {"artifacts", NULL, "artifacts { allow \"dist/**\" }", .block = &artifacts_block},
    {"audit", NULL, "audit { command digest }", .block = &audit_block},
    {"terminal", NULL, "terminal { allow clipboard }", .block = &terminal_block},
    {"project", NULL, "project { allow \".vscode\" }", .block = &project_block},
    {"agent", NULL, "agent { command \"helper\" }", .block = &agent_block},
    {0},
};

const struct block_kind top_level = {"statement", top_level_verbs};

static struct verb verb_at(const struct block_kind *block, size_t index)
{
    return block->verb_at ? block->verb_at(index) : block->verbs[index];
}

/* The result has no name where the block has no such verb. */
static struct verb find_verb(const struct block_kind *block, const struct atom *word)
{
    for (size_t i = 0;; i++) {
        struct verb verb = verb_at(block, i);
        if (!verb.name || atom_is(word, verb.name))
            return verb;
    }
}

static int help_with_home_block(struct reader *reader, const struct atom *word)
{
    const struct verb *home = NULL;
    for (const struct verb *outer = top_level_verbs; outer->name; outer++) {
        if (!outer->block || !find_verb(outer->block, word).name)
            continue;
        if (home)
            return diagnostics_help(
                reader->diags, "'%s' belongs in a block, such as syscalls { ... }", word->text);
        home = outer;
    }
    if (!home)
        return 0;
    return diagnostics_help(reader->diags, "'%s' belongs in a block: %s { ... }", word->text,
                            home->name);
}

static int unknown_verb(struct reader *reader, const struct block_kind *block)
{
    const struct atom *word = reader->next;
    if (!word)
        return diagnostics_error(reader->diags, reader->last->span,
                                 "expected a rule after 'remove'");
    diagnostics_error(reader->diags, word->span, "unknown %s '%s'", block->noun, word->text);
    if (reader->diags->newest_was_dropped)
        return -1;
    if (block != &top_level && find_verb(&top_level, word).name)
        return diagnostics_help(reader->diags, "'%s' belongs outside any block", word->text);
    if (block == &top_level && help_with_home_block(reader, word) < 0)
        return -1;
    struct suggestion suggestion = {.typed = word->text};
    AUTO_BUFFER struct buffer all = {0};
    for (size_t i = 0; verb_at(block, i).name; i++) {
        const char *name = verb_at(block, i).name;
        suggestion_offer(&suggestion, name);
        buffer_printf(&all, "%s%s", i == 0 ? "" : verb_at(block, i + 1).name ? ", " : " or ", name);
    }
    suggestion_offer(&suggestion, "remove");
    if (!diagnostics_suggest(reader->diags, &suggestion))
        diagnostics_help(reader->diags, "write %s", buffer_text(&all));
    return -1;
}

static int cannot_remove(struct reader *reader, const struct block_kind *block)
{
    const char *name = reader->verb.name;
    diagnostics_error(reader->diags, reader->last->span, "'%s' cannot be removed", name);
    if (text_equal(name, "within"))
        return diagnostics_help(reader->diags, "a ceiling binds every policy that inherits it");
    if (text_equal(name, "include"))
        return diagnostics_help(reader->diags, "remove the fragment's rules one by one");
    if (reader->verb.block)
        return diagnostics_help(reader->diags, "put 'remove' before a rule inside the block");
    if (block == &limits_block && !text_equal(name, "grace"))
        return diagnostics_help(reader->diags, "to lift the limit, write: %s unlimited", name);
    return diagnostics_help(reader->diags, "a new value replaces the inherited one");
}

static int check_shape(struct reader *reader, const struct block_kind *block)
{
    const struct statement *statement = reader->statement;
    const struct verb *verb = &reader->verb;
    if (reader->removing && !(verb->flags & VERB_REMOVABLE))
        return cannot_remove(reader, block);
    if (statement->condition && !(verb->flags & VERB_TAKES_CONDITION))
        return diagnostics_error(reader->diags, statement->condition->span,
                                 "only a syscall rule takes a condition");
    if (statement->has_block == (verb->block && !reader->removing))
        return 0;
    diagnostics_error(reader->diags, statement->span,
                      statement->has_block ? "'%s%s' takes no block" : "'%s%s' needs a block",
                      reader->removing ? "remove " : "", verb->name);
    return reader->removing ? -1 : help_with_example(reader);
}

static int read_statement(struct reader *reader, const struct block_kind *block)
{
    reader->removing = take_keyword(reader, "remove");
    reader->verb = find_verb(block, reader->next);
    const struct verb *verb = &reader->verb;
    if (!verb->name)
        return unknown_verb(reader, block);
    take_keyword(reader, verb->name);
    if (check_shape(reader, block) < 0 || (verb->read && verb->read(reader) < 0))
        return -1;
    if (reader->next && reader->next->kind == reader->last->kind && (verb->flags & VERB_REMOVABLE))
        return expected(reader, "a comma or the end of the statement");
    if (reader->next)
        return expected(reader, verb->block ? "'{'" : "the end of the statement");
    if (reader->statement->has_block)
        read_statements(reader->resolver, verb->block, reader->statement->body, reader->credential);
    return 0;
}

static bool has_syntax_error(const struct statement *statement)
{
    for (; statement; statement = statement->next)
        if (!statement->atoms)
            return true;
    return false;
}

void read_statements(struct resolver *resolver, const struct block_kind *block,
                     const struct statement *first, const char *credential)
{
    for (const struct statement *statement = first; statement; statement = statement->next) {
        struct reader reader = {
            .resolver = resolver,
            .arena = resolver->arena,
            .diags = resolver->diags,
            .statement = statement,
            .next = statement->atoms,
            .credential = credential,
        };
        size_t errors_before = resolver->diags->error_count;
        if (statement->atoms)
            read_statement(&reader, block);
        bool failed = resolver->diags->error_count > errors_before || !statement->atoms ||
                      has_syntax_error(statement->body);
        if (failed && block == &top_level && (!reader.verb.name || (reader.verb.flags & WHOLE)))
            resolver->rules_are_partial = true;
    }
}
