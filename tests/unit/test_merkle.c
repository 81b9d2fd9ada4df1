#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include <string.h>
#include <unistd.h>

#include "audit/format/merkle_proof.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "tests/unit/support/range.h"

#define VECTORS "../shared/data/merkle/"

/* The leaves from which the vectors' trees are built. */
static const struct {
    const char *bytes;
    size_t length;
} reference_leaves[] = {
    {"", 0},   {"\x00", 1}, {"\x10", 1},     {" !", 2},
    {"01", 2}, {"@ABC", 4}, {"PQRSTUVW", 8}, {"`abcdefghijklmno", 16},
};

static struct hash reference_leaf(json_int_t index)
{
    assert_between(index, 0, COUNT_OF(reference_leaves) - 1);
    return merkle_leaf(reference_leaves[index].bytes, reference_leaves[index].length);
}

static struct hash reference_root(json_int_t size)
{
    struct merkle_tree tree = {0};
    struct merkle_subtrees completed;
    for (json_int_t i = 0; i < size; i++) {
        struct hash leaf = reference_leaf(i);
        merkle_append(&tree, &leaf, &completed);
    }
    return merkle_root(&tree);
}

static void assert_hash(struct hash hash, const char *base64)
{
    AUTO_JSON *encoded = json_base64(&hash, sizeof hash);
    assert_string_equal(json_string_value(encoded), base64);
}

static json_t *load_vectors(const char *path)
{
    if (access(path, R_OK) < 0) {
        print_message("%s is absent\n", path);
        skip();
    }
    return json_load_file(path, JSON_DECODE_INT_AS_REAL, NULL);
}

static size_t check_happy_paths(const char *path, void (*check)(const json_t *vector))
{
    AUTO_JSON *vectors = load_vectors(path);
    const char *name;
    json_t *vector;
    size_t checked = 0;
    json_object_foreach (vectors, name, vector) {
        if (strstr(name, "/happy-path.json")) {
            check(vector);
            checked++;
        }
    }
    return checked;
}

static json_int_t number(const json_t *vector, const char *key)
{
    return (json_int_t)json_number_value(json_object_get(vector, key));
}

static void check_inclusion(const json_t *vector)
{
    assert_hash(reference_leaf(number(vector, "leafIdx")), json_get_string(vector, "leafHash"));
    assert_hash(reference_root(number(vector, "treeSize")), json_get_string(vector, "root"));
}

static void check_consistency(const json_t *vector)
{
    assert_hash(reference_root(number(vector, "size1")), json_get_string(vector, "root1"));
    assert_hash(reference_root(number(vector, "size2")), json_get_string(vector, "root2"));
}

static void test_leaves_and_roots_match_the_published_vectors(void **state)
{
    (void)state;
    assert_true(check_happy_paths(VECTORS "inclusion.json", check_inclusion) >= 5);
    assert_true(check_happy_paths(VECTORS "consistency.json", check_consistency) >= 5);
}

static void test_the_empty_tree_hashes_nothing(void **state)
{
    (void)state;
    assert_hash(reference_root(0), "47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=");
}

static struct hash root_by_definition(const struct hash *leaves, size_t count)
{
    if (count == 1)
        return *leaves;
    size_t split = 1;
    while (2 * split < count)
        split *= 2;
    struct hash left = root_by_definition(leaves, split);
    struct hash right = root_by_definition(leaves + split, count - split);
    return merkle_node(&left, &right);
}

static void test_growing_a_tree_gives_the_roots_and_subtrees_of_the_definition(void **state)
{
    (void)state;
    struct hash leaves[130];
    struct merkle_tree tree = {0};
    struct merkle_subtrees completed;
    for (size_t size = 1; size <= COUNT_OF(leaves); size++) {
        leaves[size - 1] = merkle_leaf(&size, sizeof size);
        merkle_append(&tree, &leaves[size - 1], &completed);
        struct hash root = merkle_root(&tree);
        struct hash expected = root_by_definition(leaves, size);
        assert_memory_equal(&root, &expected, HASH_SIZE);
        assert_int_equal(completed.count, __builtin_ctzll(size) + 1);
        for (size_t level = 0, width = 1; level < completed.count; level++, width *= 2) {
            expected = root_by_definition(leaves + size - width, width);
            assert_memory_equal(&completed.roots[level], &expected, HASH_SIZE);
        }
    }
}

static uint64_t size_in(const json_t *vector, const char *key)
{
    double value = json_number_value(json_object_get(vector, key));
    return value >= 0x1p64 ? UINT64_MAX : (uint64_t)value;
}

static bool read_proof(const json_t *vector, struct merkle_proof *out)
{
    const json_t *hashes = json_object_get(vector, "proof");
    out->count = 0;
    return json_is_null(hashes) || merkle_proof_from_json(hashes, out);
}

/* Some vectors have the 12 bytes "don't care N" for a root, so their hash stands in for them. */
static bool read_head(const json_t *vector, const char *size, const char *root,
                      struct tree_head *out)
{
    const char *text = json_get_string(vector, root);
    out->size = size_in(vector, size);
    out->root = merkle_leaf(text, strlen(text));
    return text_starts_with(text, "ZG9uJ3QgY2Fy") ||
           hash_from_json(json_object_get(vector, root), &out->root);
}

static bool accepts_inclusion(const json_t *vector)
{
    struct merkle_proof proof;
    struct tree_head tree;
    struct hash leaf;
    return read_proof(vector, &proof) && read_head(vector, "treeSize", "root", &tree) &&
           hash_from_json(json_object_get(vector, "leafHash"), &leaf) &&
           merkle_verify_inclusion(&proof, size_in(vector, "leafIdx"), &leaf, &tree);
}

static bool accepts_consistency(const json_t *vector)
{
    struct merkle_proof proof;
    struct tree_head older, newer;
    return read_proof(vector, &proof) && read_head(vector, "size1", "root1", &older) &&
           read_head(vector, "size2", "root2", &newer) &&
           merkle_verify_consistency(&proof, &older, &newer);
}

static void judge_vectors(const char *path, bool (*accepts)(const json_t *vector))
{
    AUTO_JSON *vectors = load_vectors(path);
    const char *name;
    json_t *vector;
    assert_true(json_object_size(vectors) >= 98);
    json_object_foreach (vectors, name, vector)
        if (accepts(vector) == json_is_true(json_object_get(vector, "wantErr")))
            fail_msg("%s", name);
}

static void test_every_published_proof_is_accepted_or_refused_as_it_should_be(void **state)
{
    (void)state;
    judge_vectors(VECTORS "inclusion.json", accepts_inclusion);
    judge_vectors(VECTORS "consistency.json", accepts_consistency);
}

static int subtree_of_leaves(void *leaves, uint64_t last, unsigned level, struct hash *out,
                             struct error *err)
{
    (void)err;
    size_t width = (size_t)1 << level;
    assert_int_equal((last + 1) % width, 0);
    *out = root_by_definition((struct hash *)leaves + last + 1 - width, width);
    return 0;
}

static void test_every_proof_in_small_trees_holds_and_needs_each_of_its_hashes(void **state)
{
    (void)state;
    struct hash leaves[34];
    struct merkle_proof inclusion, consistency;
    struct error err;
    for (size_t size = 1; size <= COUNT_OF(leaves); size++) {
        leaves[size - 1] = merkle_leaf(&size, sizeof size);
        struct stored_tree tree = {size, subtree_of_leaves, leaves};
        struct tree_head head = {size, root_by_definition(leaves, size)};
        for (size_t i = 0; i < size; i++) {
            struct tree_head older = {i + 1, root_by_definition(leaves, i + 1)};
            assert_int_equal(merkle_prove_inclusion(&tree, i, &inclusion, &err), 0);
            assert_int_equal(merkle_prove_consistency(&tree, older.size, &consistency, &err), 0);
            assert_true(merkle_verify_inclusion(&inclusion, i, &leaves[i], &head));
            assert_true(merkle_verify_consistency(&consistency, &older, &head));
            for (size_t at = 0; at < inclusion.count; at++) {
                struct merkle_proof altered = inclusion;
                altered.hashes[at].bytes[0] ^= 1;
                assert_false(merkle_verify_inclusion(&altered, i, &leaves[i], &head));
            }
            for (size_t at = 0; at < consistency.count; at++) {
                struct merkle_proof altered = consistency;
                altered.hashes[at].bytes[0] ^= 1;
                assert_false(merkle_verify_consistency(&altered, &older, &head));
            }
        }
        assert_int_equal(merkle_prove_inclusion(&tree, size, &inclusion, &err), -1);
        assert_int_equal(merkle_prove_consistency(&tree, size + 1, &consistency, &err), -1);
        assert_int_equal(merkle_prove_consistency(&tree, 0, &consistency, &err), -1);
    }
}

static int count_read(void *reads, uint64_t last, unsigned level, struct hash *out,
                      struct error *err)
{
    (void)err;
    ++*(size_t *)reads;
    *out = merkle_leaf(&last, level % sizeof last);
    return 0;
}

static void test_a_proof_in_the_largest_tree_takes_two_reads_a_level(void **state)
{
    (void)state;
    static const uint64_t places[] = {1, 3, UINT64_MAX / 3, UINT64_MAX - 1};
    struct merkle_proof proof;
    struct error err;
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        size_t reads = 0;
        struct stored_tree tree = {UINT64_MAX, count_read, &reads};
        assert_int_equal(merkle_prove_inclusion(&tree, places[i], &proof, &err), 0);
        assert_between(reads, 1, 2 * TREE_LEVELS);
        reads = 0;
        assert_int_equal(merkle_prove_consistency(&tree, places[i], &proof, &err), 0);
        assert_between(reads, 1, 2 * TREE_LEVELS);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_leaves_and_roots_match_the_published_vectors),
        cmocka_unit_test(test_the_empty_tree_hashes_nothing),
        cmocka_unit_test(test_growing_a_tree_gives_the_roots_and_subtrees_of_the_definition),
        cmocka_unit_test(test_every_published_proof_is_accepted_or_refused_as_it_should_be),
        cmocka_unit_test(test_every_proof_in_small_trees_holds_and_needs_each_of_its_hashes),
        cmocka_unit_test(test_a_proof_in_the_largest_tree_takes_two_reads_a_level),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
