/* Finding a policy's files, and laying them over one another. */
#include "compiler/resolve/load.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "compiler/policy/snapshot.h"
#include "compiler/resolve/resolver.h"
#include "compiler/seccomp/filter.h"
#include "policy-lang/profiles.h"

/* Shared by a policy and its ceilings. */
struct loader {
    size_t files_read, bytes_read;
    string_list files;
    bool is_tied_to_host;
};

struct open_file {
    const struct open_file *named_by;
    const char *name;
    const char *dir; /* where its relative paths start; NULL for the current one */
    dev_t device;
    ino_t inode;
    unsigned depth;
};

static int cannot_read(struct resolver *resolver, const char *path, struct span span)
{
    int cause = errno;
    struct diagnostics *diags = resolver->diags;
    diags->unreadable |= !span.source;
    diagnostics_error(diags, span, "cannot read the policy '%s': %s", path, strerror(cause));
    if (cause != ENOENT || strchr(path_basename(path), '.'))
        return -1;
    struct suggestion suggestion = {.typed = path_basename(path)};
    for (const struct profile *profile = profiles; profile->name; profile++)
        suggestion_offer(&suggestion, profile->name);
    if (!diagnostics_suggest(diags, &suggestion))
        diagnostics_help(diags, "the built-in profiles are low, medium, high and critical");
    return -1;
}

static int check_cycle(struct resolver *resolver, const struct open_file *file, struct span span)
{
    for (const struct open_file *outer = file->named_by; outer; outer = outer->named_by) {
        if (outer->device != file->device || outer->inode != file->inode)
            continue;
        const char *chain = file->name;
        for (const struct open_file *link = file; link != outer; link = link->named_by)
            chain = arena_printf(resolver->arena, "%s -> %s", link->named_by->name, chain);
        return diagnostics_error(resolver->diags, span, "the policies form a cycle: %s", chain);
    }
    return 0;
}

/* Only the caller may name a pipe: one named inside a policy could block for ever. */
static int read_file(struct resolver *resolver, struct open_file *file, struct span span,
                     struct buffer *bytes)
{
    AUTO_FD int fd =
        open(file->name, O_RDONLY | O_CLOEXEC | O_NOCTTY | (span.source ? O_NONBLOCK : 0));
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return cannot_read(resolver, file->name, span);
    if (span.source && !S_ISREG(status.st_mode))
        return diagnostics_error(resolver->diags, span, "'%s' is not a regular file", file->name);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    bool is_stream = !S_ISREG(status.st_mode) || text_equal(file->name, "/dev/stdin") ||
                     text_starts_with(file->name, "/dev/fd/");
    if (!is_stream)
        LIST_PUSH(resolver->arena, resolver->loader->files, file->name);
    resolver->loader->is_tied_to_host |= is_stream;
    if (!is_stream && strchr(file->name, '/'))
        file->dir = path_parent(resolver->arena, file->name);
    if (check_cycle(resolver, file, span) < 0)
        return -1;
    /* On EFBIG the buffer is past the cap, which source_from_bytes reports. */
    if (fd_read_all(fd, MAX_POLICY_SIZE, bytes) < 0 && errno != EFBIG)
        return cannot_read(resolver, file->name, span);
    resolver->loader->bytes_read += bytes->length;
    if (resolver->loader->bytes_read > MAX_POLICY_BYTES)
        return diagnostics_error(resolver->diags, span,
                                 "together the policy's files are larger than the cap of 4 MiB");
    return 0;
}

static const char *path_of(const struct resolver *resolver, const char *reference)
{
    const char *home = getenv("HOME");
    if (text_starts_with(reference, "~/") && home && *home)
        return path_join(resolver->arena, home, reference + 2);
    const char *dir = resolver->file ? resolver->file->dir : NULL;
    return dir && *reference != '/' ? path_join(resolver->arena, dir, reference) : reference;
}

static struct source *open_source(struct resolver *resolver, const char *reference,
                                  struct span span, struct open_file *file)
{
    struct arena *arena = resolver->arena;
    if (++resolver->loader->files_read > MAX_POLICY_FILES) {
        diagnostics_error(resolver->diags, span, "the policy reads more files than the cap of %d",
                          MAX_POLICY_FILES);
        return NULL;
    }
    const struct profile *profile = profile_named(reference);
    if (profile) {
        file->name = arena_printf(arena, "<%s>", profile->name);
        struct source *source = source_from_bytes(arena, file->name, profile->text,
                                                  strlen(profile->text), resolver->diags);
        if (source)
            source->is_built_in = true;
        return source;
    }
    if (file->depth > MAX_POLICY_CHAIN_DEPTH) {
        diagnostics_error(resolver->diags, span, "the chain of files is deeper than the cap of %d",
                          MAX_POLICY_CHAIN_DEPTH);
        return NULL;
    }

    resolver->loader->is_tied_to_host |=
        span.source && (!resolver->file || *reference == '/' || text_starts_with(reference, "~/"));
    file->name = arena_strdup(arena, path_of(resolver, reference));
    AUTO_BUFFER struct buffer bytes = {0};
    if (read_file(resolver, file, span, &bytes) < 0)
        return NULL;
    return source_from_bytes(arena, file->name, buffer_text(&bytes), bytes.length, resolver->diags);
}

static void add_layer(struct resolver *resolver, const struct statement *first,
                      const struct atom *parent)
{
    resolver->parent = parent;
    read_statements(resolver, &top_level, first, NULL);
    entries_end_layer(resolver);
}

/* Adds the ancestors' layers, then the file's own. `span` is where it was named, if in a policy. */
static void add_file(struct resolver *resolver, const char *reference, struct span span)
{
    const struct open_file *outer = resolver->file;
    struct open_file file = {.named_by = outer, .depth = outer ? outer->depth + 1 : 1};
    struct source *source = open_source(resolver, reference, span, &file);
    if (!source) {
        resolver->rules_are_partial = true;
        return;
    }
    source->depth = file.depth;
    const struct statement *first = policy_parse(resolver->arena, source, resolver->diags);
    const struct atom *parent = find_parent(first);
    size_t errors_before = resolver->diags->error_count;
    resolver->file = &file;
    if (parent)
        add_file(resolver, parent->text, parent->span);
    resolver->inherited_is_partial = resolver->diags->error_count > errors_before;
    add_layer(resolver, first, parent);
    resolver->file = outer;
}

static void add_text(struct resolver *resolver, const char *name, const char *text)
{
    struct arena *arena = resolver->arena;
    const struct source *source =
        source_from_bytes(arena, name, text, strlen(text), resolver->diags);
    resolver->inherited_is_partial = resolver->diags->error_count > 0;
    if (source)
        add_layer(resolver, policy_parse(arena, source, resolver->diags), NULL);
}

static const char *name_of(struct arena *arena, const char *reference)
{
    const char *base = path_basename(reference);
    const char *dot = strrchr(base, '.');
    AUTO_BUFFER struct buffer name = {0};
    utf8_append_repaired(&name, base, dot && dot > base ? (size_t)(dot - base) : strlen(base));
    return arena_strdup(arena, buffer_text(&name));
}

static void check_whole(const struct policy *policy, const char *reference,
                        struct diagnostics *diags)
{
    credentials_check(policy, diags);
    if (policy->syscalls.count > 0) {
        syscall_rules_check(&policy->syscalls, diags);
        return;
    }
    diagnostics_error(diags, (struct span){0}, "%s allows no syscall, so no command could start",
                      reference);
    diagnostics_help(diags, "build on a profile by adding the line: extends \"medium\"");
}

static const struct policy *load(struct resolver *resolver, const char *reference, struct span span,
                                 string_list with)
{
    struct arena *arena = resolver->arena;
    size_t errors_before = resolver->diags->error_count;
    add_file(resolver, reference, span);
    LIST_EACH (text, with)
        add_text(resolver, "<with>", *text);

    struct policy *policy = arena_alloc(arena, sizeof *policy);
    policy->name = name_of(arena, reference);
    policy->isolation = ISOLATION_NAMESPACE;
    policy->files = resolver->loader->files;
    policy->is_tied_to_host = resolver->loader->is_tied_to_host;
    entries_copy(resolver, policy);
    if (!resolver->rules_are_partial)
        check_whole(policy, reference, resolver->diags);
    if (resolver->diags->error_count > errors_before)
        return NULL;
    policy_take_snapshot(arena, policy);
    return policy;
}

const struct policy *load_ceiling(struct resolver *resolver, const struct atom *reference)
{
    struct resolver inner = {resolver->arena, resolver->diags, resolver->loader, resolver->file,
                             .rules_read = resolver->rules_read};
    const struct policy *ceiling = load(&inner, reference->text, reference->span, (string_list){0});
    resolver->rules_read = inner.rules_read;
    return ceiling;
}

const struct policy *policy_resolve(struct arena *arena, const char *name_or_path,
                                    const string_list *with, struct diagnostics *diags)
{
    struct loader loader = {0};
    struct resolver resolver = {arena, diags, &loader};
    return load(&resolver, name_or_path, (struct span){0}, with ? *with : (string_list){0});
}

static int compare_places(const void *left, const void *right)
{
    return (int)((const struct entry *)left)->span.offset -
           (int)((const struct entry *)right)->span.offset;
}

int policy_load_syscalls(struct arena *arena, const char *name, const char *text,
                         syscall_rule_list *rules, struct diagnostics *diags)
{
    size_t errors_before = diags->error_count;
    struct loader loader = {0};
    struct resolver resolver = {arena, diags, &loader, .may_feign_success = true};
    add_text(&resolver, arena_strdup(arena, name), text);
    LIST_EACH (entry, resolver.entries)
        if (entry->kind != ENTRY_SYSCALL)
            diagnostics_error(diags, entry->span, "only a syscalls block belongs here");
    if (diags->error_count > errors_before)
        return -1;
    if (resolver.entries.items)
        qsort(resolver.entries.items, resolver.entries.count, sizeof(struct entry), compare_places);
    LIST_EACH (entry, resolver.entries)
        LIST_PUSH(arena, *rules, entry->syscall);
    return 0;
}
