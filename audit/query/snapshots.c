#include "audit/query/snapshots.h"

#include <ctype.h>
#include <string.h>

#include "audit/format/export_lines.h"
#include "audit/format/record.h"
#include "audit/format/tenant_export.h"
#include "audit/receipt/check.h"
#include "audit/receipt/statement.h"
#include "base/text.h"

void snapshot_search_free(struct snapshot_search *search)
{
    buffer_free(&search->body);
}

bool snapshot_search_for(struct snapshot_search *search, const char *text)
{
    text += text_starts_with(text, "sha256:") ? strlen("sha256:") : 0;
    size_t length = strspn(text, "0123456789abcdefABCDEF");
    if (text[length] || length < SHORTEST_DIGEST_PREFIX || length >= sizeof search->prefix)
        return false;
    for (size_t i = 0; i <= length; i++)
        search->prefix[i] = (char)tolower((unsigned char)text[i]);
    return true;
}

int snapshot_search_offer(struct snapshot_search *search, const char *body, size_t length,
                          struct error *err)
{
    char digest[SHA256_HEX_SIZE];
    sha256_hex(body, length, digest);
    if (!text_starts_with(digest, search->prefix) || text_equal(digest, search->digest))
        return 0;
    if (*search->digest)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "more than one policy matches, such as %s and %s; give a whole digest",
                           search->digest, digest);
    if (memchr(body, '\0', length))
        return error_coded(err, ERROR_AUDIT_DAMAGED, "the policy snapshot %s is not text", digest);
    memcpy(search->digest, digest, sizeof digest);
    buffer_append(&search->body, body, length);
    return 0;
}

int snapshot_search_store(struct snapshot_search *search, struct store *store, struct error *err)
{
    AUTO_ROW sqlite3_stmt *row = NULL;
    int more = sql_query(
        &store->sql, "SELECT sha256, body FROM snapshots WHERE sha256 >= ?1 AND sha256 < ?1 || 'g'",
        SQL_VALUES(SQL_TEXT(search->prefix)), &row, err);
    for (; more > 0; more = sql_next(&store->sql, row, err)) {
        char actual[SHA256_HEX_SIZE];
        size_t length = 0;
        const char *body = sql_bytes(row, 1, &length);
        sha256_hex(body, length, actual);
        if (!text_equal(actual, sql_bytes(row, 0, NULL)))
            return error_coded(err, ERROR_AUDIT_DAMAGED, "the policy snapshot %.64s has changed",
                               sql_bytes(row, 0, NULL));
        if (snapshot_search_offer(search, body, length, err) < 0)
            return -1;
    }
    return more;
}

int64_t snapshots_each_exported(int fd, snapshot_visitor *visit, void *context, struct error *err)
{
    AUTO_EXPORT_LINES struct export_lines lines = {.source.fd = fd};
    AUTO_BUFFER struct buffer body = {0};
    int64_t count = 0;
    int more = 0;
    while ((more = export_lines_next(&lines, true, err)) > 0) {
        if (lines.length > MAX_RECORD_SIZE)
            return error_coded(err, ERROR_AUDIT_DAMAGED, "a line is over the cap of %d bytes",
                               MAX_RECORD_SIZE);
        if (!tenant_line_policy(lines.line, lines.length, &body))
            continue;
        if (visit(context, &body, err) < 0)
            return -1;
        count++;
    }
    return more < 0 ? -1 : count;
}

static int offer_exported(void *search, const struct buffer *body, struct error *err)
{
    return snapshot_search_offer(search, buffer_text(body), body->length, err);
}

int snapshot_search_tenant_export(struct snapshot_search *search, int fd, struct error *err)
{
    int64_t count = snapshots_each_exported(fd, offer_exported, search, err);
    if (count == 0)
        return error_coded(err, ERROR_INVALID_USAGE,
                           "it holds no policies; 'sealcell audit export --tenant' makes a file "
                           "that does");
    return count < 0 ? -1 : 0;
}

int snapshot_search_receipt(struct snapshot_search *search, const struct buffer *file,
                            struct error *err)
{
    AUTO_RECEIPT_VERDICT struct receipt_verdict verdict = {0};
    AUTO_JSON *outer = NULL;
    AUTO_JSON *statement = NULL;
    if (receipt_parse(buffer_text(file), file->length, &outer, &verdict, err) < 0 ||
        (statement_is_envelope(outer) && statement_read(outer, &statement, &verdict, err) < 0))
        return verdict.damage ? error_coded(err, ERROR_INVALID_USAGE, "%s", verdict.problem.message)
                              : -1;
    const json_t *receipt = statement ? json_object_get(statement, "predicate") : outer;
    const char *body = json_get_string(receipt, "snapshot");
    if (!text_equal(json_get_string(receipt, "format"), RECEIPT_FORMAT))
        return error_coded(err, ERROR_INVALID_USAGE, "it is not a receipt");
    return body ? snapshot_search_offer(search, body, strlen(body), err) : 0;
}
