/*
 * What a verifier is handed. Nothing may pass that the sample log's keys did not sign.
 *
 * The inputs are checkpoints, keys, key lists, records, exports, archives, receipts and tenant
 * exports. The quick JSON scanner must also agree with the writer.
 */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "audit/format/record.h"
#include "audit/format/stub.h"
#include "audit/receipt/receipt.h"
#include "audit/verify/fleet_keys.h"
#include "base/text.h"
#include "tests/fuzz/sample_log.h"

static struct sample_log sample;
static const struct verifier_key *trusted;
static struct checkpoint newest;
static struct buffer empty_log_note, tenants_lines;
static int file;

static void read_checkpoint(struct slice input)
{
    AUTO_FREE char *note = strndup(input.at, input.length);
    size_t signed_length = (size_t)(strstr(empty_log_note.data, "\n\n") + 2 - empty_log_note.data);
    struct checkpoint checkpoint;
    struct error err;
    if (checkpoint_verify(note, trusted, &checkpoint, &err) == 0)
        REQUIRE(strncmp(note, empty_log_note.data, signed_length) == 0);
}

static void check_key(const struct verifier_key *key)
{
    AUTO_BUFFER struct buffer text = {0};
    struct verifier_key again;
    verifier_key_format(key, &text);
    REQUIRE(verifier_key_parse(text.data, &again, &(struct error){0}) == 0);
    REQUIRE(verifier_key_equal(key, &again));
}

static void read_keys(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_SIGNING_KEY struct signing_key *secret = NULL;
    AUTO_FREE char *text = strndup(input.at, input.length);
    trusted_node_list nodes;
    struct error err;
    refill(file, input);
    if (signing_key_import(arena_printf(&arena, "/proc/self/fd/%d", file), &secret, &err) == 0)
        check_key(signing_key_verifier(secret));
    if (fleet_keys_parse(&arena, text, &nodes, &err) < 0)
        return;
    LIST_EACH (node, nodes) {
        REQUIRE(!strchr(node->name, '/') && node->keys.count > 0);
        LIST_EACH (key, node->keys)
            check_key(key);
    }
}

/* The quick scanner must take exactly what the tree's writer would have written. */
static void read_record(struct slice line)
{
    AUTO_RECORD_FACTS struct record_facts facts = {0};
    AUTO_BUFFER struct buffer written = {0};
    AUTO_JSON *tree = json_load_canonical(line.at, line.length);
    bool is_canonical = json_scan_object(line.at, line.length, NULL, 0);
    if (json_is_object(tree)) {
        json_append_canonical(&written, tree);
        REQUIRE(is_canonical == same_bytes(bytes_of(&written), line));
    }
    if (record_read(line.at, line.length, &facts, &(struct error){0}) < 0)
        return;
    REQUIRE(is_canonical);
    if (tree)
        REQUIRE(facts.seq == (uint64_t)json_number_value(json_object_get(tree, "seq")) &&
                text_equal(facts.type.data, json_get_string(tree, "type")));
}

static int note_stranger(void *found, uint64_t seq, const char *line, size_t length,
                         struct error *err)
{
    (void)seq, (void)err;
    *(bool *)found |= !memmem(sample.archives.data, sample.archives.length, line, length);
    return 0;
}

/* Returns the number of records in a sound log, or -1. `note` is NULL for an archive. */
static int64_t verify(struct slice lines, const char *note, bool *has_stranger)
{
    AUTO_VERDICT struct verdict verdict = {0};
    const struct verify_request request = {trusted,
                                           .checkpoint = note,
                                           .export_fd = file,
                                           .is_archive = !note,
                                           .visit = note_stranger,
                                           .context = has_stranger};
    refill(file, lines);
    if (audit_verify(&request, &verdict, &(struct error){0}) < 0 || verdict.damage)
        return -1;
    return (int64_t)verdict.records;
}

static void read_export(struct slice lines)
{
    bool has_stranger = false;
    int64_t records = verify(lines, sample.checkpoint.data, &has_stranger);
    REQUIRE(records < 0 || (records == (int64_t)newest.size && !has_stranger));
}

static void read_archive(struct slice lines)
{
    bool has_stranger = false;
    REQUIRE(verify(lines, NULL, &has_stranger) < 0 || !has_stranger);
}

/* Chains and signs any records, as a dishonest owner could, to get at the rules behind those. */
static void read_signed_records(struct slice input)
{
    AUTO_BUFFER struct buffer lines = {0};
    AUTO_BUFFER struct buffer note = {0};
    struct merkle_tree tree = {0};
    struct hash leaf = {0};
    while (input.length) {
        struct slice line = slice_split(&input, '\n');
        AUTO_JSON *record = record_parse(line.at, line.length);
        char prev[SHA256_HEX_SIZE];
        if (!record)
            continue;
        record_format_hash(&leaf, prev);
        json_object_set_new(record, "prev", json_string(prev));
        json_object_set_new(record, "seq", json_integer((json_int_t)tree.size));
        size_t start = lines.length;
        json_append_canonical(&lines, record);
        leaf = record_leaf(lines.data + start, lines.length - start);
        merkle_append(&tree, &leaf, &(struct merkle_subtrees){0});
        buffer_putc(&lines, '\n');
    }
    checkpoint_sign(sample.first_key, trusted->name, &tree, &note);
    int64_t records = verify(bytes_of(&lines), note.data, &(bool){false});
    REQUIRE(records < 0 || records == (int64_t)tree.size);
}

static void read_receipt(struct slice input)
{
    AUTO_RECEIPT_VERDICT struct receipt_verdict verdict = {0};
    if (receipt_verify(input.at, input.length, trusted, &verdict, &(struct error){0}) < 0)
        return;
    if (verdict.is_genuine)
        REQUIRE(hash_equal(&verdict.checkpoint.root, &newest.root));
    if (!verdict.damage)
        REQUIRE(verdict.is_genuine && text_equal(verdict.task.data, "done") &&
                verdict.records == 5 && json_array_size(verdict.artifacts) == 1);
}

static int add_line(void *lines, uint64_t seq, const char *line, size_t length, struct error *err)
{
    (void)seq, (void)err;
    buffer_append(lines, line, length);
    return 0;
}

static bool verify_tenants(struct slice input, struct buffer *lines)
{
    AUTO_VERDICT struct verdict verdict = {0};
    const struct verify_request request = {trusted, .export_fd = file, .is_tenant_export = true,
                                           .visit = add_line, .context = lines};
    refill(file, input);
    return audit_verify(&request, &verdict, &(struct error){0}) == 0 && !verdict.damage;
}

/* One that verifies has exactly the sample's records and policies: none is left out. */
static void read_tenant_export(struct slice input)
{
    AUTO_BUFFER struct buffer lines = {0};
    REQUIRE(!verify_tenants(input, &lines) ||
            same_bytes(bytes_of(&lines), bytes_of(&tenants_lines)));
}

part *const parts[] = {read_checkpoint, read_keys,          read_record,
                       read_export,     read_archive,       read_signed_records,
                       read_receipt,    read_tenant_export, NULL};

static void seed_also_as_utf16(part *reader, const struct buffer *text)
{
    AUTO_BUFFER struct buffer wide = {0};
    buffer_puts(&wide, "\xff\xfe");
    for (size_t i = 0; i < text->length; i++)
        buffer_append(&wide, (char[]){text->data[i], 0}, 2);
    seed(reader, bytes_of(text));
    seed(reader, bytes_of(&wide));
}

/* The first record's stub, which read_signed_records leaves as it is, and a record that signs it.
 */
static void seed_erasure(void)
{
    AUTO_BUFFER struct buffer lines = {0};
    AUTO_JSON *draft = stub_draft(sample.lines.data, strcspn(sample.lines.data, "\n"));
    char head[SHA256_HEX_SIZE];
    REQUIRE(draft);
    stub_complete(draft, 1, NULL, &lines);
    sha256_hex(lines.data, lines.length, head);
    buffer_printf(
        &lines,
        "\n{\"v\":1,\"type\":\"erasure\",\"time\":\"2030-01-02T03:04:05Z\",\"stubs\":1,"
        "\"tenant_name\":\"a\",\"erased_task\":\"t\",\"reason\":\"r\",\"heads\":[\"%s\"]}\n",
        head);
    seed(read_signed_records, bytes_of(&lines));
}

void prepare(void)
{
    file = memfd_create("input", MFD_CLOEXEC);
    sample_log_make(&sample);
    trusted = signing_key_verifier(sample.first_key);
    REQUIRE(checkpoint_parse(sample.checkpoint.data, &newest, &(struct error){0}) == 0);
    REQUIRE(verify(bytes_of(&sample.lines), sample.checkpoint.data, &(bool){false}) > 0);
    REQUIRE(verify(bytes_of(&sample.archives), NULL, &(bool){false}) > 0);

    checkpoint_sign(sample.first_key, trusted->name, &(struct merkle_tree){0}, &empty_log_note);
    seed(read_checkpoint, bytes_of(&empty_log_note));
    AUTO_BUFFER struct buffer text = {0};
    buffer_printf(&text, "%s/first.key", scratch_dir());
    seed_files(read_keys, text.data);
    buffer_set_length(&text, 0);
    buffer_puts(&text, "# The fleet\nnode-1 ");
    verifier_key_format(trusted, &text);
    buffer_puts(&text, " # old\r\n");
    seed(read_keys, bytes_of(&text));
    for (struct slice rest = bytes_of(&sample.lines); rest.length;)
        seed(read_record, slice_split(&rest, '\n'));
    seed(read_record, BYTES("{\"a\":[-1.5e-7,1e+21,null,\"\\u001f\\n\xc3\xa9\"],\"b\":{}}"));
    seed_also_as_utf16(read_export, &sample.lines);
    seed(read_export, (struct slice){sample.archives.data, sample.second_archive});
    seed(read_archive, bytes_of(&sample.archives));
    seed(read_archive, slice_from(bytes_of(&sample.archives), sample.second_archive));
    REQUIRE(verify_tenants(bytes_of(&sample.tenant_export), &tenants_lines));
    seed_also_as_utf16(read_tenant_export, &sample.tenant_export);
    seed(read_signed_records, bytes_of(&sample.lines));
    seed_erasure();
    seed_also_as_utf16(read_receipt, &sample.receipts[0]);
    seed(read_receipt, bytes_of(&sample.receipts[1]));
}
