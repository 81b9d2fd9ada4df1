/* libFuzzer's entry points. SEALCELL_FUZZ_DIR, which run.sh makes, has seeds/ and scratch/. */
#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/text.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct arena lasting;
static const char *dir;
static size_t part_count;

void fail_property(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

struct slice bytes_of(const struct buffer *buffer)
{
    return (struct slice){buffer_text(buffer), buffer->length};
}

bool same_bytes(struct slice left, struct slice right)
{
    return left.length == right.length &&
           (left.length == 0 || memcmp(left.at, right.at, left.length) == 0);
}

char *exact_copy(struct slice bytes)
{
    char *copy = must_alloc(bytes.length);
    return bytes.length ? memcpy(copy, bytes.at, bytes.length) : copy;
}

struct slice take_piece(struct slice *rest, size_t largest)
{
    struct slice piece = *rest;
    if (piece.length > largest)
        piece.length = 1 + ((unsigned char)rest->at[0] + rest->length) % largest;
    *rest = slice_from(*rest, piece.length);
    return piece;
}

bool is_printable(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if (((unsigned char)text.at[i] < ' ' && text.at[i] != '\n' && text.at[i] != '\t') ||
            text.at[i] == '\x7f')
            return false;
    return utf8_is_valid(text.at, text.length);
}

void seed(part *reader, struct slice bytes)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer input = {0};
    char index = 0, name[SHA256_HEX_SIZE];
    while (parts[(size_t)index] != reader)
        index++;
    buffer_putc(&input, index);
    buffer_append(&input, bytes.at, bytes.length);
    sha256_hex(input.data, input.length, name);
    AUTO_FD int fd =
        open(arena_printf(&arena, "%s/seeds/%s", dir, name), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(fd_write_all(fd, input.data, input.length) == 0);
}

void seed_files(part *reader, const char *pattern)
{
    glob_t found;
    REQUIRE(glob(pattern, GLOB_BRACE, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        AUTO_BUFFER struct buffer bytes = {0};
        REQUIRE(file_read(AT_FDCWD, found.gl_pathv[i], 1 << 20, &bytes, &(struct error){0}) == 0);
        seed(reader, bytes_of(&bytes));
    }
    globfree(&found);
}

const char *scratch_dir(void)
{
    static char *path;
    if (!path)
        path = mkdtemp(arena_printf(&lasting, "%s/scratch/XXXXXX", dir));
    REQUIRE(path);
    return path;
}

void refill(int fd, struct slice bytes)
{
    REQUIRE(pwrite(fd, bytes.at, bytes.length, 0) == (ssize_t)bytes.length);
    REQUIRE(ftruncate(fd, (off_t)bytes.length) == 0 && lseek(fd, 0, SEEK_SET) == 0);
}

void drain(int fd, struct buffer *out)
{
    char bytes[4096];
    for (ssize_t got; (got = read(fd, bytes, sizeof bytes)) > 0;)
        buffer_append(out, bytes, (size_t)got);
}

int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < 32; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    dir = getenv("SEALCELL_FUZZ_FOLDER");
    if (!dir) {
        fputs("start a fuzzer with tests/fuzz/run.sh\n", stderr);
        exit(EXIT_FAILURE);
    }
    signal(SIGPIPE, SIG_IGN);
    json_object_seed(1);
    while (parts[part_count])
        part_count++;
    prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size > 0)
        parts[data[0] % part_count]((struct slice){(const char *)data + 1, size - 1});
    return 0;
}
