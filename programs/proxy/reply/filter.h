/*
 * What a task may see of one reply, whatever its HTTP version: secrets become asterisks, also
 * inside a compressed body, a range, WebSocket frames and gRPC messages. The filter does no I/O,
 * and knows nothing of chunks or HTTP/2 frames.
 *
 *     reply_filter_request       before the request is forwarded
 *     reply_filter_head          with the final head, or a 101
 *     reply_filter_feed, _end    with the body's content, while reply_filter_has_room
 *     reply_filter_step          once a round, if the client has room; after each step:
 *         reply_filter_is_altered, _take_head, _output and _is_done
 */
#pragma once

#include "programs/proxy/credentials/scrub.h"
#include "runtime/http/head.h"

struct reply_filter;

/* `secrets` outlasts the filter, and may grow. If it is empty, nothing is changed or refused. */
struct reply_filter *reply_filter_new(const struct scrub_set *secrets);
void reply_filter_free(struct reply_filter *filter); /* takes NULL */

/*
 * Rewrites the fields that ask for codings, ranges and WebSocket extensions. Call it once, after
 * credentials are chosen. New values point into the filter.
 */
void reply_filter_request(struct reply_filter *filter, struct http_head *request);

/*
 * Copies the head, of which it reads `status`, the fields, `has_length`, `content_length`, and
 * `first_line` if there is one. After a 101, all that the server sends is the body.
 */
int reply_filter_head(struct reply_filter *filter, const struct http_head *reply,
                      struct problem *problem);
bool reply_filter_has_room(const struct reply_filter *filter);
void reply_filter_feed(struct reply_filter *filter, struct slice content);
/* The body is whole. Call it for a reply without a body too, but not for one that was cut short. */
void reply_filter_end(struct reply_filter *filter);

/*
 * Does a bounded amount of work, and adds about MAX_READ_SIZE to the output at most. Returns 1 if
 * it did some, even with no output, 0 if it needs input or is done, or -1. After -1 the client gets
 * the problem if it has had no head, and otherwise a reset. A compression bomb can take thousands
 * of steps that give no output, so let the event loop turn between them.
 */
int reply_filter_step(struct reply_filter *filter, struct problem *problem);
/*
 * The head for the client, once, and before any output; NULL at other times. It can wait for some
 * of the body. It has no Transfer-Encoding, and may have lost its length: frame the body by its
 * `has_length`, not by the server's. It lasts as long as the filter.
 */
const struct http_head *reply_filter_take_head(struct reply_filter *filter);
/* Content for the client. The caller drops what it takes. */
struct queue *reply_filter_output(struct reply_filter *filter);
/* All the content is in the output, or was taken. Trailers come next. */
bool reply_filter_is_done(const struct reply_filter *filter);

/* Masks an interim head, trailers, or one field of them, in place. */
void reply_filter_text(struct reply_filter *filter, char *text, size_t length);
/* Whether a secret was masked, or ended the reply. Record it before the task gets more bytes. */
bool reply_filter_is_altered(const struct reply_filter *filter);
