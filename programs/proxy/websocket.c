#include "programs/proxy/websocket.h"

#include <openssl/evp.h>

/* Empty unless there is exactly one such field. */
static struct slice only_value(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += slice_is(head->fields[i].name, name);
    return count == 1 ? *http_field(head, name) : slice_of("");
}

bool websocket_is_requested(const struct http_head *request)
{
    return slice_equals(request->method, "GET") && !request->is_chunked &&
           !request->content_length && slice_is(only_value(request, "upgrade"), "websocket") &&
           only_value(request, "sec-websocket-key").length;
}

void websocket_expect(const struct http_head *request, char accept[WEBSOCKET_ACCEPT_SIZE])
{
    struct slice key = only_value(request, "sec-websocket-key");
    AUTO_BUFFER struct buffer text = {0};
    buffer_append(&text, key.at, key.length);
    buffer_puts(&text, "258EAFA5-E914-47DA-95CA-C5AB0DC85B11");
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned length;
    accept[0] = '\0';
    if (EVP_Digest(text.data, text.length, hash, &length, EVP_sha1(), NULL))
        EVP_EncodeBlock((unsigned char *)accept, hash, (int)length);
}

bool websocket_is_accepted(const struct http_head *reply, const char *accept)
{
    return accept[0] && slice_is(only_value(reply, "upgrade"), "websocket") &&
           slice_equals(only_value(reply, "sec-websocket-accept"), accept);
}
