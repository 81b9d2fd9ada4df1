/* Telling from a client's first bytes which protocol it speaks, and which server TLS asks for. */
#pragma once

#include "base/slice.h"
#include "compiler/network/destination.h"

enum sniff {
    SNIFF_TOO_SHORT,  /* a few bytes that could begin TLS or a usual HTTP method */
    SNIFF_UNLIKELY,   /* text that only its line's end can tell from an unusual request */
    SNIFF_INCOMPLETE, /* the start of a TLS hello or of a request line */
    SNIFF_HTTP,       /* whatever a lenient server might take for HTTP/1.x */
    SNIFF_TLS,
    SNIFF_BAD_TLS,
    SNIFF_OTHER,
};

/* For SNIFF_TLS, `server_name` is the normalised SNI, or empty. */
enum sniff sniff_protocol(struct slice bytes, char server_name[HOST_SIZE]);
/* Whether these bytes begin with a TLS hello whose ALPN list has that name. */
bool sniff_hello_offers(struct slice bytes, const char *protocol);
/* Whether they begin with the first line of HTTP/2's preface, which is SNIFF_OTHER. */
bool sniff_is_http2(struct slice bytes);
