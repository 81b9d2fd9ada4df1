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
#include "policy-lang/ignore.h"
#include "policy-lang/profiles.h"

enum {
    MAX_INCLUDES = 10000 /* with repeats, which read no file */
};

/* A file or built-in fragment whose rules a policy has. */
struct laid_file {
    const char *name;
    dev_t device;
    ino_t inode; /* 0 if it is built in */
};

typedef LIST(struct laid_file) laid_file_list;

/* Shared by a policy and its ceilings. */
struct loader {
    laid_file_list laid; /* of the one being loaded, since a ceiling may include the same files */
    size_t files_read, bytes_read, includes;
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
    bool is_fragment;
};

static int cannot_read(struct resolver *resolver, const struct open_file *file, struct span span)
{
    int cause = errno;
    const char *path = file->name;
    struct diagnostics *diags = resolver->diags;
    diags->unreadable |= !span.source;
    diagnostics_error(diags, span, "cannot read the policy '%s': %s", path, strerror(cause));
    if (cause != ENOENT || strchr(path_basename(path), '.'))
        return -1;
    if (!file->is_fragment && fragment_named(path_basename(path)))
        return diagnostics_help(diags, "for the built-in fragment, write: include \"%s\"",
                                path_basename(path));
    struct suggestion suggestion = {.typed = path_basename(path)};
    for (const struct profile *profile = file->is_fragment ? fragments : profiles; profile->name;
         profile++)
        suggestion_offer(&suggestion, profile->name);
    if (!diagnostics_suggest(diags, &suggestion))
        diagnostics_help(diags, "the built-in %s",
                         file->is_fragment ? "fragments are git, go, java, node, python and rust"
                                           : "profiles are low, medium, high and critical");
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
        return cannot_read(resolver, file, span);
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
        return cannot_read(resolver, file, span);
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

/* Only a path that is relative to another of the policy's files survives a copy of them. */
static void note_if_tied_to_host(struct resolver *resolver, const char *reference, bool is_path)
{
    resolver->loader->is_tied_to_host |=
        is_path && (!resolver->file || *reference == '/' || text_starts_with(reference, "~/"));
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
    const struct profile *profile =
        file->is_fragment ? fragment_named(reference) : profile_named(reference);
    if (profile) {
        file->name = arena_printf(arena, "<%s>", reference);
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

    file->name = arena_strdup(arena, path_of(resolver, reference));
    AUTO_BUFFER struct buffer bytes = {0};
    if (read_file(resolver, file, span, &bytes) < 0)
        return NULL;
    struct source *source =
        source_from_bytes(arena, file->name, buffer_text(&bytes), bytes.length, resolver->diags);
    if (source)
        source->is_file = true;
    return source;
}

static void add_fragments(struct resolver *resolver, const struct statement *first);

/* Adds the layers of a text's fragments, then its own. */
static void add_layers(struct resolver *resolver, struct source *source,
                       const struct statement *first, const struct atom *parent)
{
    ignores_read(resolver->arena, source);
    add_fragments(resolver, first);
    resolver->parent = parent;
    read_statements(resolver, &top_level, first, NULL);
    entries_end_layer(resolver);
}

static void note_laid(struct resolver *resolver, const struct open_file *file)
{
    LIST_PUSH(resolver->arena, resolver->loader->laid, {file->name, file->device, file->inode});
}

static bool was_laid(const struct resolver *resolver, const struct open_file *file)
{
    LIST_EACH (laid, resolver->loader->laid)
        if (file->inode ? laid->inode == file->inode && laid->device == file->device
                        : text_equal(laid->name, file->name))
            return true;
    return false;
}

/* A file counts as laid only once it is finished, so one that includes itself is seen as a cycle.
 */
static void add_fragment(struct resolver *resolver, const struct atom *reference)
{
    const struct open_file *outer = resolver->file;
    struct open_file file = {
        .named_by = outer,
        .name = fragment_named(reference->text)
                    ? arena_printf(resolver->arena, "<%s>", reference->text)
                    : path_of(resolver, reference->text),
        .depth = outer ? outer->depth + 1 : 1,
        .is_fragment = true,
    };
    note_if_tied_to_host(resolver, reference->text, !fragment_named(reference->text));
    if (was_laid(resolver, &file))
        return;
    struct source *source = open_source(resolver, reference->text, reference->span, &file);
    if (!source) {
        resolver->rules_are_partial = true;
        return;
    }
    if (!was_laid(resolver, &file)) {
        source->is_fragment = true;
        source->depth = reference->span.source->depth;
        resolver->file = &file;
        add_layers(resolver, source, policy_parse(resolver->arena, source, resolver->diags), NULL);
        resolver->file = outer;
    }
    note_laid(resolver, &file);
}

/* A malformed line is reported when the text's own statements are read. */
static void add_fragments(struct resolver *resolver, const struct statement *first)
{
    for (; first; first = first->next) {
        const struct atom *name = atom_is(first->atoms, "include") ? first->atoms->next : NULL;
        for (; name; name = name->next_in_list) {
            size_t errors_before = resolver->diags->error_count;
            size_t count = ++resolver->loader->includes;
            if (count == MAX_INCLUDES + 1)
                diagnostics_error(resolver->diags, name->span,
                                  "the policy has more includes than the cap of %d", MAX_INCLUDES);
            if (count > MAX_INCLUDES)
                resolver->rules_are_partial = true;
            else if (name->kind == ATOM_STRING && !profile_named(name->text))
                add_fragment(resolver, name);
            resolver->inherited_is_partial |= resolver->diags->error_count > errors_before;
        }
    }
}

/* Adds the ancestors' layers, then the file's own. `span` is where it was named, if in a policy. */
static void add_file(struct resolver *resolver, const char *reference, struct span span)
{
    const struct open_file *outer = resolver->file;
    struct open_file file = {.named_by = outer, .depth = outer ? outer->depth + 1 : 1};
    note_if_tied_to_host(resolver, reference, span.source && !profile_named(reference));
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
    add_layers(resolver, source, first, parent);
    resolver->file = outer;
    note_laid(resolver, &file);
}

static void add_text(struct resolver *resolver, const char *name, const char *text)
{
    struct arena *arena = resolver->arena;
    struct source *source = source_from_bytes(arena, name, text, strlen(text), resolver->diags);
    resolver->inherited_is_partial = resolver->diags->error_count > 0;
    if (source)
        add_layers(resolver, source, policy_parse(arena, source, resolver->diags), NULL);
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
    diagnostics_help(diags, "build on a profile by adding the line: extends \"medium\"; "
                            "check a fragment through a policy that includes it");
}

/* The policy that the layers add up to, or NULL if there are new errors. */
static struct policy *finish(struct resolver *resolver, const char *reference, size_t errors_before)
{
    struct arena *arena = resolver->arena;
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

static const struct policy *load(struct resolver *resolver, const char *reference, struct span span,
                                 string_list with)
{
    size_t errors_before = resolver->diags->error_count;
    add_file(resolver, reference, span);
    LIST_EACH (text, with)
        add_text(resolver, "<with>", *text);
    return finish(resolver, reference, errors_before);
}

const struct policy *load_ceiling(struct resolver *resolver, const struct atom *reference)
{
    struct resolver inner = {resolver->arena, resolver->diags, resolver->loader, resolver->file,
                             .rules_read = resolver->rules_read};
    laid_file_list laid = resolver->loader->laid;
    resolver->loader->laid = (laid_file_list){0};
    const struct policy *ceiling = load(&inner, reference->text, reference->span, (string_list){0});
    resolver->loader->laid = laid;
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

struct policy *policy_resolve_text(struct arena *arena, const char *name, const char *text,
                                   struct diagnostics *diags)
{
    size_t errors_before = diags->error_count;
    struct loader loader = {0};
    struct resolver resolver = {arena, diags, &loader};
    add_text(&resolver, name, text);
    return finish(&resolver, name, errors_before);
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
