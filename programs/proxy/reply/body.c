#include "programs/proxy/reply/body.h"

#include <inttypes.h>
#include <sys/param.h>

#include "programs/proxy/net/caps.h"

struct slice reply_body_next(const struct reply_body *body)
{
    return (struct slice){queue_view(&body->in).at, MIN(body->in.length, MAX_READ_SIZE)};
}

void reply_body_pass_settled(struct reply_body *body)
{
    struct slice settled = scrubber_settled(&body->scrubber);
    queue_add(&body->out, settled);
    queue_drop(&body->scrubber.scrubbed, settled.length);
    body->is_altered |= body->scrubber.has_masked;
}

bool reply_memory_claim(size_t *share, size_t size)
{
    static size_t total;
    if (total - *share + size > MAX_REPLY_MEMORY)
        return false;
    total = total - *share + size;
    *share = size;
    return true;
}

int reply_memory_problem(struct problem *problem)
{
    return problem_set(problem, PROBLEM_ENCODED_REPLY,
                       "the compressed replies under way need over 256 MiB");
}

void head_remove(struct http_head *head, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < head->field_count; i++)
        if (!slice_is(head->fields[i].name, name))
            head->fields[kept++] = head->fields[i];
    head->field_count = kept;
}

void head_set(struct http_head *head, const char *name, const char *value)
{
    head_remove(head, name);
    if (head->field_count < MAX_FIELDS)
        head->fields[head->field_count++] = (struct http_field){slice_of(name), slice_of(value)};
}

size_t head_count(const struct http_head *head, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++)
        count += slice_is(head->fields[i].name, name);
    return count;
}

void head_set_length(struct reply_body *body, uint64_t length)
{
    head_set(&body->head, "Content-Length", arena_printf(&body->arena, "%" PRIu64, length));
    body->head.has_length = true;
    body->head.content_length = length;
}

void head_forget_length(struct http_head *head)
{
    head_remove(head, "content-length");
    head->has_length = false;
    head->content_length = 0;
}

void head_forget_digests(struct http_head *head)
{
    static const char *const names[] = {"content-digest", "content-md5", "x-ms-content-crc64"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        head_remove(head, names[i]);
}

void head_set_status(struct reply_body *body, int status, const char *reason)
{
    struct http_head *head = &body->head;
    head->status = status;
    head->first_line =
        slice_of(arena_printf(&body->arena, "HTTP/1.%d %d %s", !head->is_old, status, reason));
}
