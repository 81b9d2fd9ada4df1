/*
 * Signed file URLs. An SDK signs "PATH:OPERATION:USER:TOKEN", with ":EXPIRY" if there is one, by
 * taking its SHA-256. Only the path may hold a colon, or one text could stand for two requests.
 */
#include <limits.h>
#include <sodium.h>
#include <string.h>
#include <time.h>

#include "base/digest.h"
#include "base/text.h"
#include "programs/frontend/e2b/files.h"

#define SIGNATURE_PREFIX "v1_"
#define BASE64_VARIANT sodium_base64_VARIANT_ORIGINAL_NO_PADDING

enum {
    DIGEST_TEXT_SIZE = sodium_base64_ENCODED_LEN(SHA256_DIGEST_SIZE, BASE64_VARIANT)
};

static const char *parameter(const struct http_conn *http_conn, const char *name)
{
    const char *value = json_get_string(http_conn->now.parameters, name);
    return value ? value : "";
}

static void add_field(struct digest *digest, const char *text)
{
    digest_add(digest, ":", 1);
    digest_add(digest, text, strlen(text));
}

bool e2b_file_url_is_signed(const struct http_conn *http_conn, const char *access_token)
{
    const char *given = parameter(http_conn, "signature"), *path = parameter(http_conn, "path");
    const char *user = parameter(http_conn, "username");
    const char *expiry = json_get_string(http_conn->now.parameters, "signature_expiration");
    unsigned char sum[SHA256_DIGEST_SIZE];
    char right[DIGEST_TEXT_SIZE];
    struct digest digest;
    if (!text_starts_with(given, SIGNATURE_PREFIX) ||
        strlen(given) != strlen(SIGNATURE_PREFIX) + sizeof right - 1 || strlen(path) >= PATH_MAX ||
        strlen(user) > LOGIN_NAME_MAX || strchr(user, ':') ||
        (expiry && !slice_to_number(slice_of(expiry), &(uint64_t){0})))
        return false;
    digest_begin(&digest);
    digest_add(&digest, path, strlen(path));
    add_field(&digest, text_equal(http_conn->now.method, "GET") ? "read" : "write");
    add_field(&digest, user);
    add_field(&digest, access_token);
    if (expiry)
        add_field(&digest, expiry);
    digest_end_raw(&digest, sum);
    sodium_bin2base64(right, sizeof right, sum, sizeof sum, BASE64_VARIANT);
    return sodium_memcmp(given + strlen(SIGNATURE_PREFIX), right, sizeof right - 1) == 0;
}

/* Programs match the message. */
bool e2b_admit_file_url(struct http_conn *http_conn)
{
    uint64_t expiry;
    if (e2b_relies_on_signature(http_conn) &&
        slice_to_number(slice_of(parameter(http_conn, "signature_expiration")), &expiry) &&
        (int64_t)expiry < time(NULL)) {
        reply_refusal(http_conn, ERROR_UNAUTHORIZED, "signature is already expired");
        return false;
    }
    return true;
}
