/* The entries of all layers: adding, removing, merging, and copying into the policy. */
#include <stdlib.h>
#include <string.h>

#include "compiler/resolve/resolver.h"

static int compare_text(const char *left, const char *right)
{
    return strcmp(left ? left : "", right ? right : "");
}

static int compare_subjects(const struct entry *left, const struct entry *right)
{
    if (left->kind != right->kind)
        return left->kind < right->kind ? -1 : 1;
    int order = compare_text(left->credential, right->credential);
    return order ? order : strcmp(left->subject, right->subject);
}

static int compare_details(const struct entry *left, const struct entry *right)
{
    int order = 0;
    for (size_t i = 0; i < COUNT_OF(left->details) && order == 0; i++)
        order = compare_text(left->details[i], right->details[i]);
    return order;
}

static bool has_one_value(const struct entry *entry)
{
    return entry->kind >= ENTRY_CREDENTIAL_SOURCE;
}

static int compare_entries(const void *left_entry, const void *right_entry)
{
    const struct entry *left = left_entry;
    const struct entry *right = right_entry;
    int order = compare_subjects(left, right);
    if (order == 0 && !has_one_value(left))
        order = compare_details(left, right);
    if (order == 0 && left->layer != right->layer)
        order = left->layer < right->layer ? -1 : 1;
    return order ? order : (int)left->span.offset - (int)right->span.offset;
}

static size_t first_inherited_of_subject(const struct resolver *resolver, const struct entry *entry)
{
    size_t low = 0;
    for (size_t high = resolver->inherited; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare_subjects(&resolver->entries.items[middle], entry) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool details_match(const struct entry *pattern, const struct entry *entry)
{
    for (size_t i = 0; i < COUNT_OF(pattern->details); i++)
        if (pattern->details[i] && compare_text(pattern->details[i], entry->details[i]) != 0)
            return false;
    return true;
}

static int nothing_to_remove(struct resolver *resolver, const struct entry *pattern,
                             const struct entry *nearest)
{
    struct diagnostics *diags = resolver->diags;
    diagnostics_error(diags, pattern->span, "nothing to remove: no inherited rule matches '%s'",
                      pattern->subject);
    if (nearest)
        return diagnostics_help(diags, "the rule at %s differs in the rest of the line",
                                span_place(resolver->arena, nearest->span));
    if (pattern->kind == ENTRY_SYSCALL && pattern->syscall.action == SYSCALL_ALLOW)
        return diagnostics_help(diags, "to take it out of an allowed group, write: deny %s",
                                pattern->syscall.name);
    return diagnostics_help(diags, "'remove' drops a rule that came through 'extends'; "
                                   "name it as it is written there");
}

static int remove_inherited(struct resolver *resolver, const struct entry *pattern)
{
    const struct entry *nearest = NULL;
    bool found = false;
    for (size_t i = first_inherited_of_subject(resolver, pattern); i < resolver->inherited; i++) {
        struct entry *entry = &resolver->entries.items[i];
        if (compare_subjects(entry, pattern) != 0)
            break;
        nearest = entry;
        if (details_match(pattern, entry))
            found = entry->removed = true;
    }
    if (!found)
        return resolver->inherited_is_partial ? 0 : nothing_to_remove(resolver, pattern, nearest);
    for (size_t i = 0; pattern->kind == ENTRY_CREDENTIAL && i < resolver->inherited; i++)
        if (text_equal(resolver->entries.items[i].credential, pattern->credential))
            resolver->entries.items[i].removed = true;
    return 0;
}

int entry_put(struct reader *reader, struct entry entry)
{
    struct resolver *resolver = reader->resolver;
    if (resolver->rules_read > MAX_POLICY_RULES)
        return -1;
    if (++resolver->rules_read > MAX_POLICY_RULES) {
        resolver->rules_are_partial = true;
        return diagnostics_error(reader->diags, entry.span,
                                 "the policy has more rules than the cap of %d", MAX_POLICY_RULES);
    }
    entry.layer = resolver->layer;
    entry.credential = reader->credential;
    if (reader->removing)
        return remove_inherited(resolver, &entry);
    LIST_PUSH(reader->arena, resolver->entries, entry);
    return 0;
}

int entry_put_flag(struct reader *reader, const char *subject, size_t offset, struct span span)
{
    return entry_put(reader,
                     (struct entry){ENTRY_FLAG, subject, .span = span, .flag_offset = offset});
}

static bool is_a_rule(const struct entry *entry)
{
    return entry->kind == ENTRY_PATH || entry->kind == ENTRY_WORKSPACE ||
           entry->kind == ENTRY_COMMAND || entry->kind == ENTRY_SYSCALL ||
           entry->kind == ENTRY_NETWORK || entry->kind == ENTRY_LISTEN ||
           entry->kind == ENTRY_ARTIFACT || entry->kind == ENTRY_ARTIFACT_RELEASE ||
           entry->kind == ENTRY_CREDENTIAL_REQUEST;
}

/* Folds `later` into `kept` where the two say the same, or where one replaces the other. */
static bool merge(struct resolver *resolver, struct entry *kept, const struct entry *later)
{
    if (compare_subjects(kept, later) != 0)
        return false;
    /* A path that is also required sorts first, and leaves nothing optional. */
    if (!has_one_value(kept)) {
        bool same = compare_details(kept, later) == 0;
        if (same && kept->layer == later->layer && is_a_rule(kept))
            LIST_PUSH(resolver->arena, resolver->repeats, {kept->span, later->span});
        return same || kept->kind == ENTRY_PATH;
    }
    if (kept->layer != later->layer) {
        *kept = *later;
    } else if (kept->kind != ENTRY_ENV || compare_details(kept, later) != 0) {
        diagnostics_error(resolver->diags, later->span, "%s is set twice", later->subject);
        diagnostics_help(resolver->diags, "line %u sets it too; keep one", kept->span.line);
    }
    return true;
}

void entries_end_layer(struct resolver *resolver)
{
    struct entry *entries = resolver->entries.items;
    size_t kept = 0;
    if (entries)
        qsort(entries, resolver->entries.count, sizeof *entries, compare_entries);
    LIST_EACH (entry, resolver->entries)
        if (!entry->removed && (kept == 0 || !merge(resolver, &entries[kept - 1], entry)))
            entries[kept++] = *entry;
    resolver->inherited = resolver->entries.count = kept;
    resolver->layer++;
}

static int compare_credential_name(const void *name, const void *credential)
{
    return strcmp(name, ((const struct credential *)credential)->name);
}

static void copy_credential_part(struct arena *arena, const struct entry *entry,
                                 struct policy *policy)
{
    if (entry->kind == ENTRY_CREDENTIAL) {
        LIST_PUSH(arena, policy->credentials, {.name = entry->credential, .span = entry->span});
        return;
    }
    struct credential *credential =
        bsearch(entry->credential, policy->credentials.items, policy->credentials.count,
                sizeof *credential, compare_credential_name);
    if (entry->kind == ENTRY_CREDENTIAL_REQUEST)
        LIST_PUSH(arena, credential->allowed, entry->request);
    else if (entry->kind == ENTRY_CREDENTIAL_SOURCE)
        credential->source = entry->source;
    else if (entry->kind == ENTRY_CREDENTIAL_HEADER)
        credential->header = entry->header;
    else if (entry->kind == ENTRY_CREDENTIAL_REVOKE)
        credential->revoke = entry->words;
    else if (entry->kind == ENTRY_CREDENTIAL_REFRESH)
        credential->refresh = entry->quantity;
    else if (entry->kind == ENTRY_CREDENTIAL_PLACEHOLDER)
        credential->has_stable_placeholder = entry->choice;
    else if (entry->kind == ENTRY_CREDENTIAL_SIZE)
        credential->size = entry->quantity;
    else
        credential->requests = entry->quantity;
}

static void copy_entry(struct arena *arena, const struct entry *entry, struct policy *policy)
{
    switch (entry->kind) {
    case ENTRY_FLAG:
        memcpy((char *)policy + entry->flag_offset, &(struct policy_flag){true, entry->span},
               sizeof(struct policy_flag));
        break;
    case ENTRY_PATH:
        if (entry->path.access == PATH_READONLY)
            LIST_PUSH(arena, policy->readonly_paths, entry->path);
        else
            LIST_PUSH(arena, policy->paths, entry->path);
        break;
    case ENTRY_WORKSPACE:
        LIST_PUSH(arena, policy->workspace, entry->workspace);
        break;
    case ENTRY_COMMAND:
        LIST_PUSH(arena, policy->commands, entry->command);
        break;
    case ENTRY_SYSCALL:
        LIST_PUSH(arena, policy->syscalls, entry->syscall);
        break;
    case ENTRY_NETWORK:
        LIST_PUSH(arena, policy->network, entry->network);
        break;
    case ENTRY_LISTEN:
        LIST_PUSH(arena, policy->listens, entry->listen);
        break;
    case ENTRY_ARTIFACT:
        LIST_PUSH(arena, policy->artifacts, {entry->text, entry->span});
        break;
    case ENTRY_ARTIFACT_RELEASE:
        LIST_PUSH(arena, policy->artifact_releases, {entry->text, entry->span});
        break;
    case ENTRY_PROJECT_ALLOW:
        LIST_PUSH(arena, policy->project_allows, {entry->text, entry->span});
        break;
    case ENTRY_EXPECTATION:
        LIST_PUSH(arena, policy->expectations, entry->expectation);
        break;
    case ENTRY_WITHIN:
        LIST_PUSH(arena, policy->within, {entry->ceiling, entry->span, entry->ceiling->sha256});
        break;
    case ENTRY_CREDENTIAL:
    case ENTRY_CREDENTIAL_REQUEST:
    case ENTRY_CREDENTIAL_SOURCE:
    case ENTRY_CREDENTIAL_HEADER:
    case ENTRY_CREDENTIAL_BUDGET:
    case ENTRY_CREDENTIAL_SIZE:
    case ENTRY_CREDENTIAL_REVOKE:
    case ENTRY_CREDENTIAL_REFRESH:
    case ENTRY_CREDENTIAL_PLACEHOLDER:
        copy_credential_part(arena, entry, policy);
        break;
    case ENTRY_ENV:
        LIST_PUSH(arena, policy->env, entry->env);
        break;
    case ENTRY_LIMIT:
        policy->limits[entry->setting.id] = entry->setting.limit;
        if (entry->setting.kills.set)
            policy->output_kills = entry->setting.kills;
        break;
    case ENTRY_ARTIFACT_SIZE:
        policy->artifact_size = entry->quantity;
        break;
    case ENTRY_THREAT:
        policy->threat = (enum threat)entry->choice;
        policy->threat_span = entry->span;
        break;
    case ENTRY_ISOLATION:
        policy->isolation = (enum isolation)entry->choice;
        policy->isolation_span = entry->span;
        break;
    case ENTRY_IMAGE:
        policy->image = entry->text;
        policy->image_span = entry->span;
        break;
    case ENTRY_AGENT:
    case ENTRY_VERSION:
        break;
    }
}

void entries_copy(const struct resolver *resolver, struct policy *policy)
{
    policy->repeats = resolver->repeats;
    policy->agent = agent_from_entries(resolver);
    LIST_EACH (entry, resolver->entries)
        copy_entry(resolver->arena, entry, policy);
}
