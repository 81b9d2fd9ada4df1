/*
 * The tag is resolved once, and the rest is fetched by digest. The pin that is printed has the
 * registry's digest, so it also holds on another machine. A reference with only a digest gets the
 * tag "sha256-" and its first PIN_DIGITS_IN_TAG digits. No layer is cached. Some registries answer
 * "unauthorized" for a name that they do not know.
 */
#include "runtime/image/pull.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"
#include "base/fs/tree.h"
#include "base/ipc/spawn.h"
#include "base/text.h"
#include "runtime/files/unpack.h"
#include "runtime/files/unpack_protocol.h"
#include "runtime/image/store.h"

#define TRANSPORT "docker://"
#define BLOBS "blobs/sha256"

enum {
    PULL_DEADLINE_S = 6 * 3600,
    TICK_MS = 500,
    MAX_COMPLAINT_SIZE = 8192,
    PIN_DIGITS_IN_TAG = 12
};

struct image_download {
    struct arena *arena;
    const struct image_pull *pull;
    const char *spelled;          /* the reference, less any pin */
    const char *repository;       /* less its tag too */
    const char *pin;              /* hex digits, or NULL */
    const char *name;             /* in the store */
    char sha256[SHA256_HEX_SIZE]; /* of the manifest or index that the reference leads to */
    int layout;                   /* the folder that takes the files */
    int ticks;
    bool shows_progress;
};

static int parse_reference(struct image_download *download, struct error *err)
{
    struct arena *arena = download->arena;
    const char *reference = download->pull->reference;
    reference += text_starts_with(reference, TRANSPORT) ? strlen(TRANSPORT) : 0;
    if (!image_reference_is_valid(reference) || strstr(reference, "//"))
        return error_coded(err, ERROR_INVALID_USAGE,
                           "'%.300s' is not an image's reference; write [HOST/]NAME[:TAG], and "
                           "perhaps @sha256: and 64 lower-case hex digits",
                           download->pull->reference);
    const char *pin = strstr(reference, IMAGE_PIN);
    download->pin = pin ? pin + strlen(IMAGE_PIN) : NULL;
    download->spelled = arena_strndup(arena, reference, strcspn(reference, "@"));
    download->repository = arena_strndup(arena, reference, image_untagged_length(reference));
    download->name = download->pull->name ? download->pull->name : download->spelled;
    /* A digest alone says nothing about what `latest` is, so that name is left where it was. */
    if (!download->pull->name && pin && text_equal(download->spelled, download->repository))
        download->name = arena_printf(arena, "%s:sha256-%.*s", download->repository,
                                      PIN_DIGITS_IN_TAG, download->pin);
    return 0;
}

/* As in Docker, a registry on this machine needs no certificate. */
static bool is_on_loopback(const struct image_download *download)
{
    const char *repository = download->repository;
    const char *host = arena_strndup(download->arena, repository, strcspn(repository, ":/"));
    struct in_addr address;
    return strchr(repository, '/') &&
           (text_equal(host, "localhost") || (inet_pton(AF_INET, host, &address) == 1 &&
                                              ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET));
}

/* `copy` has each option twice, so its `side` is "src-". */
static string_list begin_command(const struct image_download *download, const char *verb,
                                 const char *side)
{
    struct arena *arena = download->arena;
    const struct image_pull *pull = download->pull;
    string_list argv = {0};
    LIST_PUSH(arena, argv, "skopeo");
    LIST_PUSH(arena, argv, verb);
    if (pull->auth_file)
        LIST_PUSH(arena, argv, arena_printf(arena, "--%sauthfile=%s", side, pull->auth_file));
    if (pull->cert_dir)
        LIST_PUSH(arena, argv, arena_printf(arena, "--%scert-dir=%s", side, pull->cert_dir));
    if (pull->is_insecure || (!pull->cert_dir && is_on_loopback(download)))
        LIST_PUSH(arena, argv, arena_printf(arena, "--%stls-verify=false", side));
    return argv;
}

/* skopeo logs `time="..." level=fatal msg="..."`, with Go's escapes, as its last line. */
static void read_complaint(int log, struct buffer *out)
{
    char text[MAX_COMPLAINT_SIZE + 1] = "";
    off_t size = lseek(log, 0, SEEK_END);
    if (pread(log, text, MAX_COMPLAINT_SIZE,
              size > MAX_COMPLAINT_SIZE ? size - MAX_COMPLAINT_SIZE : 0) <= 0)
        return;
    static const char marker[] = "level=fatal msg=\"";
    const char *message = strstr(text, marker);
    if (!message) {
        buffer_append(out, text, strcspn(text, "\n"));
        return;
    }
    for (const char *at = message + strlen(marker); *at && *at != '"'; at++) {
        bool is_escape = *at == '\\' && at[1] && strchr("\"\\n", at[1]);
        at += is_escape;
        buffer_append(out, is_escape && *at == 'n' ? " " : at, 1);
    }
}

static int explain_failure(int log, int status, struct error *err)
{
    static const struct {
        const char *sign;
        enum error_code code;
        const char *remedy;
    } causes[] = {
        {"manifest unknown", ERROR_UNKNOWN_IMAGE, "check the name and the tag"},
        {"name unknown", ERROR_UNKNOWN_IMAGE, "check the name"},
        {"unauthorized", ERROR_UNAUTHORIZED, "log in with 'skopeo login', or give --authfile"},
        {"access to the resource is denied", ERROR_UNAUTHORIZED,
         "check the name, or log in with 'skopeo login'"},
        {"x509:", ERROR_FAILED, "give --cert-dir a folder with the authority's ca.crt"},
        {"HTTP response to HTTPS client", ERROR_FAILED, "to use plain HTTP, add --insecure"},
    };
    AUTO_BUFFER struct buffer complaint = {0};
    read_complaint(log, &complaint);
    if (complaint.length == 0) {
        spawn_check_status(status, err);
        return error_context(err, "skopeo");
    }
    /* The cause comes last, after the reference and the URL again. */
    const size_t shown = 500;
    size_t start = complaint.length > shown ? complaint.length - shown : 0;
    const char *tail = complaint.data + utf8_character_start(complaint.data, start);
    for (size_t i = 0; i < COUNT_OF(causes); i++)
        if (strstr(complaint.data, causes[i].sign)) {
            error_coded(err, causes[i].code, "skopeo: %s", tail);
            return error_remedy(err, "%s", causes[i].remedy);
        }
    return error_set(err, "skopeo: %s", tail);
}

/* skopeo compares a blob's size with the stated one only at its end, which may never come. */
static int on_tick(void *context, struct error *err)
{
    struct image_download *download = context;
    struct tree_size size = {0};
    uint64_t count;
    if (read(download->ticks, &count, sizeof count) < 0)
        return 0;
    tree_measure(download->layout, UNPACK_MAX_MEMBERS, &size);
    if (size.bytes > UNPACK_MAX_BYTES)
        return error_coded(err, ERROR_TOO_LARGE, "fetched more than the cap of %" PRIu64 " GiB",
                           UNPACK_MAX_BYTES >> 30);
    if (download->shows_progress)
        fprintf(stderr, "\rsealcell: fetching: %.1f MiB\033[K", (double)size.bytes / (1 << 20));
    return 0;
}

/* `output` takes its stdout, or is -1. */
static int run_skopeo(struct image_download *download, string_list argv, int output,
                      struct error *err)
{
    const struct timespec tick = {.tv_nsec = TICK_MS * 1000000L};
    AUTO_FD int log = memfd_create("skopeo", MFD_CLOEXEC);
    AUTO_FD int ticks = download->ticks =
        timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (log < 0 || ticks < 0 ||
        timerfd_settime(ticks, 0, &(struct itimerspec){tick, tick}, NULL) < 0)
        return error_errno(err, "cannot run skopeo");
    const struct spawn spawn = {.argv = argv,
                                .inherits_environment = true,
                                .fds = {-1, output, log},
                                .fd_count = 3,
                                .dies_with_parent = true};
    /* Its group holds the credential helpers that it starts. */
    const struct spawn_watch watch = {.pid = spawn_start(&spawn, true, err),
                                      .kills_group = true,
                                      .read_output = on_tick,
                                      .output = &ticks,
                                      .context = download};
    if (watch.pid < 0 && err->errnum == ENOENT)
        return error_coded(err, ERROR_UNSUPPORTED, "skopeo is not on PATH; install that package");
    if (watch.pid < 0)
        return -1;
    int status;
    int result = spawn_wait(&watch, PULL_DEADLINE_S * UINT64_C(1000), download->pull->interrupt,
                            &status, err);
    if (download->shows_progress)
        fputs("\r\033[K", stderr);
    if (result < 0)
        return error_context(err, "skopeo");
    return status == 0 ? 0 : explain_failure(log, status, err);
}

static int write_file(const struct image_download *download, const char *path, const char *text,
                      size_t length, struct error *err)
{
    const struct publish_options replacing = {.temp_name = "new"};
    if (publish_bytes(download->layout, path, text, length, replacing) < 0)
        return error_errno(err, "cannot write %s", path);
    return 0;
}

static int add_blob(const struct image_download *download, const struct buffer *content,
                    char sha256[static SHA256_HEX_SIZE], struct error *err)
{
    sha256_hex(buffer_text(content), content->length, sha256);
    return write_file(download, path_join(download->arena, BLOBS, sha256), buffer_text(content),
                      content->length, err);
}

static const char *source_at(const struct image_download *download, const char *sha256)
{
    return sha256 ? arena_printf(download->arena, TRANSPORT "%s" IMAGE_PIN "%s",
                                 download->repository, sha256)
                  : arena_printf(download->arena, TRANSPORT "%s", download->spelled);
}

/* The tag is looked up only here, so it may move during the pull. */
static int fetch_top_manifest(struct image_download *download, struct buffer *out,
                              struct error *err)
{
    string_list argv = begin_command(download, "inspect", "");
    LIST_PUSH(download->arena, argv, "--raw");
    LIST_PUSH(download->arena, argv, source_at(download, download->pin));
    AUTO_FD int file = openat(download->layout, "top", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return error_errno(err, "cannot make a file for its manifest");
    if (run_skopeo(download, argv, file, err) < 0 ||
        file_read(download->layout, "top", UNPACK_MAX_DOCUMENT_SIZE, out, err) < 0)
        return -1;
    sha256_hex(buffer_text(out), out->length, download->sha256);
    if (download->pin && !text_equal(download->pin, download->sha256))
        return error_coded(err, ERROR_INVALID_IMAGE,
                           "the registry sent another manifest, whose digest is sha256:%s",
                           download->sha256);
    return 0;
}

/*
 * skopeo's `oci:` would convert Docker's formats, and so change their digests. Its `dir:` keeps the
 * bytes, and names each blob by its digest, so it can serve as a layout's folder of blobs.
 */
static int fetch_blobs(struct image_download *download, const char *layout_path, struct error *err)
{
    struct arena *arena = download->arena;
    string_list argv = begin_command(download, "copy", "src-");
    LIST_PUSH(arena, argv, "--quiet");
    LIST_PUSH(arena, argv, "--retry-times=2");
    LIST_PUSH(arena, argv, source_at(download, download->sha256));
    LIST_PUSH(arena, argv, arena_printf(arena, "dir:%s/" BLOBS, layout_path));
    if (path_make_dirs(download->layout, BLOBS, 0700) < 0)
        return error_errno(err, "cannot make a folder for its layers");
    return run_skopeo(download, argv, -1, err);
}

static int complete_layout(struct image_download *download, const struct buffer *top,
                           struct error *err)
{
    static const char marker[] = "{\"imageLayoutVersion\":\"1.0.0\"}";
    const char *index = arena_printf(
        download->arena, "{\"manifests\":[{\"digest\":\"sha256:%s\"}]}", download->sha256);
    AUTO_BUFFER struct buffer chosen = {0};
    char sha256[SHA256_HEX_SIZE];
    if (file_read(download->layout, BLOBS "/manifest.json", UNPACK_MAX_DOCUMENT_SIZE, &chosen,
                  err) < 0 ||
        add_blob(download, &chosen, sha256, err) < 0 || add_blob(download, top, sha256, err) < 0 ||
        write_file(download, "oci-layout", marker, strlen(marker), err) < 0)
        return -1;
    return write_file(download, "index.json", index, strlen(index), err);
}

static json_t *fill(void *context, const struct image_staging *staging, struct error *err)
{
    struct image_download *download = context;
    AUTO_BUFFER struct buffer top = {0};
    AUTO_FD int layout = download->layout = fd_open_dir(AT_FDCWD, staging->scratch);
    if (layout < 0) {
        error_errno(err, "cannot open %s", staging->scratch);
        return NULL;
    }
    if (fetch_top_manifest(download, &top, err) < 0 ||
        fetch_blobs(download, staging->scratch, err) < 0 ||
        complete_layout(download, &top, err) < 0)
        return NULL;
    json_t *reply = unpack_run(&(struct unpacking){.source = layout,
                                                   .destination = staging->root,
                                                   .image = staging->name,
                                                   .interrupt = download->pull->interrupt},
                               err);
    if (!reply) {
        error_classify(err, ERROR_INVALID_IMAGE);
        return NULL;
    }
    json_object_set_new(reply, "origin",
                        json_pack("{s:s, s:s, s:o}", "kind", "pull", "reference", download->spelled,
                                  "digest", json_sprintf("sha256:%s", download->sha256)));
    return reply;
}

int image_pull(const char *state_dir, const struct image_pull *pull, json_t **entry,
               struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    struct image_download download = {
        .arena = &arena, .pull = pull, .shows_progress = isatty(STDERR_FILENO)};
    if (parse_reference(&download, err) < 0)
        return -1;
    /* skopeo would go on without them. */
    const char *const given[] = {pull->auth_file, pull->cert_dir};
    for (size_t i = 0; i < COUNT_OF(given); i++)
        if (given[i] && access(given[i], R_OK) < 0) {
            error_errno(err, "cannot read %.300s", given[i]);
            return error_classify(err, ERROR_UNREADABLE);
        }
    const struct image_source source = {.action = "pull", .fill = fill, .context = &download};
    if (image_add(state_dir, download.name, &source, entry, err) == 0)
        return 0;
    if (fd_wait(pull->interrupt, POLLIN, 0) > 0)
        error_coded(err, ERROR_CANCELLED, "it was interrupted");
    return error_context(err, "cannot pull %.150s", pull->reference);
}
