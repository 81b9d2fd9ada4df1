#include "audit/witness/policy.h"

#include <stdlib.h>
#include <string.h>

#include "audit/format/saved_text.h"
#include "base/text.h"

#define NO_QUORUM_NAME "none"

struct policy_reader {
    struct arena *arena;
    struct trust_policy *policy;
    string_list words; /* of the current line */
    size_t witnesses, groups;
    bool has_quorum;
};

static int find_node(const struct trust_policy *policy, const char *name)
{
    for (size_t i = 0; i < policy->nodes.count; i++)
        if (text_equal(policy->nodes.items[i].name, name))
            return (int)i;
    return NO_NODE;
}

static int find_defined(const struct trust_policy *policy, const char *name, struct error *err)
{
    int index = find_node(policy, name);
    return index == NO_NODE
               ? error_set(err, "no earlier line defines a witness or group '%s'", name)
               : index;
}

static int add_node(struct policy_reader *reader, const struct trust_node *node, struct error *err)
{
    if (text_equal(node->name, NO_QUORUM_NAME) || find_node(reader->policy, node->name) != NO_NODE)
        return error_set(err, "the name '%s' is taken", node->name);
    LIST_PUSH(reader->arena, reader->policy->nodes, *node);
    return 0;
}

/* Names do not count: one secret under two names would meet a quorum of two. */
static bool is_same_public_key(const struct verifier_key *left, const struct verifier_key *right)
{
    return memcmp(left->public_key, right->public_key, sizeof left->public_key) == 0;
}

static int read_log(struct policy_reader *reader, struct error *err)
{
    struct verifier_key key;
    if (reader->policy->logs.count == MAX_TRUSTED_LOGS)
        return error_set(err, "there are more than the cap of %d logs", MAX_TRUSTED_LOGS);
    if (verifier_key_parse(reader->words.items[1], &key, err) < 0)
        return -1;
    LIST_EACH (other, reader->policy->logs)
        if (is_same_public_key(other, &key))
            return error_set(err, "an earlier log has this public key");
    LIST_PUSH(reader->arena, reader->policy->logs, key);
    return 0;
}

static int read_witness(struct policy_reader *reader, struct error *err)
{
    const string_list words = reader->words;
    struct trust_node node = {
        .name = words.items[1], .group = NO_NODE, .url = words.count > 3 ? words.items[3] : NULL};
    if (++reader->witnesses > MAX_WITNESSES)
        return error_set(err, "there are more than the cap of %d witnesses", MAX_WITNESSES);
    if (witness_key_parse(words.items[2], &node.key, err) < 0)
        return -1;
    LIST_EACH (other, reader->policy->nodes)
        if (other->threshold == 0 && is_same_public_key(&other->key, &node.key))
            return error_set(err, "the witness '%s' has this public key too", other->name);
    return add_node(reader, &node, err);
}

/* 0 where the word is none. */
static size_t read_threshold(const char *word, size_t members)
{
    if (text_equal(word, "all"))
        return members;
    if (text_equal(word, "any"))
        return 1;
    return word[strspn(word, "0123456789")] ? 0 : strtoul(word, NULL, 10);
}

static int read_group(struct policy_reader *reader, struct error *err)
{
    enum {
        FIRST_MEMBER = 3
    };
    const string_list words = reader->words;
    struct trust_policy *policy = reader->policy;
    size_t members = words.count - FIRST_MEMBER;
    const struct trust_node node = {.name = words.items[1],
                                    .group = NO_NODE,
                                    .threshold = read_threshold(words.items[2], members)};
    if (++reader->groups > MAX_WITNESS_GROUPS)
        return error_set(err, "there are more than the cap of %d groups", MAX_WITNESS_GROUPS);
    if (node.threshold == 0 || node.threshold > members)
        return error_set(err, "the threshold is '%s'; use all, any, or a number from 1 to %zu",
                         words.items[2], members);
    for (size_t i = FIRST_MEMBER; i < words.count; i++) {
        int member = find_defined(policy, words.items[i], err);
        if (member < 0)
            return -1;
        if (policy->nodes.items[member].group != NO_NODE)
            return error_set(err, "'%s' is already a member of a group", words.items[i]);
        policy->nodes.items[member].group = (int)policy->nodes.count;
    }
    return add_node(reader, &node, err);
}

static int read_quorum(struct policy_reader *reader, struct error *err)
{
    const char *name = reader->words.items[1];
    if (reader->has_quorum)
        return error_set(err, "there is already a quorum");
    reader->has_quorum = true;
    if (text_equal(name, NO_QUORUM_NAME))
        return 0;
    reader->policy->quorum = find_defined(reader->policy, name, err);
    return reader->policy->quorum < 0 ? -1 : 0;
}

static const struct {
    const char *keyword, *operands;
    size_t fewest_words, max_words;
    int (*read)(struct policy_reader *reader, struct error *err);
} statements[] = {
    {"log", "KEY [URL]", 2, 3, read_log},
    {"witness", "NAME KEY [URL]", 3, 4, read_witness},
    {"group", "NAME all|any|NUMBER MEMBER...", 4, SIZE_MAX, read_group},
    {"quorum", "NAME", 2, 2, read_quorum},
};

static int read_line(struct policy_reader *reader, char *line, struct error *err)
{
    for (const char *at = line; *at; at++)
        if (((unsigned char)*at < ' ' && *at != '\t') || *at == '\x7f')
            return error_set(err, "it has a control character");
    line += strspn(line, " \t");
    if (!*line || *line == '#')
        return 0;
    reader->words = (string_list){0};
    for (const char *word; (word = strsep(&line, " \t"));)
        if (*word)
            LIST_PUSH(reader->arena, reader->words, word);
    size_t count = reader->words.count;
    for (size_t i = 0; count > 0 && i < COUNT_OF(statements); i++) {
        if (!text_equal(reader->words.items[0], statements[i].keyword))
            continue;
        if (count < statements[i].fewest_words || count > statements[i].max_words)
            return error_set(err, "expected '%s %s'", statements[i].keyword,
                             statements[i].operands);
        return statements[i].read(reader, err);
    }
    return error_set(err, "expected log, witness, group or quorum");
}

int trust_policy_parse(struct arena *arena, const char *text, struct trust_policy *out,
                       struct error *err)
{
    struct policy_reader reader = {.arena = arena, .policy = out};
    char *rest = arena_strdup(arena, text);
    *out = (struct trust_policy){.quorum = NO_NODE};
    for (size_t number = 1; rest; number++)
        if (read_line(&reader, strsep(&rest, "\n"), err) < 0)
            return error_context(err, "line %zu", number);
    return reader.has_quorum ? 0 : error_set(err, "it has no line 'quorum NAME'");
}

int trust_policy_read(struct arena *arena, const char *path, struct trust_policy *out,
                      struct error *err)
{
    const char *text = NULL;
    if (saved_text_read(arena, path, MAX_TRUST_FILE_SIZE, &text, err) == 0 &&
        trust_policy_parse(arena, text, out, err) == 0)
        return 0;
    error_context(err, "the trust file %s", path);
    return error_classify(err, ERROR_INVALID_USAGE);
}

int trust_policy_check_note(const struct trust_policy *policy, const char *note,
                            struct witness_times *out, struct error *err)
{
    for (size_t i = 0; i < policy->nodes.count; i++) {
        const struct trust_node *node = &policy->nodes.items[i];
        struct cosignature_line line;
        int found = node->threshold ? 0 : checkpoint_find_cosignature(note, &node->key, &line, err);
        if (found < 0)
            return -1;
        out->of[i] = found ? line.time : NEVER;
    }
    return 0;
}

static int compare_times(const void *left, const void *right)
{
    const int64_t *first = left, *second = right;
    return (*first > *second) - (*first < *second);
}

/* A group that needs k members has witnessed once the k-th earliest of them has. */
static int64_t group_time(const struct trust_policy *policy, size_t group,
                          const struct witness_times *times)
{
    int64_t members[MAX_TRUST_NODES];
    size_t count = 0;
    for (size_t i = 0; i < group; i++)
        if (policy->nodes.items[i].group == (int)group)
            members[count++] = times->of[i];
    qsort(members, count, sizeof *members, compare_times);
    return members[policy->nodes.items[group].threshold - 1];
}

int64_t trust_policy_quorum_time(const struct trust_policy *policy, struct witness_times *times)
{
    for (size_t i = 0; i < policy->nodes.count; i++)
        if (policy->nodes.items[i].threshold > 0)
            times->of[i] = group_time(policy, i, times);
    return policy->quorum == NO_NODE ? 0 : times->of[policy->quorum];
}
