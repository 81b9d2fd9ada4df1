/*
 * GET /files. The reply is never compressed, which a client that accepts gzip must take too.
 *
 * Only images, audio, video, .txt and .json are served with their type. Other files are
 * attachments, so a task's HTML or SVG never runs as a page of the service.
 */
#include <ctype.h>
#include <string.h>

#include "base/fs/path.h"
#include "programs/frontend/e2b/files.h"

/* A browser opens a signed URL on the service's origin, so no type here can hold a script. */
static const char *find_type(const char *name)
{
    static const struct {
        const char *extension, *type;
    } types[] = {
        {".png", "image/png"},
        {".jpg", "image/jpeg"},
        {".jpeg", "image/jpeg"},
        {".gif", "image/gif"},
        {".webp", "image/webp"},
        {".mp3", "audio/mpeg"},
        {".wav", "audio/wav"},
        {".mp4", "video/mp4"},
        {".webm", "video/webm"},
        {".json", JSON_TYPE},
        {".txt", "text/plain; charset=utf-8"},
    };
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < COUNT_OF(types); i++)
        if (slice_is(slice_of(extension), types[i].extension))
            return types[i].type;
    return NULL;
}

static void add_headers(struct http_conn *http_conn, const json_t *head)
{
    (void)head;
    struct buffer *headers = &http_conn->now.headers;
    const char *name = path_basename(http_conn->now.path);
    buffer_printf(headers,
                  "Content-Security-Policy: sandbox\r\nContent-Disposition: %s; filename*=UTF-8''",
                  find_type(name) ? "inline" : "attachment");
    for (; *name; name++) {
        if (isalnum((unsigned char)*name) || strchr("-._", *name))
            buffer_putc(headers, *name);
        else
            buffer_printf(headers, "%%%02X", (unsigned char)*name);
    }
    buffer_puts(headers, "\r\n");
}

void e2b_download(struct http_conn *http_conn)
{
    struct http_exchange *now = &http_conn->now;
    const char *given = json_get_string(now->parameters, "path");
    struct error err;
    if (!e2b_admit_file_url(http_conn) || !e2b_find_running(http_conn))
        return;
    if (e2b_resolve_path(&now->arena, given ? given : "", &now->path, &err) < 0) {
        reply_refusal_of(http_conn, &err);
        return;
    }
    const char *type = find_type(path_basename(now->path));
    cell_call_forward(http_conn,
                      (struct forwarded_call){"read", json_pack("{s:s}", "path", now->path),
                                              type ? type : BYTES_TYPE, .before_reply = add_headers,
                                              .reply_to_refusal = e2b_reply_with_file_error});
}
