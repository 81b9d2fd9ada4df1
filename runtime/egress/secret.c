#include "runtime/egress/secret.h"

#include <ctype.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "compiler/policy/path_search.h"
#include "runtime/egress/proxy_protocol.h"

/* One byte more than the cap, to notice a longer secret. */
enum {
    ROOM = MAX_SECRET_SIZE + 1
};

static int from_environment(const char *name, struct secret *secret, struct error *err)
{
    const char *value = getenv(name);
    if (!value)
        return error_set(err, "the variable %s is not set", name);
    secret->length = strnlen(value, ROOM);
    memcpy(secret->bytes, value, secret->length);
    return 0;
}

static int from_file(struct arena *arena, const char *written, struct secret *secret,
                     struct error *err)
{
    const char *path = expand_home(arena, written);
    if (!path)
        return error_set(err, "'~' has no meaning: HOME is not set");
    AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    ssize_t got = -1;
    while (file >= 0 &&
           (got = read(file, secret->bytes + secret->length, ROOM - secret->length)) > 0)
        secret->length += (size_t)got;
    return got < 0 ? error_errno(err, "cannot read %s", path) : 0;
}

/* Editors and `echo` add a byte-order mark and line ends, which are no part of it. */
static int trim_and_check(struct secret *secret, struct error *err)
{
    if (secret->length > MAX_SECRET_SIZE)
        return error_set(err, "the secret is longer than the cap of %d bytes", MAX_SECRET_SIZE);
    size_t start = utf8_bom_length(secret->bytes, secret->length);
    while (secret->length > start && isspace((unsigned char)secret->bytes[secret->length - 1]))
        secret->length--;
    while (start < secret->length && isspace((unsigned char)secret->bytes[start]))
        start++;
    secret->length -= start;
    memmove(secret->bytes, secret->bytes + start, secret->length);
    if (secret->length == 0)
        return error_set(err, "the secret is empty");
    for (size_t i = 0; i < secret->length; i++)
        if (iscntrl((unsigned char)secret->bytes[i]))
            return error_set(err,
                             "the secret has several lines or a control character, or is UTF-16");
    return 0;
}

static int read_source(const struct journal *journal, const struct credential *credential,
                       const char *lease, int interrupt, struct secret *secret, struct error *err)
{
    AUTO_ARENA struct arena arena = {0};
    const struct credential_source *source = &credential->source;
    if (text_equal(source->kind, "env"))
        return from_environment(source->words.items[0], secret, err);
    if (text_equal(source->kind, "file"))
        return from_file(&arena, source->words.items[0], secret, err);
    struct spawn_output output = {secret->bytes, ROOM};
    int result = spawn_run(leases_command(&arena, journal, lease, source->words),
                           CREDENTIAL_COMMAND_TIMEOUT_MS, interrupt, &output, err);
    secret->length = output.length;
    secret->may_be_issued = output.was_killed;
    return result;
}

static int allocate(struct secret *out, struct error *err)
{
    *out = (struct secret){sodium_init() < 0 ? NULL : sodium_malloc(ROOM)};
    return out->bytes ? 0 : error_errno(err, "cannot allocate guarded memory");
}

int secret_make_up(struct secret *out, struct error *err)
{
    if (allocate(out, err) < 0)
        return -1;
    random_hex(out->bytes, SHA256_HEX_SIZE);
    out->length = SHA256_HEX_SIZE - 1;
    return 0;
}

int secret_read(const struct journal *journal, const struct credential *credential,
                const char *lease, int interrupt, struct secret *out, struct error *err)
{
    if (allocate(out, err) < 0)
        return -1;
    int result = read_source(journal, credential, lease, interrupt, out, err);
    if (result == 0)
        result = trim_and_check(out, err);
    out->may_be_issued |= out->length > 0;
    return result;
}

int secret_fetch(const struct journal *journal, const struct credential *credential, int interrupt,
                 struct secret *out, struct error *err)
{
    if (leases_add_credential(journal, credential, credential->name, err) < 0)
        return -1;
    if (secret_read(journal, credential, credential->name, interrupt, out, err) == 0)
        return 0;
    if (!out->may_be_issued)
        leases_note_unissued(journal, credential->name);
    error_context(err, "%s:%u: credential %s", credential->span.source->name, credential->span.line,
                  credential->name);
    return error_classify(err, ERROR_CREDENTIAL_UNAVAILABLE);
}

bool secret_peek(const struct credential *credential, struct secret *out)
{
    AUTO_ARENA struct arena arena = {0};
    struct error ignored;
    struct stat status;
    const char *word = credential->source.words.items[0];
    if (allocate(out, &ignored) < 0)
        return false;
    if (text_equal(credential->source.kind, "env"))
        return from_environment(word, out, &ignored) == 0 && trim_and_check(out, &ignored) == 0;
    const char *path =
        text_equal(credential->source.kind, "file") ? expand_home(&arena, word) : NULL;
    return path && stat(path, &status) == 0 && S_ISREG(status.st_mode) &&
           from_file(&arena, word, out, &ignored) == 0 && trim_and_check(out, &ignored) == 0;
}

void secret_free(struct secret *secret)
{
    sodium_free(secret->bytes);
    *secret = (struct secret){0};
}
