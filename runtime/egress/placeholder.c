/*
 * A stable placeholder's project is the named workspace, or else the real path of --input. Tasks
 * with neither share one placeholder.
 */
#include "runtime/egress/placeholder.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/fs/fd.h"
#include "base/fs/path.h"
#include "base/fs/publish.h"

#define PREFIX "sealcell_"

enum {
    DIGITS = 32,
    KEY_SIZE = crypto_auth_hmacsha256_KEYBYTES
};

const char *placeholder_random(struct arena *arena)
{
    char random[DIGITS + 1];
    random_hex(random, sizeof random);
    return arena_printf(arena, PREFIX "%s", random);
}

/* Of two tasks that make it at once, one wins and both use that key. */
static int create_key(const char *path, struct error *err)
{
    unsigned char key[KEY_SIZE];
    const struct publish_options options = {.temp_name = "placeholder.key.XXXXXXXX",
                                            .no_replace = true,
                                            .sync_file = true,
                                            .start_unnamed = true};
    randombytes_buf(key, sizeof key);
    int result = publish_bytes(AT_FDCWD, path, key, sizeof key, options);
    explicit_bzero(key, sizeof key);
    return result < 0 && errno != EEXIST ? error_errno(err, "cannot create %s", path) : 0;
}

static int load_key(const char *path, unsigned char key[KEY_SIZE + 1], struct error *err)
{
    if (access(path, F_OK) < 0 && create_key(path, err) < 0)
        return -1;
    AUTO_FD int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? -1 : read(file, key, KEY_SIZE + 1);
    if (length < 0)
        return error_errno(err, "cannot read %s", path);
    if (length != KEY_SIZE)
        return error_set(err, "%s is damaged; remove it, and stable placeholders will change once",
                         path);
    return 0;
}

const char *placeholder_stable(struct arena *arena, const struct journal *journal,
                               const char *credential, const char *project, struct error *err)
{
    unsigned char key[KEY_SIZE + 1], mac[crypto_auth_hmacsha256_BYTES];
    char digits[DIGITS + 1];
    if (load_key(path_join(arena, journal->state_dir, "placeholder.key"), key, err) < 0) {
        error_classify(err, ERROR_STATE_UNAVAILABLE);
        return NULL;
    }
    AUTO_BUFFER struct buffer subject = {0};
    buffer_printf(&subject, "%s%c%s%c%s", journal->tenant, '\0', credential, '\0', project);
    crypto_auth_hmacsha256(mac, (const unsigned char *)subject.data, subject.length, key);
    explicit_bzero(key, sizeof key);
    return arena_printf(arena, PREFIX "%s", sodium_bin2hex(digits, sizeof digits, mac, DIGITS / 2));
}
