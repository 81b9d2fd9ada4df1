/* What the steps of an import share. Private to this folder. */
#pragma once

#include "compiler/import/import.h"
#include "compiler/seccomp/rule.h"
#include "compiler/seccomp/table.h"

#define MAX_PROFILE_RULES 10000 /* each name of an entry counts */
#define MAX_ENTRY_ARGUMENTS 64

#ifdef __x86_64__
#define NATIVE_ARCH "amd64"
#else
#define NATIVE_ARCH "arm64"
#endif

struct import_outcome {
    enum syscall_action action;
    int errno_value;
};

struct import_rule {
    const struct syscall *call;
    struct import_outcome outcome;
    const struct condition *condition; /* NULL: always */
    bool unless;
    const char *comment; /* the profile's own; may be NULL */
};

typedef LIST(struct import_rule) import_rule_list;

struct importer {
    struct arena *arena;
    struct error *err;
    struct import_outcome fallback;
    int highest_named; /* the largest call number in the entries that apply, or 0 */
    import_rule_list rules;
    size_t conditional_count;
    import_note_list notes;
};

/* fields.c */
PRINTF(3) void import_note(struct importer *importer, const char *kind, const char *format, ...);
/* Numbers of 19 digits or more come back as strings, since Jansson holds only 63 bits. */
json_t *profile_parse(const struct buffer *bytes, struct error *err);
/*
 * Like Docker, this takes known keys in any letter case, adding them to the object as `known`
 * spells them, and ignores others. But a misspelt "args" must not pass for no filter, and fails.
 */
int fields_check(struct importer *importer, const json_t *object, const char *const *known);
/* These take null for a missing member, and then leave `out` alone. */
int field_number(const json_t *object, const char *key, uint64_t *out, struct error *err);
int field_array(const json_t *object, const char *key, json_type items, const json_t **out,
                struct error *err);
const json_t *field(const json_t *object, const char *key);

/* arguments.c */
const struct condition *condition_join(struct arena *arena, bool either,
                                       const struct condition *left, const struct condition *right);
/* Sets the rule's condition from an entry's "args": 1, or 0 if it can never hold, or -1. */
int import_arguments(struct importer *importer, const json_t *arguments, struct import_rule *rule);

/* profile.c: fills `fallback` and `rules`. */
int import_profile(struct importer *importer, const json_t *document);

/* merge.c: the policy's rules for every call, with conflicts settled and the default spelt out. */
import_rule_list import_merge(struct importer *importer);
