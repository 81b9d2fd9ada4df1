/*
 * What comes back from a sandbox: the mux's frames, control messages and an executor's replies.
 *
 * Messages must survive a round trip, and each member of a cell's tar must lie in a folder that
 * came before it. FUSE requests (fuse_server.c) must leave a canary beside the shared folder
 * untouched. It makes the host read-only for itself, so it needs root or user namespaces.
 */
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "backends/guest/mux/mux.h"
#include "backends/guest/protocol/control.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "runtime/cell/files/packer.h"
#include "tests/fuzz/fuse_server.h"

enum {
    MAX_PEERS = 8
};

/* The relay's end of a mux, and the far ends of its streams. */
struct rig {
    struct mux mux;
    int peers[MAX_PEERS];
    size_t peer_count;
};

static void read_guest_event(struct slice input)
{
    AUTO_BUFFER struct buffer written = {0};
    struct guest_event guest_event;
    struct error err;
    if (guest_event_decode(input.at, input.length, &guest_event, &err) < 0)
        return;
    AUTO_JSON *list = guest_event.processes ? guest_event.processes : guest_event.report.denials;
    REQUIRE(!strchr(guest_event.event.error.message, '\033'));
    if (list)
        json_append_canonical(&written, list);
    REQUIRE(utf8_is_valid(buffer_text(&written), written.length));
    REQUIRE(guest_event_decode(input.at, input.length - 1, &guest_event, &err) < 0);
}

static void read_guest_request(struct slice input)
{
    AUTO_BUFFER struct buffer written = {0};
    struct guest_request guest_request;
    if (guest_request_decode(input.at, input.length, &guest_request, &(struct error){0}) < 0)
        return;
    guest_request_encode(&guest_request, &written);
    REQUIRE(same_bytes(bytes_of(&written), input));
}

/* A text loses what follows a NUL, so the frame may shrink. Otherwise it comes back as it was. */
static void check_rewritten(struct slice input, ssize_t size, const struct buffer *written)
{
    REQUIRE((size_t)size <= input.length);
    REQUIRE(written->length < (size_t)size ||
            same_bytes(bytes_of(written), (struct slice){input.at, (size_t)size}));
}

static void read_reply(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer written = {0};
    struct reply reply;
    ssize_t size = reply_decode(&arena, input.at, input.length, &reply);
    if (size <= 0)
        return;
    reply_encode(&reply, &written);
    check_rewritten(input, size, &written);
    REQUIRE(reply_decode(&arena, input.at, (size_t)size - 1, &reply) == 0);
}

static void read_job(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer written = {0};
    struct executor_job job;
    ssize_t size = job_decode(&arena, input.at, input.length, &job);
    if (size <= 0)
        return;
    job_encode(&job, &written);
    check_rewritten(input, size, &written);
}

/* Whatever the executor sends, each member of the tar is new, and lies in a folder that came
 * before. */
static void check_member(json_t *is_dir, const struct reply *header)
{
    AUTO_ARENA struct arena arena = {0};
    struct dir_entry entry;
    REQUIRE(member_decode(&arena, header->bytes, header->length, &entry));
    REQUIRE(path_clean_relative(&arena, entry.name) && !json_object_get(is_dir, entry.name));
    REQUIRE(!strchr(entry.name, '/') ||
            json_is_true(json_object_get(is_dir, path_parent(&arena, entry.name))));
    json_object_set_new_nocheck(is_dir, entry.name, json_boolean(entry.type == ENTRY_DIR));
}

static void read_members(struct slice input)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_JSON *is_dir = json_object();
    struct packer packer = {0};
    struct reply reply;
    for (ssize_t size; (size = reply_decode(&arena, input.at, input.length, &reply)) > 0 &&
                       packer_take(&packer, &reply);
         input = slice_from(input, (size_t)size)) {
        if (reply.kind == REPLY_DATA && reply.stream == MEMBER_HEADER)
            check_member(is_dir, &reply);
        REQUIRE(packer.left > 0 || packer.tar.length % 512 == 0);
    }
    packer_free(&packer);
}

static int open_peer(struct rig *rig)
{
    int ours = -1;
    if (rig->peer_count == MAX_PEERS)
        return -1;
    int *peer = &rig->peers[rig->peer_count++];
    REQUIRE(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, peer) == 0);
    REQUIRE(fd_write_all(*peer, "hi", 2) == 0);
    if (rig->peer_count % 3 == 0)
        fd_close(peer);
    return ours;
}

static int on_frame(void *owner, const struct mux_frame *frame, struct error *err)
{
    (void)err;
    struct rig *rig = owner;
    char header[FRAME_HEADER_SIZE];
    frame_write_header(frame, header);
    REQUIRE(memcmp(header, (const char *)frame->payload - sizeof header, sizeof header) == 0);
    if (frame->type == FRAME_OPEN)
        mux_add_connection(&rig->mux, open_peer(rig));
    return 0;
}

static void read_frames(struct slice input)
{
    struct rig rig = {0};
    struct mux *mux = &rig.mux;
    struct error err;
    AUTO_FD int guest = -1;
    int host;
    REQUIRE(fd_socket_pair(SOCK_STREAM | SOCK_NONBLOCK, &host, &guest) == 0);
    REQUIRE(mux_open(mux, host, &err) == 0);
    int ring = memfd_create("ring", MFD_CLOEXEC);
    REQUIRE(ftruncate(ring, RING_SIZE) == 0 && ring_open(&mux->ring, RING_HOST, ring, &err) == 0);
    mux->on_frame = on_frame;
    mux->owner = &rig;
    mux_expect(mux, STREAM_INPUT, STREAM_SENDS);
    mux_expect(mux, STREAM_OUTPUT, STREAM_RECEIVES);
    mux_expect(mux, STREAM_ERRORS, STREAM_RECEIVES);
    mux_attach(mux, STREAM_INPUT, open_peer(&rig));
    mux_attach(mux, STREAM_OUTPUT, open_peer(&rig));
    AUTO_BUFFER struct buffer sent = {0};
    int result = 0;
    for (struct slice rest = input; rest.length && result == 0;) {
        struct slice piece = take_piece(&rest, 8 + input.length / 4);
        REQUIRE(fd_write_all(guest, piece.at, piece.length) == 0);
        REQUIRE(mux_wait(mux, NULL, 0, 0, &err) == 0);
        result = mux_move(mux, &err);
        mux_flush(mux);
        drain(guest, &sent);
    }
    mux_deliver_rest(mux);
    mux_close(mux);
    REQUIRE(mux->spare_window == SPARE_WINDOW_BYTES);
    while (rig.peer_count > 0)
        fd_close(&rig.peers[--rig.peer_count]);
    for (struct slice rest = bytes_of(&sent); rest.length;) {
        ssize_t size = frame_parse(rest.at, rest.length, &(struct mux_frame){0}, &err);
        REQUIRE(size > 0);
        rest = slice_from(rest, (size_t)size);
    }
}

part *const parts[] = {read_frames, read_guest_event, read_guest_request, read_reply,
                       read_job,    use_fuse_server,  read_members,       NULL};

static void seed_and_empty(part *reader, struct buffer *bytes)
{
    seed(reader, bytes_of(bytes));
    buffer_free(bytes);
}

static void seed_frames(void)
{
    static const char filler[FIRST_WINDOW] = {1};
    const struct mux_frame frames[] = {
        {FRAME_HELLO, MUX_VERSION},
        {FRAME_OPEN, FIRST_CONNECTION, filler, 8},
        {FRAME_DATA, FIRST_CONNECTION, filler, 3},
        {FRAME_CREDIT, STREAM_INPUT, filler, 4},
        {FRAME_DATA, STREAM_ERRORS, filler, 3},
        {FRAME_RING_DATA, STREAM_OUTPUT, filler, 4},
        {FRAME_END, STREAM_OUTPUT},
        {FRAME_STOP, STREAM_INPUT},
        {FRAME_DATA, FIRST_CONNECTION, filler, sizeof filler - 3},
        {FRAME_RESET, FIRST_CONNECTION},
    };
    struct mux writer = {0};
    for (size_t i = 0; i < COUNT_OF(frames); i++) {
        mux_send(&writer, &frames[i]);
        seed(read_frames, bytes_of(&writer.outbox.bytes));
    }
    buffer_free(&writer.outbox.bytes);
}

static void seed_messages(void)
{
    struct buffer bytes = {0};
    AUTO_JSON *list = json_pack("[{s:s, s:i, s:i}]", "name", "mount", "count", 3, "pid", 2);
    const struct guest_event guest_event[] = {
        {GUEST_EVENT_SANDBOX, {EVENT_SYSCALL, .syscall = "mount"}},
        {GUEST_EVENT_SANDBOX, {EVENT_CRASHED, .error.message = "it broke"}},
        {GUEST_EVENT_PROCESSES, .processes = list},
        {GUEST_EVENT_REPORT, .report.denials = list},
    };
    for (size_t i = 0; i < COUNT_OF(guest_event); i++) {
        guest_event_encode(&guest_event[i], &bytes);
        seed_and_empty(read_guest_event, &bytes);
    }
    guest_request_encode(&(struct guest_request){GUEST_REQUEST_SIGNAL, .signal = 9}, &bytes);
    seed_and_empty(read_guest_request, &bytes);
    for (enum reply_kind kind = REPLY_HELLO; kind < REPLY_KIND_COUNT; kind++) {
        reply_encode(&(struct reply){kind, .bytes = "hi", .length = 2, .pid = 2, .errnum = 2,
                                     .entries = {&(struct dir_entry){"a"}, 1}},
                     &bytes);
        seed_and_empty(read_reply, &bytes);
    }
    job_encode(&(struct executor_job){JOB_RUN, .path = "a",
                                      .files = {&(struct input_file){.path = "b"}, 1},
                                      .words = {(const char *[]){"ls"}, 1}},
               &bytes);
    seed_and_empty(read_job, &bytes);
}

static void seed_members(void)
{
    static const struct dir_entry members[] = {{"a", ENTRY_DIR},
                                               {"a/b", ENTRY_LINK, .target = "/"},
                                               {"a/c", ENTRY_DIR},
                                               {"a/c/d", ENTRY_FILE, 2}};
    struct buffer bytes = {0};
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        AUTO_BUFFER struct buffer header = {0};
        member_encode(&members[i], &header);
        reply_encode(
            &(struct reply){REPLY_DATA, .stream = MEMBER_HEADER, header.data, header.length},
            &bytes);
    }
    reply_encode(&(struct reply){REPLY_DATA, .bytes = "hi", .length = 2}, &bytes);
    reply_encode(&(struct reply){REPLY_DONE}, &bytes);
    seed_and_empty(read_members, &bytes);
    for (enum job_kind kind = JOB_READ; kind <= JOB_WATCH; kind++) {
        job_encode(&(struct executor_job){kind, .path = "a", .to = "b", .mode = 0644}, &bytes);
        seed_and_empty(read_job, &bytes);
    }
}

void prepare(void)
{
    seed_members();
    seed_frames();
    seed_messages();
    prepare_fuse_server();
}
