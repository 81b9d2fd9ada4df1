#include "programs/libsealcell/result.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "programs/libsealcell/document.h"
#include "programs/libsealcell/failure.h"

struct bytes {
    char *data; /* a NUL follows them */
    size_t length;
};

struct sealcell_result {
    struct bytes json;
    struct document document;
    struct bytes binary_stdout, binary_stderr; /* only for output that is not UTF-8 */
};

static int read_whole(int file, struct bytes *out)
{
    struct stat status;
    if (fstat(file, &status) < 0 || !(out->data = malloc((size_t)status.st_size + 1)))
        return -1;
    for (ssize_t got = 1; got != 0; out->length += (size_t)got) {
        got = TEMP_FAILURE_RETRY(pread(file, out->data + out->length,
                                       (size_t)status.st_size - out->length, (off_t)out->length));
        if (got < 0)
            return -1;
    }
    out->data[out->length] = '\0';
    return 0;
}

static unsigned base64_digit(char digit)
{
    if (digit >= 'a')
        return (unsigned)(digit - 'a') + 26;
    if (digit >= 'A')
        return (unsigned)(digit - 'A');
    if (digit >= '0')
        return (unsigned)(digit - '0') + 52;
    return digit == '+' ? 62 : 63;
}

static int decode_output(const sealcell_result *result, const char *field, struct bytes *out)
{
    const char *encoded = sealcell_result_text(result, field);
    if (!encoded)
        return 0;
    size_t digits = strcspn(encoded, "=");
    if (!(out->data = malloc(digits / 4 * 3 + 3)))
        return -1;
    unsigned bits = 0;
    for (size_t i = 0; i < digits; i++) {
        bits = bits << 6 | base64_digit(encoded[i]);
        if (i % 4 > 0)
            out->data[out->length++] = (char)(bits >> (6 - i % 4 * 2));
    }
    out->data[out->length] = '\0';
    return 0;
}

sealcell_result *result_read(int file)
{
    sealcell_result *result = calloc(1, sizeof *result);
    if (result && read_whole(file, &result->json) == 0 &&
        document_parse(&result->document, result->json.data, result->json.length) == 0 &&
        decode_output(result, "stdout_base64", &result->binary_stdout) == 0 &&
        decode_output(result, "stderr_base64", &result->binary_stderr) == 0)
        return result;
    int cause = errno;
    sealcell_result_free(result);
    errno = cause;
    return NULL;
}

void sealcell_result_free(sealcell_result *result)
{
    if (!result)
        return;
    free(result->json.data);
    document_free(&result->document);
    free(result->binary_stdout.data);
    free(result->binary_stderr.data);
    free(result);
}

static const struct document_node *find(const sealcell_result *result, const char *path,
                                        enum node_kind kind)
{
    return result && path ? document_find(&result->document, path, kind) : NULL;
}

const char *sealcell_result_text(const sealcell_result *result, const char *path)
{
    const struct document_node *node = find(result, path, NODE_STRING);
    return node ? node->text : NULL;
}

int64_t sealcell_result_number(const sealcell_result *result, const char *path, int64_t otherwise)
{
    const struct document_node *node = find(result, path, NODE_WORD);
    if (!node)
        return otherwise;
    if (strcmp(node->text, "true") == 0 || strcmp(node->text, "false") == 0)
        return node->text[0] == 't';
    char *end;
    int64_t number = strtoll(node->text, &end, 10);
    return *end ? otherwise : number;
}

size_t sealcell_result_count(const sealcell_result *result, const char *path)
{
    const struct document_node *node = find(result, path, NODE_ARRAY);
    return node ? node->length : 0;
}

static const char *give(const char *data, size_t size, size_t *length)
{
    if (length)
        *length = size;
    return data;
}

static const char *give_output(const sealcell_result *result, const struct bytes *binary,
                               const char *field, size_t *length)
{
    if (binary && binary->data)
        return give(binary->data, binary->length, length);
    const struct document_node *node = find(result, field, NODE_STRING);
    return node ? give(node->text, node->length, length) : give("", 0, length);
}

const char *sealcell_result_stdout(const sealcell_result *result, size_t *length)
{
    return give_output(result, result ? &result->binary_stdout : NULL, "stdout", length);
}

const char *sealcell_result_stderr(const sealcell_result *result, size_t *length)
{
    return give_output(result, result ? &result->binary_stderr : NULL, "stderr", length);
}

const char *sealcell_result_json(const sealcell_result *result, size_t *length)
{
    return result ? give(result->json.data, result->json.length, length) : give("", 0, length);
}

int sealcell_result_exit_code(const sealcell_result *result)
{
    return (int)sealcell_result_number(result, "exit_code", -1);
}

bool result_says(const sealcell_result *result, const char *path, const char *text)
{
    const char *found = sealcell_result_text(result, path);
    return found && strcmp(found, text) == 0;
}

int sealcell_result_succeeded(const sealcell_result *result)
{
    return result_says(result, "reason", "exited") && sealcell_result_exit_code(result) == 0 &&
           result_says(result, "state", "destroyed") && !find(result, "error", NODE_OBJECT);
}

sealcell_result *result_require(sealcell_result *result, const char *field, sealcell_error *error)
{
    if (!result || sealcell_result_text(result, field))
        return result;
    const char *code = sealcell_result_text(result, "error.code");
    const char *message = sealcell_result_text(result, "error.message");
    if (code && message)
        failure_set(error, code, "%s", message);
    else
        failure_set(error, "program_failed", "the program's answer has no '%s'", field);
    sealcell_result_free(result);
    return NULL;
}
