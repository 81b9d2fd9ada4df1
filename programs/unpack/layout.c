#include "programs/unpack/layout.h"

#include <string.h>
#include <unistd.h>

#include "base/fs/path.h"
#include "base/text.h"
#include "programs/unpack/platform.h"
#include "programs/unpack/progress.h"
#include "runtime/files/unpack_protocol.h"

enum {
    MAX_INDEX_DEPTH = 8,
    MAX_LAYERS = 256
};

struct blob {
    const char *path;
    const char *sha256; /* NULL where the format states none */
    const json_t *size; /* the same */
};

struct oci_layout {
    const struct bundle *bundle;
    struct arena *arena;
    const char *name;
    json_t *documents; /* owns all that were read */
    json_t *aliases;
    struct blob config;
    LIST(struct blob) layers;
};

static const char *hex_of(const char *digest)
{
    if (!digest || !text_starts_with(digest, "sha256:"))
        return NULL;
    const char *hex = digest + strlen("sha256:");
    return strlen(hex) == SHA256_HEX_SIZE - 1 && !hex[strspn(hex, "0123456789abcdef")] ? hex : NULL;
}

static int check_digest(const char *what, const char *stated, const char *found, struct error *err)
{
    if (!stated || text_equal(stated, found))
        return 0;
    return error_set(err, "its %s should be sha256:%s, but is sha256:%s", what, stated, found);
}

static int open_blob(const struct oci_layout *layout, struct blob blob, struct extent *out,
                     struct error *err)
{
    if (bundle_find(layout->bundle, blob.path, out, err) < 0)
        return -1;
    if (!blob.size || (uint64_t)json_integer_value(blob.size) == out->size)
        return 0;
    bundle_release(layout->bundle, out);
    return error_set(err, "'%.300s' is not of its stated size", blob.path);
}

static json_t *read_document(struct oci_layout *layout, struct blob blob, struct error *err)
{
    struct extent extent;
    if (open_blob(layout, blob, &extent, err) < 0)
        return NULL;
    bool fits = extent.size <= UNPACK_MAX_DOCUMENT_SIZE;
    AUTO_FREE char *text = must_alloc(fits ? extent.size + 1 : 1);
    ssize_t got = fits ? pread(extent.fd, text, extent.size, (off_t)extent.offset) : 0;
    char sha256[SHA256_HEX_SIZE];
    json_error_t problem;
    json_t *document = NULL;
    sha256_hex(text, got < 0 ? 0 : (size_t)got, sha256);
    if (!fits)
        error_set(err, "it is larger than the cap of %d bytes", UNPACK_MAX_DOCUMENT_SIZE);
    else if (got < 0)
        error_errno(err, "cannot read it");
    else if (check_digest("digest", blob.sha256, sha256, err) == 0 &&
             !(document = json_loadb(text, (size_t)got, JSON_REJECT_DUPLICATES, &problem)))
        error_set(err, "it is not JSON: %s", problem.text);
    bundle_release(layout->bundle, &extent);
    if (document)
        json_array_append_new(layout->documents, document);
    else
        error_context(err, "'%.300s'", blob.path);
    return document;
}

static int describe_blob(const struct oci_layout *layout, const json_t *descriptor,
                         struct blob *out, struct error *err)
{
    const char *digest = json_get_string(descriptor, "digest");
    const char *hex = hex_of(digest);
    *out = (struct blob){path_join(layout->arena, "blobs/sha256", hex ? hex : ""), hex,
                         json_object_get(descriptor, "size")};
    return hex ? 0 : error_set(err, "'%.200s' is not a sha256 digest", digest ? digest : "");
}

static int check_platform(const json_t *platform, struct error *err)
{
    if (!platform_is_native(platform))
        return error_set(err, "the image is not for linux/" PLATFORM_ARCHITECTURE);
    if (platform_level(platform) > platform_host_level())
        return error_set(err,
                         "the image needs " PLATFORM_ARCHITECTURE
                         "/%.20s, but this processor runs only up to v%d",
                         json_get_string(platform, "variant"), platform_host_level());
    return 0;
}

/* Attestations and signatures are listed like images, and often with no platform. */
static bool is_attachment(const json_t *entry)
{
    const json_t *notes = json_object_get(entry, "annotations");
    return json_object_get(notes, "io.containerd.manifest.subject") ||
           text_equal(json_get_string(notes, "vnd.docker.reference.type"), "attestation-manifest");
}

/* A saved name may be just the tag, or have a registry in front. */
static bool matches_name(const struct oci_layout *layout, const char *saved)
{
    const char *tag = strrchr(layout->name, ':');
    return saved && ((tag && text_equal(saved, tag + 1)) ||
                     text_equal(path_basename(saved), path_basename(layout->name)));
}

static bool has_requested_name(const struct oci_layout *layout, const json_t *entry)
{
    const json_t *notes = json_object_get(entry, "annotations");
    const json_t *tags = json_object_get(entry, "RepoTags");
    const char *full_name = json_get_string(notes, "io.containerd.image.name");
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (matches_name(layout, json_string_value(json_array_get(tags, i))))
            return true;
    return matches_name(layout, full_name
                                    ? full_name
                                    : json_get_string(notes, "org.opencontainers.image.ref.name"));
}

/* The entries that may be meant: this machine's images, and only the named ones if any is. */
static json_t *list_candidates(const struct oci_layout *layout, const json_t *entries)
{
    AUTO_JSON *named = json_array();
    AUTO_JSON *others = json_array();
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        if (!is_attachment(entry) && platform_is_native(json_object_get(entry, "platform")))
            json_array_append(has_requested_name(layout, entry) ? named : others, entry);
    }
    return json_incref(json_array_size(named) ? named : others);
}

static int level_of(const json_t *entry)
{
    return platform_level(json_object_get(entry, "platform"));
}

/*
 * Picks from an index's manifests or Docker's list, whose entries differ in `identity`. It takes
 * the lowest variant from `min_level` up, so that one file gives the same image on every host.
 */
static const json_t *choose(const struct oci_layout *layout, const json_t *entries,
                            const char *identity, int min_level, struct error *err)
{
    AUTO_JSON *candidates = list_candidates(layout, entries);
    const json_t *chosen = NULL;
    bool is_ambiguous = false;
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        const json_t *entry = json_array_get(candidates, i);
        if (level_of(entry) < min_level)
            continue;
        if (!chosen || level_of(entry) < level_of(chosen)) {
            chosen = entry;
            is_ambiguous = false;
        } else if (level_of(entry) == level_of(chosen)) {
            is_ambiguous |=
                !json_equal(json_object_get(entry, identity), json_object_get(chosen, identity));
        }
    }
    if (!chosen)
        error_set(err, "it holds no image for linux/" PLATFORM_ARCHITECTURE);
    else if (is_ambiguous)
        error_set(err, "it holds several images; choose one by importing it as NAME:TAG, with the "
                       "tag that it was saved under");
    return is_ambiguous ? NULL : chosen;
}

/*
 * Docker saves a whole index, but only the files of the platforms that were pulled. Of the others
 * it saves nothing, or just the manifest. Any other fault is left for the import to report.
 */
static bool was_left_out(struct oci_layout *layout, const json_t *entry)
{
    struct error ignored;
    struct blob blob;
    if (describe_blob(layout, entry, &blob, &ignored) < 0)
        return false;
    if (!bundle_has(layout->bundle, blob.path))
        return true;
    const json_t *config = json_object_get(read_document(layout, blob, &ignored), "config");
    return describe_blob(layout, config, &blob, &ignored) == 0 &&
           !bundle_has(layout->bundle, blob.path);
}

static const json_t *choose_manifest(struct oci_layout *layout, const json_t *manifests,
                                     struct error *err)
{
    const json_t *entry = choose(layout, manifests, "digest", 1, err);
    const json_t *next;
    struct error ignored;
    while (entry && (next = choose(layout, manifests, "digest", level_of(entry) + 1, &ignored)) &&
           was_left_out(layout, entry))
        entry = next;
    return entry && check_platform(json_object_get(entry, "platform"), err) == 0 ? entry : NULL;
}

static int read_oci(struct oci_layout *layout, const json_t *document, struct error *err)
{
    for (int depth = 0; document && json_object_get(document, "manifests"); depth++) {
        if (depth == MAX_INDEX_DEPTH)
            return error_set(err, "its indexes nest deeper than the cap of %d", MAX_INDEX_DEPTH);
        const json_t *entry = choose_manifest(layout, json_object_get(document, "manifests"), err);
        struct blob blob;
        if (!entry || describe_blob(layout, entry, &blob, err) < 0)
            return -1;
        json_array_append_new(layout->aliases, json_string(blob.sha256));
        document = read_document(layout, blob, err);
    }
    if (!document)
        return -1;
    if (describe_blob(layout, json_object_get(document, "config"), &layout->config, err) < 0)
        return error_context(err, "the manifest's config");
    const json_t *layers = json_object_get(document, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        struct blob blob;
        if (describe_blob(layout, json_array_get(layers, i), &blob, err) < 0)
            return error_context(err, "layer %zu", i + 1);
        LIST_PUSH(layout->arena, layout->layers, blob);
    }
    return 0;
}

/* Docker states a file's digest only by naming it so. */
static struct blob named_blob(struct arena *arena, const char *path)
{
    const char *name = path_basename(path ? path : "");
    return (struct blob){path ? path : "",
                         hex_of(arena_printf(arena, "sha256:%.*s", (int)strcspn(name, "."),
                                             text_starts_with(name, "sha256:") ? name + 7 : name))};
}

static int read_docker(struct oci_layout *layout, struct error *err)
{
    const json_t *list = read_document(layout, (struct blob){"manifest.json"}, err);
    const json_t *entry = list ? choose(layout, list, "Config", 1, err) : NULL;
    if (!entry)
        return -1;
    layout->config = named_blob(layout->arena, json_get_string(entry, "Config"));
    const json_t *layers = json_object_get(entry, "Layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        struct blob blob = named_blob(layout->arena, json_string_value(json_array_get(layers, i)));
        blob.sha256 = text_starts_with(blob.path, "blobs/") ? blob.sha256 : NULL;
        LIST_PUSH(layout->arena, layout->layers, blob);
    }
    return layout->config.sha256 ? 0 : error_set(err, "its Config is not named by a digest");
}

static int read_manifest(struct oci_layout *layout, struct error *err)
{
    bool has_docker_list = bundle_has(layout->bundle, "manifest.json");
    if (!bundle_has(layout->bundle, "oci-layout"))
        return has_docker_list
                   ? read_docker(layout, err)
                   : error_set(err,
                               "it has neither 'oci-layout' nor 'manifest.json'; give an OCI "
                               "layout, what 'docker save' writes, or a tar of a root filesystem");
    const json_t *index = read_document(layout, (struct blob){"index.json"}, err);
    if (!index)
        return -1;
    /* Docker 25.0 leaves an image that has no tag out of the index, whose list is then null. */
    if (has_docker_list && json_array_size(json_object_get(index, "manifests")) == 0)
        return read_docker(layout, err);
    return read_oci(layout, index, err);
}

static int apply_layer(const struct oci_layout *layout, struct blob blob, const char *diff_id,
                       struct extraction *extraction, struct error *err)
{
    struct extent extent;
    if (!diff_id)
        return error_set(err, "its diff_id is not a sha256 digest");
    if (open_blob(layout, blob, &extent, err) < 0)
        return -1;
    AUTO_STREAM struct unpack_stream *stream = stream_open(extent);
    int result = extract_layer(extraction, stream, err);
    bundle_release(layout->bundle, &extent);
    if (result < 0 || check_digest("digest", blob.sha256, stream->packed_sha256, err) < 0)
        return -1;
    return check_digest("diff_id", diff_id, stream->plain_sha256, err);
}

static int apply_layers(const struct oci_layout *layout, const json_t *config,
                        struct extraction *extraction, struct error *err)
{
    const json_t *diff_ids = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    size_t count = layout->layers.count;
    if (check_platform(config, err) < 0)
        return -1;
    if (count > MAX_LAYERS)
        return error_set(err, "it has more than the cap of %d layers", MAX_LAYERS);
    if (json_array_size(diff_ids) != count)
        return error_set(err, "it has %zu layers but %zu diff_ids", count,
                         json_array_size(diff_ids));
    for (size_t i = 0; i < count; i++) {
        const char *label = arena_printf(layout->arena, "layer %zu of %zu", i + 1, count);
        progress_step(label);
        if (apply_layer(layout, layout->layers.items[i],
                        hex_of(json_string_value(json_array_get(diff_ids, i))), extraction,
                        err) < 0)
            return error_context(err, "%s", label);
    }
    return 0;
}

/*
 * Like a container runtime, this makes the folder if no layer did. "/" is what tools write where
 * the image names none.
 */
static int add_working_dir(const json_t *settings, struct extraction *extraction, json_t *reply,
                           struct error *err)
{
    const char *given = json_get_string(settings, "WorkingDir");
    const char *path =
        given ? path_clean_relative(extraction->arena, given + strspn(given, "/")) : "";
    if (!path)
        return error_set(err, "its WorkingDir '%.300s' has '..'", given);
    if (!*path)
        return 0;
    if (extract_make_dir(extraction, path, err) < 0)
        return error_context(err, "its WorkingDir '%.300s'", given);
    return json_object_set_new(reply, "working_dir", json_sprintf("/%s", path));
}

int layout_unpack(const struct bundle *bundle, const char *name, struct extraction *extraction,
                  json_t *reply, struct error *err)
{
    AUTO_JSON *documents = json_array();
    AUTO_JSON *aliases = json_array();
    struct oci_layout layout = {bundle, extraction->arena, name, documents, aliases};
    if (read_manifest(&layout, err) < 0)
        return -1;
    const json_t *config = read_document(&layout, layout.config, err);
    const json_t *settings = json_object_get(config, "config");
    if (!config || apply_layers(&layout, config, extraction, err) < 0 ||
        add_working_dir(settings, extraction, reply, err) < 0)
        return -1;
    return json_object_update_new(reply, json_pack("{s:s, s:O, s:O*}", "sha256",
                                                   layout.config.sha256, "aliases", aliases, "env",
                                                   json_object_get(settings, "Env")));
}
