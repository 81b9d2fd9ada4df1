#include "audit/format/erasure.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"

#define STUB_MARK "{\"$erased\":" /* sorts before any member of a record */

enum {
    HEX_DIGITS = 2 * HASH_SIZE,
    MAX_HELD = 2 * MAX_ERASURES,
    MAX_ERASURE_RECORD_SIZE = 64 * 1024,
    MAX_CALLER_SIZE =
        1024, /* the verdict holds many, and parsed JSON is far larger than its text */
    MAX_CARRIED_SIZE = 64 * 1024 * 1024
};

struct stub {
    struct hash leaf, next;
    uint64_t erased_by;
    bool has_next;
};

/* A stub that no earlier one named, so that its erasure record must. */
struct open_stub {
    uint64_t erased_by;
    struct hash digest;
    uint64_t seq;
};

bool erasure_is_stub(const char *line, size_t length)
{
    return length > strlen(STUB_MARK) && memcmp(line, STUB_MARK, strlen(STUB_MARK)) == 0;
}

static bool read_hash(struct json_slice value, struct hash *out)
{
    return value.length == HEX_DIGITS + 2 && value.at[0] == '"' &&
           strspn(value.at + 1, "0123456789abcdef") == HEX_DIGITS &&
           sodium_hex2bin(out->bytes, HASH_SIZE, value.at + 1, HEX_DIGITS, NULL, NULL, NULL) == 0;
}

static bool read_stub(const char *line, size_t length, struct stub *out)
{
    struct json_slice version, erased_by, hash, next;
    const struct json_wanted wanted[] = {
        {"$erased", &version}, {"erased_by", &erased_by}, {"hash", &hash}, {"next", &next}};
    if (!erasure_is_stub(line, length) || !json_scan_object(line, length, wanted, COUNT_OF(wanted)))
        return false;
    out->has_next = next.at;
    return json_slice_is(version, "1") && json_slice_count(erased_by, &out->erased_by) &&
           read_hash(hash, &out->leaf) && (!next.at || read_hash(next, &out->next));
}

struct hash record_leaf(const char *line, size_t length)
{
    struct stub stub;
    return read_stub(line, length, &stub) ? stub.leaf : merkle_leaf(line, length);
}

uint64_t stub_erased_by(const char *line, size_t length)
{
    struct stub stub;
    return read_stub(line, length, &stub) ? stub.erased_by : 0;
}

void erasures_free(struct erasures *erasures)
{
    tdestroy(erasures->expected, free);
    tdestroy(erasures->open, free);
    arena_free(&erasures->arena);
    json_decref(erasures->listed);
    json_decref(erasures->carried);
    *erasures = (struct erasures){0};
}

static int compare_digests(const void *left, const void *right)
{
    return memcmp(left, right, HASH_SIZE);
}

static int compare_open(const void *left, const void *right)
{
    const struct open_stub *first = left, *second = right;
    if (first->erased_by != second->erased_by)
        return first->erased_by < second->erased_by ? -1 : 1;
    return compare_digests(&first->digest, &second->digest);
}

static void hold(struct erasures *erasures, void **tree, const void *item, size_t size,
                 comparison_fn_t compare)
{
    if (tfind(item, tree, compare))
        return;
    if (!tsearch(memcpy(must_alloc(size), item, size), tree, compare))
        abort();
    erasures->held++;
}

/* Copies the item that was held over the one that found it. */
static bool release(struct erasures *erasures, void **tree, void *item, size_t size,
                    comparison_fn_t compare)
{
    void *const *node = tfind(item, tree, compare);
    if (!node)
        return false;
    void *held = *node;
    tdelete(item, tree, compare);
    memcpy(item, held, size);
    free(held);
    erasures->held--;
    return true;
}

/* Verifiers rely on all that these say. */
static bool is_never_erased(const char *type)
{
    return text_equal(type, ERASURE_TYPE) || text_equal(type, "archive") ||
           text_equal(type, "key_rotation") || text_equal(type, "tenant_export");
}

static int take_stub(struct erasures *erasures, const struct record_facts *facts, const char *line,
                     size_t length, struct error *err)
{
    struct stub stub;
    if (!read_stub(line, length, &stub) || stub.erased_by <= facts->seq ||
        is_never_erased(facts->type.data))
        return error_set(err, "it is not a valid stub of an erased record");
    if (erasures->held >= MAX_HELD)
        return error_set(err, "it is past the cap of %d erasures", MAX_ERASURES);
    struct open_stub open = {.erased_by = stub.erased_by, .seq = facts->seq};
    struct digest digest;
    digest_begin(&digest);
    digest_add(&digest, line, length);
    digest_end_raw(&digest, open.digest.bytes);
    if (!release(erasures, &erasures->expected, &open.digest, HASH_SIZE, compare_digests))
        hold(erasures, &erasures->open, &open, sizeof open, compare_open);
    if (stub.has_next)
        hold(erasures, &erasures->expected, &stub.next, HASH_SIZE, compare_digests);
    return 0;
}

static int list_erasure(struct erasures *erasures, const struct record_facts *facts,
                        const json_t *record, struct error *err)
{
    const char *tenant = record_name(record, "tenant_name");
    const char *task = record_name(record, "erased_task");
    const char *reason = record_name(record, "reason");
    uint64_t stubs = 0;
    if (!tenant || !task || !reason || !record_count(record, "stubs", &stubs) ||
        !json_is_array(json_object_get(record, "heads")))
        return error_set(err, "it is not a valid erasure record");
    if (!erasures->listed)
        erasures->listed = json_array();
    if (erasures->count++ >= MAX_LISTED_ERASURES)
        json_array_remove(erasures->listed, 0);
    json_array_append_new(erasures->listed,
                          json_pack("{s:I, s:s, s:s, s:s, s:s, s:O?, s:I}", "record",
                                    (json_int_t)facts->seq, "time", facts->time.data, "tenant",
                                    tenant, "task", task, "reason", reason, "caller",
                                    json_object_get(record, "caller"), "stubs", (json_int_t)stubs));
    return 0;
}

static int take_erasure(struct erasures *erasures, const struct record_facts *facts,
                        const char *line, size_t length, struct error *err)
{
    bool fits =
        length <= MAX_ERASURE_RECORD_SIZE &&
        json_slice_member((struct json_slice){line, length}, "caller").length <= MAX_CALLER_SIZE;
    AUTO_JSON *record = fits ? record_parse(line, length) : NULL;
    if (list_erasure(erasures, facts, record, err) < 0)
        return -1;
    struct json_slice heads = json_slice_member((struct json_slice){line, length}, "heads");
    struct erasure_span span = {.first_stub = UINT64_MAX, .record = facts->seq};
    for (struct json_slice head = {0}; json_slice_next(heads, &head);) {
        struct open_stub open = {.erased_by = facts->seq};
        if (read_hash(head, &open.digest) &&
            release(erasures, &erasures->open, &open, sizeof open, compare_open))
            span.first_stub = MIN(span.first_stub, open.seq);
    }
    if (span.first_stub == UINT64_MAX)
        return 0;
    if (erasures->spans.count >= MAX_ERASURES)
        return error_set(err, "it is past the cap of %d erasures", MAX_ERASURES);
    LIST_PUSH(&erasures->arena, erasures->spans, span);
    return 0;
}

int erasures_line(struct erasures *erasures, const struct record_facts *facts, const char *line,
                  size_t length, struct error *err)
{
    erasures->bad_record = facts->seq;
    if (erasure_is_stub(line, length))
        return take_stub(erasures, facts, line, length, err);
    if (!facts->is_transition && text_equal(facts->type.data, ERASURE_TYPE))
        return take_erasure(erasures, facts, line, length, err);
    return 0;
}

int erasures_carry(struct erasures *erasures, const json_t *lines, const struct verifier_key *key,
                   struct error *err)
{
    enum {
        ENTRY_OVERHEAD = 64
    };
    if (!erasures->carried || !verifier_key_equal(key, &erasures->carrier)) {
        json_decref(erasures->carried);
        erasures->carried = json_object();
        erasures->carried_size = 0;
        erasures->carrier = *key;
    }
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const char *line = json_string_value(json_array_get(lines, i));
        if (!json_object_get(erasures->carried, line))
            erasures->carried_size += strlen(line) + ENTRY_OVERHEAD;
        json_object_set_new(erasures->carried, line, json_true());
    }
    if (erasures->carried_size <= MAX_CARRIED_SIZE)
        return 0;
    return error_coded(err, ERROR_INVALID_USAGE,
                       "the erasure records in the archives' first lines are over the cap of %d "
                       "bytes; verify fewer archives at once",
                       MAX_CARRIED_SIZE);
}

struct carried_line {
    uint64_t seq;
    const char *line;
};

static int compare_carried(const void *left, const void *right)
{
    const struct carried_line *first = left, *second = right;
    return (first->seq > second->seq) - (first->seq < second->seq);
}

int erasures_take_carried(struct erasures *erasures, uint64_t size, struct error *err)
{
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    LIST(struct carried_line) past_end = {0};
    const char *line = NULL;
    const json_t *unused = NULL;
    erasures->bad_record = UINT64_MAX;
    json_object_foreach (erasures->carried, line, unused) {
        if (record_read(line, strlen(line), &facts, err) < 0 ||
            !text_equal(facts.type.data, ERASURE_TYPE))
            return error_set(err, "the archive's first line has an invalid erasure record");
        if (facts.seq >= size)
            LIST_PUSH(&erasures->arena, past_end, (struct carried_line){facts.seq, line});
    }
    if (past_end.count > 0)
        qsort(past_end.items, past_end.count, sizeof *past_end.items, compare_carried);
    LIST_EACH (carried, past_end)
        if (record_read(carried->line, strlen(carried->line), &facts, err) < 0 ||
            erasures_line(erasures, &facts, carried->line, strlen(carried->line), err) < 0)
            return -1;
    return 0;
}

static void find_lowest(const void *node, VISIT visit, void *context)
{
    const struct open_stub *open = *(const struct open_stub *const *)node;
    struct open_stub *lowest = context;
    (void)visit;
    if (open->seq < lowest->seq)
        *lowest = *open;
}

int erasures_finish(struct erasures *erasures, struct error *err)
{
    struct open_stub lowest = {.seq = UINT64_MAX};
    if (!erasures->open)
        return 0;
    twalk_r(erasures->open, find_lowest, &lowest);
    erasures->bad_record = lowest.seq;
    return error_set(err,
                     "it is the stub of an erased record, but erasure record %" PRIu64
                     " is not there or does not sign it",
                     lowest.erased_by);
}

uint64_t erasures_first_stub_from(const struct erasures *erasures, uint64_t size)
{
    uint64_t first = UINT64_MAX;
    LIST_EACH (span, erasures->spans)
        if (span->record >= size)
            first = MIN(first, span->first_stub);
    return first;
}

json_t *erasures_to_json(const struct erasures *erasures)
{
    json_t *records = json_array();
    for (size_t i = json_array_size(erasures->listed); i-- > 0;)
        json_array_append(records, json_array_get(erasures->listed, i));
    return json_pack("{s:I, s:o}", "count", (json_int_t)erasures->count, "records", records);
}
