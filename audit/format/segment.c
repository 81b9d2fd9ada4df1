#include "audit/format/segment.h"

#include <string.h>

#include "audit/format/record.h"

#define VERSION_MEMBER "$segment" /* sorts before any member of a record */
#define MARK "{\"" VERSION_MEMBER "\":"

enum {
    SEGMENT_VERSION = 1,
    NEWEST_SEGMENT_VERSION = 2
};

void segment_format_root(const struct merkle_tree *tree, char out[SHA256_HEX_SIZE])
{
    struct hash root = merkle_root(tree);
    record_format_hash(&root, out);
}

void segment_digest_line(struct digest *digest, const char *line, size_t length)
{
    digest_add(digest, line, length);
    digest_add(digest, "\n", 1);
}

static json_t *hash_to_json(const struct hash *hash)
{
    char text[SHA256_HEX_SIZE];
    record_format_hash(hash, text);
    return json_string(text);
}

static bool is_hash(const json_t *value)
{
    return json_string_length(value) == SHA256_HEX_SIZE - 1 &&
           strspn(json_string_value(value), "0123456789abcdef") == SHA256_HEX_SIZE - 1;
}

static bool read_hash(const json_t *value, struct hash *out)
{
    return is_hash(value) && sodium_hex2bin(out->bytes, HASH_SIZE, json_string_value(value),
                                            SHA256_HEX_SIZE - 1, NULL, NULL, NULL) == 0;
}

static bool read_hex(const json_t *value, char out[SHA256_HEX_SIZE])
{
    if (!is_hash(value))
        return false;
    memcpy(out, json_string_value(value), SHA256_HEX_SIZE);
    return true;
}

json_t *segment_to_json(const struct segment *segment)
{
    json_t *peaks = json_array();
    for (unsigned level = TREE_LEVELS; level-- > 0;)
        if (segment->before.size >> level & 1)
            json_array_append_new(peaks, hash_to_json(&segment->before.peaks[level]));
    return json_pack("{s:i, s:I, s:o, s:o, s:I, s:s}", VERSION_MEMBER, SEGMENT_VERSION, "first",
                     (json_int_t)segment->before.size, "peaks", peaks, "prev",
                     hash_to_json(&segment->prev), "kept", (json_int_t)segment->kept, "kept_sha256",
                     segment->kept_sha256);
}

static void append_signed_part(struct buffer *out, json_t *header)
{
    AUTO_JSON *bare = json_copy(header);
    json_object_del(bare, "signature");
    buffer_puts(out, "sealcell archive v1\n");
    json_append_canonical(out, bare);
}

void segment_sign(json_t *header, const struct merkle_tree *at_end, json_t *rotations,
                  const struct signing_key *key)
{
    AUTO_BUFFER struct buffer message = {0};
    struct hash root = merkle_root(at_end);
    json_object_set_new(header, "end", json_integer((json_int_t)at_end->size));
    json_object_set_new(header, "root", hash_to_json(&root));
    json_object_set(header, "rotations", rotations);
    json_object_set_new(header, "key", key_to_json(signing_key_verifier(key)));
    append_signed_part(&message, header);
    json_object_set_new(header, "signature", signature_to_json(key, &message));
}

bool segment_is_header(const char *line, size_t length)
{
    return length > strlen(MARK) && memcmp(line, MARK, strlen(MARK)) == 0;
}

static bool read_start(const json_t *header, struct segment *out)
{
    const json_t *peaks = json_object_get(header, "peaks");
    size_t used = 0;
    if (!record_count(header, "first", &out->before.size))
        return false;
    for (unsigned level = TREE_LEVELS; level-- > 0;)
        if (out->before.size >> level & 1 &&
            !read_hash(json_array_get(peaks, used++), &out->before.peaks[level]))
            return false;
    return used == json_array_size(peaks) &&
           read_hash(json_object_get(header, "prev"), &out->prev) &&
           record_count(header, "kept", &out->kept) &&
           read_hex(json_object_get(header, "kept_sha256"), out->kept_sha256);
}

static bool has_valid_erasures(const json_t *header)
{
    const json_t *lines = json_object_get(header, "erasures");
    for (size_t i = 0; i < json_array_size(lines); i++) {
        const json_t *line = json_array_get(lines, i);
        if (!json_is_string(line) || strlen(json_string_value(line)) != json_string_length(line))
            return false;
    }
    return !lines || json_is_array(lines);
}

void segment_add_erasures(json_t *header, json_t *lines)
{
    json_object_set_new(header, VERSION_MEMBER, json_integer(NEWEST_SEGMENT_VERSION));
    json_object_set(header, "erasures", lines);
}

json_t *segment_erasures(const char *line, size_t length)
{
    AUTO_JSON *header = record_parse_small(line, length);
    return json_incref(json_object_get(header, "erasures"));
}

static int read_seal(json_t *header, struct key_chain *keys, struct segment *out, struct error *err)
{
    AUTO_BUFFER struct buffer message = {0};
    append_signed_part(&message, header);
    if (!record_count(header, "end", &out->end) || out->end <= out->before.size ||
        !read_hex(json_object_get(header, "root"), out->root) ||
        !key_from_json(header, "key", &out->key) ||
        !signature_in_json_is_valid(header, "signature", &out->key, &message))
        return error_set(err, "the archive's first line does not match its signature");
    const json_t *rotations = json_object_get(header, "rotations");
    for (size_t i = 0; i < json_array_size(rotations); i++) {
        const json_t *line = json_array_get(rotations, i);
        if (!json_is_string(line))
            return error_set(err, "the archive's list of key rotations is not valid");
        if (key_chain_add(keys, json_string_value(line), json_string_length(line), err) < 0)
            return -1;
    }
    if (!key_chain_ends_with(keys, &out->key))
        return error_set(err, "the archive is not signed by the key that the log had by then");
    return 0;
}

int segment_read(const char *line, size_t length, struct key_chain *keys, struct segment *out,
                 struct error *err)
{
    AUTO_JSON *header = length <= MAX_RECORD_SIZE && json_scan_object(line, length, NULL, 0)
                            ? record_parse_small(line, length)
                            : NULL;
    AUTO_JSON *start = NULL;
    uint64_t version = 0;
    *out = (struct segment){0};
    if (record_count(header, VERSION_MEMBER, &version) && version > NEWEST_SEGMENT_VERSION)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "the file is in a format that this release does not know; use a newer "
                           "sealcell");
    if (version < SEGMENT_VERSION || !read_start(header, out) || !has_valid_erasures(header))
        return error_set(err, "the line that stands for the archived records is not valid");
    start = segment_to_json(out);
    return json_equal(start, header) ? 0 : read_seal(header, keys, out, err);
}
