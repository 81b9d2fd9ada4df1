#include "programs/proxy/http2/fields.h"

#include <string.h>

#include "programs/proxy/http_forward.h"

static void visit_queues(struct field_block *block, void (*visit)(struct queue *))
{
    for (size_t i = 0; i < PSEUDO_COUNT; i++)
        visit(&block->pseudo[i]);
    visit(&block->lines);
    visit(&block->text);
}

static void wipe(struct queue *queue)
{
    queue->is_sensitive = true;
    queue_drop(queue, queue->length);
}

void field_block_clear(struct field_block *block)
{
    visit_queues(block, wipe);
    block->size = 0;
    block->is_grpc = false;
    block->problem.kind = PROBLEM_NONE;
}

void field_block_free(struct field_block *block)
{
    visit_queues(block, queue_free);
}

static void spoil(struct field_block *block, enum problem_kind kind, const char *detail)
{
    if (block->problem.kind == PROBLEM_NONE)
        problem_set(&block->problem, kind, detail);
}

static void add_pseudo(struct field_block *block, struct slice name, struct slice value)
{
    static const char *const names[] = {[PSEUDO_METHOD] = ":method",
                                        [PSEUDO_SCHEME] = ":scheme",
                                        [PSEUDO_AUTHORITY] = ":authority",
                                        [PSEUDO_PATH] = ":path",
                                        [PSEUDO_STATUS] = ":status"};
    for (size_t i = 0; i < PSEUDO_COUNT; i++) {
        if (slice_equals(name, names[i]) && !block->pseudo[i].length &&
            slice_span_until(value, " \t") == value.length) {
            queue_add(&block->pseudo[i], value);
            return;
        }
    }
    spoil(block, PROBLEM_MALFORMED_HTTP, "a bad pseudo-header");
}

static bool names_grpc(struct slice type)
{
    return slice_skip(&type, "application/grpc") &&
           (!type.length || type.at[0] == '+' || type.at[0] == ';');
}

/* nghttp2 checks this too, but a field that made two lines would be a smuggled one. */
static bool is_one_line(struct slice name, struct slice value)
{
    return name.length && slice_span_until(slice_from(name, 1), ":\r\n") == name.length - 1 &&
           slice_span_until(value, "\r\n") == value.length;
}

void field_block_add(struct field_block *block, struct slice name, struct slice value)
{
    struct slice authority = queue_view(&block->pseudo[PSEUDO_AUTHORITY]);
    block->is_grpc |= slice_equals(name, "content-type") && names_grpc(value);
    block->size += name.length + value.length + 4;
    if (block->size > MAX_HEAD_SIZE)
        spoil(block, PROBLEM_HEAD_TOO_LARGE, NULL);
    else if (!is_one_line(name, value))
        spoil(block, PROBLEM_MALFORMED_HTTP, "a bad field");
    else if (name.at[0] == ':')
        add_pseudo(block, name, value);
    else if (!authority.length || !slice_is(name, "host"))
        http_append_field(&block->lines, name, value);
    else if (!slice_same(value, authority))
        spoil(block, PROBLEM_HOST_MISMATCH, "Host differs from :authority");
}

typedef int head_parser(struct slice bytes, struct http_head *head, struct problem *problem);

/* `text` has the first line already, if there is one. */
static int parse(struct field_block *block, head_parser *parser, struct http_head *head,
                 struct problem *problem)
{
    if (block->problem.kind != PROBLEM_NONE)
        return problem_set(problem, block->problem.kind, block->problem.detail);
    queue_add(&block->text, queue_view(&block->lines));
    queue_puts(&block->text, "\r\n");
    int parsed = parser(queue_view(&block->text), head, problem);
    if (parsed < 0)
        return -1;
    if (parsed == 0 || head->length != block->text.length || head->is_chunked)
        return problem_set(problem, PROBLEM_MALFORMED_HTTP, "a bad field");
    return 0;
}

int field_block_read_request(struct field_block *block, const char *scheme, bool has_body,
                             struct http_head *head, struct problem *problem)
{
    struct slice method = queue_view(&block->pseudo[PSEUDO_METHOD]),
                 path = queue_view(&block->pseudo[PSEUDO_PATH]),
                 authority = queue_view(&block->pseudo[PSEUDO_AUTHORITY]);
    if (slice_is(method, "CONNECT"))
        spoil(block, PROBLEM_MALFORMED_HTTP, "CONNECT is not carried over HTTP/2");
    if (!slice_equals(queue_view(&block->pseudo[PSEUDO_SCHEME]), scheme))
        spoil(block, PROBLEM_MALFORMED_HTTP, ":scheme is not that of the connection");
    if (!slice_equals(path, "*") && (!path.length || path.at[0] != '/'))
        spoil(block, PROBLEM_MALFORMED_HTTP, "a bad target");
    queue_add(&block->text, method);
    queue_puts(&block->text, " ");
    queue_add(&block->text, path);
    queue_puts(&block->text, " HTTP/1.1\r\n");
    if (authority.length)
        http_append_field(&block->text, slice_of("host"), authority);
    if (parse(block, http_parse_request, head, problem) < 0)
        return -1;
    head->is_chunked = has_body && !head->has_length;
    return 0;
}

int field_block_read_reply(struct field_block *block, struct http_head *head,
                           struct problem *problem)
{
    queue_puts(&block->text, "HTTP/1.1 ");
    queue_add(&block->text, queue_view(&block->pseudo[PSEUDO_STATUS]));
    queue_puts(&block->text, " \r\n");
    return parse(block, http_parse_response, head, problem);
}

int field_block_read_trailers(struct field_block *block, struct http_head *head,
                              struct problem *problem)
{
    return parse(block, http_parse_trailers, head, problem);
}

void field_list_free(struct field_list *list)
{
    arena_free(&list->arena);
    *list = (struct field_list){0};
}

void field_list_add(struct field_list *list, struct slice name, struct slice value)
{
    /* The library copies both, and makes the name lower case. */
    LIST_PUSH(&list->arena, *list,
              {(uint8_t *)name.at, (uint8_t *)value.at, name.length, value.length,
               NGHTTP2_NV_FLAG_NO_INDEX});
}

void field_list_add_text(struct field_list *list, const char *name, const char *value)
{
    field_list_add(list, slice_of(name), slice_of(value));
}

static bool is_forbidden(struct slice name)
{
    static const char *const names[] = {"connection", "proxy-connection",  "keep-alive",
                                        "te",         "transfer-encoding", "upgrade"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (slice_is(name, names[i]))
            return true;
    return false;
}

/* gRPC drops a connection over bad base64, so masked digits become those of encoded asterisks. */
static struct slice mend_base64(struct arena *arena, struct slice value)
{
    char *text = arena_strndup(arena, value.at, value.length);
    for (size_t i = 0, place = 0; i < value.length; i++) {
        bool is_last = strchr("=, ", text[i + 1]) != NULL;
        if (text[i] == '*')
            text[i] = (is_last ? "Kgoq" : "Kioq")[place % 4];
        place = strchr(", ", text[i]) ? 0 : place + 1;
    }
    return (struct slice){text, value.length};
}

void field_list_add_masked(struct field_list *list, struct slice name, struct slice value)
{
    bool is_binary = name.length > 4 && slice_is(slice_from(name, name.length - 4), "-bin");
    if (!is_forbidden(name))
        field_list_add(list, name, is_binary ? mend_base64(&list->arena, value) : value);
}
