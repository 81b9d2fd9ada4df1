/*
 * Input archives and images, through the unpacker's code but without its Landlock and seccomp, so
 * that only its own checks keep it inside the destination. A canary lies beside that folder.
 *
 * The caps must hold, each listed file must be there, and a truncated tar must be refused. No
 * device, setuid bit or input's link that leads outside may be left. One image digest must give one
 * tree. It makes the host read-only for itself, so it needs root or user namespaces.
 */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/dir.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "programs/unpack/convert.h"
#include "programs/unpack/layout.h"
#include "programs/unpack/members.h"
#include "runtime/cell/protocol/executor.h"
#include "tests/fuzz/confine.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/packing.h"

enum {
    BYTES_CAP = 32 * 1024,
    FILES_CAP = 40
};

/* One run of the unpacker, and what it left in its destination. */
struct unpacking {
    struct arena *arena;
    struct extraction extraction;
    struct error err;
    bool has_succeeded;
    const char *image_sha256;
    json_t *tree; /* each path, with its mode and the digest of its content */
    uint64_t bytes_found;
};

static const char *scratch;
static int outside, source;
static struct stat canary;

/* Progress lines would run into libFuzzer's. */
void __wrap_progress_show(uint64_t done, uint64_t total); /* NOLINT: the linker's name */
void __wrap_progress_show(uint64_t done, uint64_t total)  /* NOLINT */
{
    (void)done, (void)total;
}

static const char *describe(struct arena *arena, mode_t mode, struct slice content)
{
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(content.at, content.length, sha256);
    return arena_printf(arena, "%s %o", sha256, mode);
}

static void check_entry(const struct unpacking *run, mode_t mode)
{
    mode_t permissions = mode & ALLPERMS;
    if (S_ISLNK(mode))
        return;
    REQUIRE(S_ISREG(mode) || S_ISDIR(mode));
    mode_t allowed = ACCESSPERMS | (run->extraction.is_image && S_ISDIR(mode) ? S_ISVTX : 0);
    REQUIRE(!(permissions & ~allowed) && (permissions & S_IRUSR));
}

static void survey(struct unpacking *run, int dir, const char *dir_path)
{
    string_list names;
    REQUIRE(dir_list(run->arena, dir, ".", &names) == 0);
    LIST_EACH (name, names) {
        AUTO_BUFFER struct buffer content = {0};
        const char *path = path_join(run->arena, dir_path, *name);
        struct stat status;
        REQUIRE(fstatat(dir, *name, &status, AT_SYMLINK_NOFOLLOW) == 0);
        check_entry(run, status.st_mode);
        if (S_ISDIR(status.st_mode)) {
            AUTO_FD int inner = fd_open_dir(dir, *name);
            survey(run, inner, path);
        } else if (S_ISLNK(status.st_mode)) {
            size_t size = (size_t)status.st_size;
            REQUIRE(readlinkat(dir, *name, buffer_reserve(&content, size), size) == status.st_size);
            buffer_set_length(&content, size);
        } else {
            REQUIRE(file_read(dir, *name, BYTES_CAP, &content, &(struct error){0}) == 0);
            run->bytes_found += content.length / status.st_nlink;
        }
        const char *described = describe(run->arena, status.st_mode, bytes_of(&content));
        json_object_set_new_nocheck(run->tree, path, json_string(described));
    }
}

static struct unpacking begin(struct arena *arena, const char *destination, bool is_image)
{
    REQUIRE(mkdirat(outside, destination, 0755) == 0);
    return (struct unpacking){.arena = arena,
                              .extraction = {.arena = arena,
                                             .root = fd_open_dir(outside, destination),
                                             .is_image = is_image,
                                             .max_bytes = BYTES_CAP,
                                             .max_files = FILES_CAP},
                              .tree = json_object()};
}

/* What must hold however it ended. */
static void finish(struct unpacking *run, int result)
{
    run->has_succeeded = result == 0 && extract_finish(&run->extraction, &run->err) == 0;
    REQUIRE(run->has_succeeded || *run->err.message);
    survey(run, run->extraction.root, "");
    fd_close(&run->extraction.root);
    REQUIRE(run->bytes_found <= BYTES_CAP);
    if (run->has_succeeded) {
        REQUIRE(run->bytes_found <= run->extraction.bytes);
        REQUIRE(json_object_size(run->tree) <= run->extraction.files);
        REQUIRE(run->extraction.files <= FILES_CAP);
    }
}

static void discard(struct unpacking *run, const char *destination)
{
    json_decref(run->tree);
    REQUIRE(tree_remove(path_join(run->arena, scratch, destination), &(struct error){0}) == 0);
}

static int extract_file(struct unpacking *run, struct slice bytes)
{
    AUTO_STREAM struct unpack_stream *stream =
        stream_open((struct extent){source, 0, bytes.length});
    char sha256[SHA256_HEX_SIZE];
    sha256_hex(bytes.at, bytes.length, sha256);
    int result = extract_archive(&run->extraction, stream, &run->err);
    REQUIRE(result < 0 || text_equal(stream->packed_sha256, sha256));
    return result;
}

static int extract_layout(struct unpacking *run, const struct bundle *bundle)
{
    AUTO_JSON *reply = json_object();
    if (layout_unpack(bundle, "tools:1", &run->extraction, reply, &run->err) < 0)
        return -1;
    run->image_sha256 = arena_strdup(run->arena, json_get_string(reply, "sha256"));
    return 0;
}

static struct unpacking unpack_input(struct arena *arena, const char *destination,
                                     struct slice bytes)
{
    struct unpacking run = begin(arena, destination, false);
    refill(source, bytes);
    finish(&run, extract_file(&run, bytes));
    return run;
}

static struct unpacking unpack_image(struct arena *arena, const char *destination,
                                     struct slice bytes)
{
    struct unpacking run = begin(arena, destination, true);
    struct bundle bundle;
    refill(source, bytes);
    int result = bundle_open_tar((struct extent){source, 0, bytes.length}, run.extraction.root,
                                 &bundle, &run.err);
    if (result == 0)
        result =
            bundle.is_root_filesystem ? extract_file(&run, bytes) : extract_layout(&run, &bundle);
    json_decref(bundle.members);
    if (bundle.fd != source)
        fd_close(&bundle.fd);
    finish(&run, result);
    return run;
}

static void check_surroundings(int descriptors)
{
    AUTO_ARENA struct arena arena = {0};
    string_list names;
    struct stat now;
    REQUIRE(fstatat(outside, "canary", &now, AT_SYMLINK_NOFOLLOW) == 0);
    REQUIRE(memcmp(&now, &canary, sizeof now) == 0);
    REQUIRE(dir_list(&arena, outside, ".", &names) == 0 && names.count == 1);
    REQUIRE(count_descriptors() == descriptors);
}

/* For a cell, an archive becomes members with clean paths and exactly their content, then DONE. */
static void convert_input(struct arena *arena, struct slice input)
{
    AUTO_BUFFER struct buffer frames = {0};
    AUTO_JSON *counts = json_object();
    struct reply frame = {0};
    struct dir_entry entry = {0};
    int ends[2];
    /* Nothing reads the pipe meanwhile, so an archive that expands far is refused. */
    REQUIRE(pipe2(ends, O_NONBLOCK | O_CLOEXEC) == 0);
    AUTO_FD int output = ends[0], destination = ends[1];
    refill(source, input);
    bool is_whole = convert_archive(source, destination, counts, &(struct error){0}) == 0;
    drain(output, &frames);
    for (struct slice rest = bytes_of(&frames); is_whole && rest.length > 0;) {
        ssize_t size = reply_decode(arena, rest.at, rest.length, &frame);
        REQUIRE(size > 0);
        rest = slice_from(rest, (size_t)size);
        if (frame.stream == MEMBER_HEADER) {
            REQUIRE(entry.size == 0 && member_decode(arena, frame.bytes, frame.length, &entry));
        } else {
            REQUIRE(frame.length <= entry.size);
            entry.size -= frame.length;
        }
    }
    REQUIRE(!is_whole || (frame.kind == REPLY_DONE && entry.size == 0));
}

static void read_file(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    int descriptors = count_descriptors();
    convert_input(&arena, input);
    struct unpacking as_input = unpack_input(&arena, "out", input);
    discard(&as_input, "out");
    struct unpacking as_image = unpack_image(&arena, "out", input);
    discard(&as_image, "out");
    check_surroundings(descriptors);
}

/* In an input archive, only a later member of the same path can replace a file. */
static void require_listed_files(const struct unpacking *run, listing members)
{
    AUTO_JSON *seen = json_object();
    for (size_t i = members.count; i-- > 0;) {
        const struct listed_member *member = &members.items[i];
        const char *path = path_clean_relative(run->arena, member->name);
        REQUIRE(path);
        bool is_file = member->type == 'f' && *path && strchr(member->name, '\0')[-1] != '/';
        if (is_file && !json_object_get(seen, path)) {
            mode_t mode = S_IFREG | S_IRUSR | (member->mode & ACCESSPERMS);
            REQUIRE(text_equal(json_get_string(run->tree, path),
                               describe(run->arena, mode, member->content)));
        }
        json_object_set_new_nocheck(seen, path, json_true());
    }
}

static void read_listing(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    int descriptors = count_descriptors();
    listing members = listing_parse(&arena, input);
    struct slice tar = listing_pack(&arena, members, ARCHIVE_FORMAT_TAR_GNUTAR, 0);
    struct unpacking whole = unpack_input(&arena, "out", tar);
    if (whole.has_succeeded)
        require_listed_files(&whole, members);
    discard(&whole, "out");

    /* A tar that is cut anywhere before its end mark is refused. */
    size_t before_mark = tar.length - (size_t)2 * TAR_BLOCK;
    size_t cut_at = input.length * (TAR_BLOCK / 4) % (before_mark + 1);
    struct unpacking cut = unpack_input(&arena, "out", (struct slice){tar.at, cut_at});
    REQUIRE(!cut.has_succeeded);
    discard(&cut, "out");
    check_surroundings(descriptors);
}

/* A digest names one tree, whatever form the image came in. */
static void require_same_image(const struct unpacking *one, const struct unpacking *other)
{
    if (one->has_succeeded && other->has_succeeded &&
        text_equal(one->image_sha256, other->image_sha256))
        REQUIRE(json_equal(one->tree, other->tree));
}

static void read_image_as_dir(struct arena *arena, struct slice tar, const struct unpacking *as_tar)
{
    struct unpacking saved = unpack_input(arena, "saved", tar);
    if (saved.has_succeeded) {
        AUTO_FD int dir = fd_open_dir(outside, "saved");
        struct unpacking as_dir = begin(arena, "out", true);
        finish(&as_dir, extract_layout(&as_dir, &(struct bundle){.fd = dir}));
        require_same_image(as_tar, &as_dir);
        discard(&as_dir, "out");
    }
    discard(&saved, "saved");
}

static void read_description(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    int descriptors = count_descriptors();
    listing files = listing_of_image(&arena, input);
    struct slice tar = listing_pack(&arena, files, ARCHIVE_FORMAT_TAR_GNUTAR, 0);
    struct unpacking plain = unpack_image(&arena, "plain", tar);
    struct unpacking packed = unpack_image(
        &arena, "out", listing_pack(&arena, files, ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_GZIP));
    REQUIRE(plain.has_succeeded == packed.has_succeeded || packed.err.errnum == ENOSPC);
    require_same_image(&plain, &packed);
    discard(&packed, "out");
    read_image_as_dir(&arena, tar, &plain);
    discard(&plain, "plain");
    check_surroundings(descriptors);
}

part *const parts[] = {read_file, read_listing, read_description, NULL};

static const char *const listings[] = {
    "d1src\nf0src/a text\nf3run #!\nl0b src/a\nh0src/c run\np0pipe\nf2src/a again\n",
    "l0up ..\nf0up/canary changed\n",
    "l0a ../canary\nh0b a\nf0a text\nf0b text\n",
    "d0a/b\nl0a/b/c ../..\nl0d a/b/c/..\nh0e d/canary\n",
    "d0a/b\nl0a/b/c ../..\nl0d a/b/c/..\n",
    "l0a ../canary\n",
    "f0../canary changed\n",
    "l0a b\nl0b a\nc0null\n",
};

#define LAYERS(first_name, second_name)                                                            \
    "+" first_name "\nd1etc\nf0etc/a one\nf3etc/o/b two\nl0up ../..\nl0abs /etc\nc0null\n\f"       \
    "+" second_name "\nf0etc/.wh.a\nf0etc/o/c\nf0etc/o/.wh..wh..opq\nf0up/canary changed\n"        \
    "f0up/.wh.canary\nf0abs/d through\nh0e abs/d\nf1etc\n\f"
#define CONFIG                                                                                     \
    "{\"os\":\"linux\",\"config\":{\"Env\":[\"A=b\"]},"                                            \
    "\"rootfs\":{\"diff_ids\":[\"sha256:$0\",\"sha256:$1\"]}}\f"
#define DESCRIPTOR(number) "\"digest\":\"sha256:$" #number "\",\"size\":#" #number

/* clang-format off */
static const char *const descriptions[] = {
    LAYERS("blobs/sha256/$0", "blobs/sha256/$1")
    "blobs/sha256/$2\n" CONFIG
    "blobs/sha256/$3\n{\"config\":{" DESCRIPTOR(2) "},"
        "\"layers\":[{" DESCRIPTOR(0) "},{" DESCRIPTOR(1) "}]}\f"
    "blobs/sha256/$4\n{\"manifests\":[{" DESCRIPTOR(3) ",\"platform\":{\"os\":\"linux\"}},"
        "{" DESCRIPTOR(2) ",\"platform\":{\"architecture\":\"mips\",\"variant\":\"v1\"}}]}\f"
    "index.json\n{\"manifests\":[{" DESCRIPTOR(4) ","
        "\"annotations\":{\"org.opencontainers.image.ref.name\":\"1\"}},{" DESCRIPTOR(3) "}]}\f"
    "oci-layout\n{}",

    LAYERS("a/layer.tar", "b/layer.tar")
    "$2.json\n" CONFIG
    "@c/layer.tar\n../b/layer.tar\f"
    "manifest.json\n[{\"Config\":\"$2.json\",\"RepoTags\":[\"example.org/tools:1\"],"
        "\"Layers\":[\"a/layer.tar\",\"c/layer.tar\"]}]",

    "etc/hostname\nbox\f@bin\n/usr/bin\fbin/tool\n#!",
};
/* clang-format on */

/* A seed that were refused early would leave the rest of the code without inputs. */
static void seed_image(struct arena *arena, struct slice description)
{
    struct slice tar =
        listing_pack(arena, listing_of_image(arena, description), ARCHIVE_FORMAT_TAR_GNUTAR, 0);
    struct unpacking run = unpack_image(arena, "out", tar);
    REQUIRE(run.has_succeeded);
    discard(&run, "out");
    seed(read_description, description);
    seed(read_file, tar);
}

void prepare(void)
{
    static const int forms[][2] = {
        {ARCHIVE_FORMAT_TAR_PAX_INTERCHANGE, ARCHIVE_FILTER_NONE},
        {ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_GZIP},
        {ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_XZ},
        {ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_ZSTD},
        {ARCHIVE_FORMAT_TAR_GNUTAR, ARCHIVE_FILTER_BZIP2},
        {ARCHIVE_FORMAT_ZIP, ARCHIVE_FILTER_NONE},
    };
    AUTO_ARENA struct arena arena = {0};
    umask(022);
    members_prepare();
    scratch = confine_to_scratch();
    outside = open(scratch, O_PATH | O_CLOEXEC);
    source = memfd_create("source", MFD_CLOEXEC);
    AUTO_FD int file = openat(outside, "canary", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    refill(file, BYTES("what the canary holds"));
    REQUIRE(fstat(file, &canary) == 0);
    for (size_t i = 0; i < COUNT_OF(listings); i++) {
        listing members = listing_parse(&arena, slice_of(listings[i]));
        seed(read_listing, slice_of(listings[i]));
        for (size_t form = 0; form < COUNT_OF(forms); form++)
            seed(read_file, listing_pack(&arena, members, forms[form][0], forms[form][1]));
    }
    for (size_t i = 0; i < COUNT_OF(descriptions); i++)
        seed_image(&arena, slice_of(descriptions[i]));
}
