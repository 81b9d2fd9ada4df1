#include "tests/fuzz/fuse_server.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "backends/microvm/fuse/request.h"
#include "base/fs/fd.h"
#include "base/fs/tree.h"
#include "base/text.h"
#include "tests/fuzz/confine.h"

enum {
    SHORT_HEADER = 3,
    MAX_REQUESTS = 64
};

#define SECRET "what the canary holds"

/* The scratch folder has "shared", which is served, and "canary", which must stay out of reach. */
static struct buffer shared;
static int outside;
static struct stat canary;

static void ask(struct nodes *nodes, uint8_t opcode, uint8_t node, struct slice rest)
{
    const struct fuse_in_header in = {(uint32_t)(sizeof in + rest.length), opcode, 7, node};
    AUTO_FREE char *request = must_alloc(in.len);
    AUTO_BUFFER struct buffer reply = {0};
    memcpy(mempcpy(request, &in, sizeof in), rest.at, rest.length);
    fuse_server_answer(nodes, request, in.len, &reply);
    REQUIRE(nodes->node_count <= nodes->caps.entries && nodes->name_count <= nodes->caps.entries);
    REQUIRE(nodes->descriptors <= nodes->caps.descriptors);
    REQUIRE(nodes->listing_bytes <= nodes->caps.listing_bytes);
    if (reply.length == 0)
        return;
    const struct fuse_out_header *out = (const void *)reply.data;
    REQUIRE(out->len == reply.length && out->len <= FUSE_MESSAGE_CAP && out->unique == in.unique);
    REQUIRE(out->error <= 0 && out->error > -512);
    REQUIRE(opcode != FUSE_READ || !text_starts_with(reply.data + sizeof *out, SECRET));
}

void use_fuse_server(struct slice input)
{
    int descriptors = count_descriptors();
    REQUIRE(mkdir(shared.data, 0755) == 0);
    int root = open(shared.data, O_PATH | O_CLOEXEC);
    REQUIRE(symlinkat("../canary", root, "l") == 0 && symlinkat("..", root, "u") == 0);
    struct nodes nodes = {0};
    REQUIRE(nodes_init(&nodes, root, (const char *const[]){".", NULL},
                       (struct node_caps){12, 6, 4096}) == 0);
    for (int count = 0; count < MAX_REQUESTS && input.length >= SHORT_HEADER; count++) {
        const uint8_t *header = (const uint8_t *)input.at;
        struct slice rest = {input.at + SHORT_HEADER, MIN(header[2], input.length - SHORT_HEADER)};
        ask(&nodes, header[0], header[1], rest);
        input = slice_from(input, SHORT_HEADER + rest.length);
    }
    nodes_free(&nodes);
    close(root);
    struct stat now;
    REQUIRE(fstatat(outside, "canary", &now, AT_SYMLINK_NOFOLLOW) == 0);
    REQUIRE(memcmp(&now, &canary, sizeof now) == 0);
    REQUIRE(tree_remove(shared.data, &(struct error){0}) == 0);
    REQUIRE(count_descriptors() == descriptors);
}

static void add(struct buffer *out, int opcode, int node, struct slice arguments, struct slice rest)
{
    const char header[] = {(char)opcode, (char)node, (char)(arguments.length + rest.length)};
    buffer_append(out, header, sizeof header);
    buffer_append(out, arguments.at, arguments.length);
    buffer_append(out, rest.at, rest.length);
    seed(use_fuse_server, bytes_of(out));
}

#define WITH(kind, ...)                                                                            \
    ((struct slice){(const char *)&(struct fuse_##kind##_in){__VA_ARGS__},                         \
                    sizeof(struct fuse_##kind##_in)})

/* Nodes and handles are numbered together, in the order that they are made. */
static void seed_requests(void)
{
    enum {
        FILE_NODE = ROOT_NODE + 1,
        FILE_HANDLE,
        DIR_NODE,
        ROOT_HANDLE,
        LINK_NODE
    };
    const struct slice none = BYTES("");
    AUTO_BUFFER struct buffer out = {0};
    add(&out, FUSE_INIT, 0, WITH(init, FUSE_KERNEL_VERSION, 37), none);
    add(&out, FUSE_CREATE, ROOT_NODE, WITH(create, O_RDWR, 0644), BYTES("a\0"));
    add(&out, FUSE_MKDIR, ROOT_NODE, WITH(mkdir, 0755), BYTES("d\0"));
    add(&out, FUSE_OPENDIR, ROOT_NODE, WITH(open, 0), none);
    add(&out, FUSE_LOOKUP, ROOT_NODE, none, BYTES("l\0"));
    add(&out, FUSE_OPEN, LINK_NODE, WITH(open, O_RDWR), none);
    add(&out, FUSE_WRITE, 0, WITH(write, FILE_HANDLE, .size = 2), BYTES("hi"));
    add(&out, FUSE_FALLOCATE, 0, WITH(fallocate, FILE_HANDLE, .length = 9), none);
    add(&out, FUSE_READ, 0, WITH(read, FILE_HANDLE, .size = 99), none);
    add(&out, FUSE_COPY_FILE_RANGE, 0, WITH(copy_file_range, FILE_HANDLE, 0, 0, FILE_HANDLE, 9, 2),
        none);
    add(&out, FUSE_READDIRPLUS, 0, WITH(read, ROOT_HANDLE, .size = 999), none);
    add(&out, FUSE_SETATTR, FILE_NODE, WITH(setattr, FATTR_MODE | FATTR_MTIME, .mode = 0600), none);
    add(&out, FUSE_LINK, DIR_NODE, WITH(link, FILE_NODE), BYTES("b\0"));
    add(&out, FUSE_SYMLINK, DIR_NODE, none, BYTES("s\0../..\0"));
    add(&out, FUSE_RENAME2, ROOT_NODE, WITH(rename2, DIR_NODE), BYTES("a\0s\0"));
    add(&out, FUSE_UNLINK, DIR_NODE, none, BYTES("b\0"));
    add(&out, FUSE_RELEASE, 0, WITH(release, FILE_HANDLE), none);
    add(&out, FUSE_FORGET, FILE_NODE, WITH(forget, 9), none);
}

void prepare_fuse_server(void)
{
    seed_requests();
    const char *dir = confine_to_scratch();
    buffer_printf(&shared, "%s/shared", dir);
    outside = open(dir, O_PATH | O_CLOEXEC);
    AUTO_FD int file = openat(outside, "canary", O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    refill(file, BYTES(SECRET));
    REQUIRE(fstat(file, &canary) == 0);
    signal(SIGXFSZ, SIG_IGN);
}
