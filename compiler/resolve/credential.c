/* The rules of a credential block. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "base/slice.h"
#include "compiler/network/rule_index.h"
#include "compiler/resolve/resolver.h"

enum {
    MAX_NAME_LENGTH = 64
};

int read_credential_name(struct reader *reader)
{
    const struct atom *name = take_one(reader, ATOM_WORD, "the credential's name");
    if (!name)
        return -1;
    if (!has_only(name->text, "_") || strlen(name->text) > MAX_NAME_LENGTH) {
        diagnostics_error(reader->diags, name->span, "'%s' cannot name a credential", name->text);
        return diagnostics_help(reader->diags, "use up to %d letters, digits and '_'",
                                MAX_NAME_LENGTH);
    }
    reader->credential = lower_case(reader->arena, name->text);
    const char *subject = arena_printf(reader->arena, "credential %s", reader->credential);
    return entry_put(reader,
                     (struct entry){ENTRY_CREDENTIAL, subject, .span = reader->statement->span});
}

static int read_command(struct reader *reader, string_list *words)
{
    const struct atom *program = take_list(reader, ATOM_STRING, "a program");
    if (!program)
        return -1;
    if (!*program->text)
        return diagnostics_error(reader->diags, program->span, "the program's name is empty");
    for (const struct atom *word = program; word; word = word->next_in_list)
        LIST_PUSH(reader->arena, *words, word->text);
    return 0;
}

static int read_from(struct reader *reader)
{
    enum {
        FROM_ENV,
        FROM_FILE,
        FROM_COMMAND
    };
    static const char *const kinds[] = {"env", "file", "command", NULL};
    int kind = take_choice(reader, "env, file or command", kinds);
    if (kind < 0)
        return -1;
    struct entry entry = {ENTRY_CREDENTIAL_SOURCE, "from", .span = reader->statement->span,
                          .source = {kinds[kind]}};
    if (kind == FROM_COMMAND)
        return read_command(reader, &entry.source.words) < 0 ? -1 : entry_put(reader, entry);
    const struct atom *string = take_one(reader, ATOM_STRING, "a name or a path");
    if (!string || (kind == FROM_ENV && check_env_name(reader, string) < 0))
        return -1;
    const char *text = kind == FROM_FILE ? read_host_path(reader, string) : string->text;
    if (!text)
        return -1;
    LIST_PUSH(reader->arena, entry.source.words, text);
    return entry_put(reader, entry);
}

static int read_revoke(struct reader *reader)
{
    if (!take_keyword(reader, "command"))
        return expected(reader, "'command'");
    struct entry entry = {ENTRY_CREDENTIAL_REVOKE, "revoke", .span = reader->statement->span,
                          .words = {0}};
    return read_command(reader, &entry.words) < 0 ? -1 : entry_put(reader, entry);
}

static int check_header_name(struct reader *reader, const struct atom *name)
{
    static const char *const reserved[] = {"host",
                                           "content-length",
                                           "transfer-encoding",
                                           "connection",
                                           "keep-alive",
                                           "upgrade",
                                           "te",
                                           "trailer",
                                           "expect",
                                           "proxy-connection",
                                           "proxy-authorization",
                                           "content-encoding",
                                           "accept-encoding",
                                           "range",
                                           "if-range"};
    if (!has_only(name->text, "!#$%&'*+-.^_`|~")) {
        diagnostics_error(reader->diags, name->span, "'%s' is not a header's name", name->text);
        return help_with_example(reader);
    }
    for (size_t i = 0; i < COUNT_OF(reserved); i++) {
        if (strcasecmp(name->text, reserved[i]) != 0)
            continue;
        diagnostics_error(reader->diags, name->span,
                          "'%s' frames or routes a request, so it cannot carry a secret",
                          name->text);
        return help_with_example(reader);
    }
    return 0;
}

static int check_no_controls(struct reader *reader, const struct atom *string)
{
    for (const char *at = string->text; *at; at++)
        if (iscntrl((unsigned char)*at))
            return diagnostics_error(reader->diags, string->span,
                                     "a header cannot hold a control character");
    return 0;
}

static int put_header(struct reader *reader, struct credential_header header)
{
    return entry_put(reader, (struct entry){ENTRY_CREDENTIAL_HEADER, "header",
                                            .span = reader->statement->span, .header = header});
}

static int read_header(struct reader *reader)
{
    const struct atom *name = take_one(reader, ATOM_STRING, "a header's name");
    const struct atom *value = name ? take_one(reader, ATOM_STRING, "the header's value") : NULL;
    if (!value || check_header_name(reader, name) < 0 || check_no_controls(reader, value) < 0)
        return -1;
    const char *slot = strstr(value->text, "{}");
    if (!slot || strstr(slot + 1, "{}")) {
        diagnostics_error(reader->diags, value->span,
                          "the value needs one '{}', which stands for the secret");
        return help_with_example(reader);
    }
    return put_header(
        reader, (struct credential_header){lower_case(reader->arena, name->text), value->text});
}

static int read_basic(struct reader *reader)
{
    const struct atom *user = take_one(reader, ATOM_STRING, "a user's name");
    if (!user || check_no_controls(reader, user) < 0)
        return -1;
    if (strchr(user->text, ':')) {
        diagnostics_error(reader->diags, user->span, "a user's name cannot hold ':'");
        return diagnostics_help(reader->diags, "write the name alone; the secret is the password");
    }
    return put_header(reader, (struct credential_header){"authorization", "Basic {}", user->text});
}

static int put_method(struct reader *reader, const struct atom *word, const void *shared)
{
    struct entry entry = *(const struct entry *)shared;
    entry.details[0] = entry.request.method = upper_case(reader->arena, word->text);
    return entry_put(reader, entry);
}

static int put_url(struct reader *reader, const struct atom *url, const void *method_list)
{
    struct entry entry = {ENTRY_CREDENTIAL_REQUEST, .span = url->span};
    struct network_rule rule;
    if (!slice_skip(&(struct slice){url->text, strlen(url->text)}, "https://")) {
        diagnostics_error(reader->diags, url->span, "a credential's URL must start with https://");
        return diagnostics_help(reader->diags, "a secret never travels over plain HTTP");
    }
    if (read_url(reader, url, &rule) < 0)
        return -1;
    if (text_equal(rule.host, "*")) {
        diagnostics_error(reader->diags, url->span, "a credential cannot be for every host");
        return diagnostics_help(reader->diags, "name the host that its secret is for");
    }
    entry.request = (struct request_rule){NULL, rule.host, rule.port, rule.path, url->span};
    entry.subject = arena_printf(reader->arena, "https://%s:%u%s", entry.request.host,
                                 entry.request.port, entry.request.path);
    return for_each_item(reader, method_list, put_method, &entry);
}

static int read_allow(struct reader *reader)
{
    const struct atom *method_list = take_methods(reader);
    if (!method_list)
        return -1;
    return for_each_item(reader, take_list(reader, ATOM_STRING, "a URL"), put_url, method_list);
}

static int read_requests(struct reader *reader)
{
    static const struct limit_kind kind = {"requests", .unit = UNIT_COUNT, .smallest = 1,
                                           .largest = 1000000000, .example = "100"};
    struct entry entry = {ENTRY_CREDENTIAL_BUDGET, kind.name, .span = reader->statement->span};
    return take_quantity(reader, &kind, &entry.quantity) < 0 ? -1 : entry_put(reader, entry);
}

static int read_size(struct reader *reader)
{
    struct limit_kind kind = limit_kinds[LIMIT_OUTPUT];
    kind.name = "size";
    kind.smallest = 1;
    struct entry entry = {ENTRY_CREDENTIAL_SIZE, kind.name, .span = reader->statement->span};
    return take_quantity(reader, &kind, &entry.quantity) < 0 ? -1 : entry_put(reader, entry);
}

static int read_refresh(struct reader *reader)
{
    struct limit_kind kind = limit_kinds[LIMIT_WALL];
    kind.name = "refresh";
    kind.smallest = 1000;
    kind.example = "10m";
    struct entry entry = {ENTRY_CREDENTIAL_REFRESH, kind.name, .span = reader->statement->span};
    return take_quantity(reader, &kind, &entry.quantity) < 0 ? -1 : entry_put(reader, entry);
}

static int read_placeholder(struct reader *reader)
{
    static const char *const kinds[] = {[false] = "random", [true] = "stable", NULL};
    struct entry entry = {ENTRY_CREDENTIAL_PLACEHOLDER, "placeholder",
                          .span = reader->statement->span,
                          .choice = take_choice(reader, "random or stable", kinds)};
    return entry.choice < 0 ? -1 : entry_put(reader, entry);
}

static const struct verb credential_verbs[] = {
    {"from", read_from, "from env \"FORGE_TOKEN\""},
    {"header", read_header, "header \"Authorization\" \"Bearer {}\""},
    {"basic", read_basic, "basic \"git\""},
    {"allow", read_allow, "allow GET, POST \"https://api.example.org/v1/*\"", VERB_REMOVABLE},
    {"requests", read_requests, "requests 100"},
    {"size", read_size, "size 10MiB"},
    {"revoke", read_revoke, "revoke command \"/usr/local/bin/end-lease\", \"forge\""},
    {"refresh", read_refresh, "refresh 10m", VERB_REMOVABLE},
    {"placeholder", read_placeholder, "placeholder stable"},
    {0},
};
const struct block_kind credential_block = {"credential rule", credential_verbs};

static keyed_list index_endpoints(struct arena *arena, const struct policy *policy)
{
    keyed_list endpoints = {0};
    LIST_EACH (rule, policy->network)
        if (!rule->is_denial)
            LIST_PUSH(arena, endpoints,
                      {arena_printf(arena, "%s %u", rule->host, rule->port), rule});
    keyed_sort(&endpoints);
    return endpoints;
}

static void check_destination(keyed_list endpoints, const struct request_rule *request,
                              struct diagnostics *diags)
{
    string_list patterns = patterns_covering_host(diags->arena, request->host);
    LIST_EACH (pattern, patterns)
        if (keyed_first(endpoints, arena_printf(diags->arena, "%s %u", *pattern, request->port)))
            return;
    diagnostics_error(diags, request->span, "no network rule allows this destination");
    diagnostics_name(diags, "credential-host");
    diagnostics_help(diags, "add: network { allow \"%s\" port %u }", request->host, request->port);
}

static void check_present(const struct credential *credential, bool present, const char *name,
                          struct diagnostics *diags)
{
    for (const struct verb *verb = credential_verbs; !present && verb->name; verb++) {
        if (!text_equal(verb->name, name))
            continue;
        diagnostics_error(diags, credential->span, "credential %s has no '%s' line",
                          credential->name, name);
        diagnostics_help(diags, "for example: %s", verb->example);
    }
}

static void check_refresh(const struct credential *credential, struct diagnostics *diags)
{
    const char *source = credential->source.kind;
    if (!credential->refresh.set || !source || text_equal(source, "command"))
        return;
    diagnostics_error(diags, credential->refresh.span, "'refresh' is only for 'from command'");
    diagnostics_help(diags, "remove the line: %s",
                     text_equal(source, "file") ? "a file is read again whenever it changes"
                                                : "a variable cannot change while the task runs");
}

static bool same_place(struct span left, struct span right)
{
    return left.source == right.source && left.offset == right.offset;
}

void credentials_check(const struct policy *policy, struct diagnostics *diags)
{
    if (policy->credentials.count == 0)
        return;
    keyed_list endpoints = index_endpoints(diags->arena, policy);
    LIST_EACH (credential, policy->credentials) {
        check_present(credential, credential->source.kind, "from", diags);
        check_present(credential, credential->header.name, "header", diags);
        check_present(credential, credential->allowed.count > 0, "allow", diags);
        check_refresh(credential, diags);
        LIST_EACH (request, credential->allowed)
            if (request == credential->allowed.items ||
                !same_place(request[-1].span, request->span))
                check_destination(endpoints, request, diags);
    }
}
