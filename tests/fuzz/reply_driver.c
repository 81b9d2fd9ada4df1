#include "tests/fuzz/reply_driver.h"

#include <assert.h>

#include "programs/proxy/net/caps.h"

enum {
    MOST_STEPS = 1000
};

void driver_free(struct reply_driver *driver)
{
    reply_filter_free(driver->filter);
    buffer_free(&driver->request);
    buffer_free(&driver->fields);
    buffer_free(&driver->content);
    *driver = (struct reply_driver){0};
}

static void list_fields(const struct http_head *head, struct buffer *out)
{
    for (const struct http_field *field = head->fields; field < head->fields + head->field_count;
         field++)
        buffer_printf(out, "%.*s: %.*s\n", (int)field->name.length, field->name.at,
                      (int)field->value.length, field->value.at);
}

bool driver_request(struct reply_driver *driver, const struct scrub_set *secrets,
                    const char *method, const char *fields)
{
    AUTO_BUFFER struct buffer text = {0};
    struct http_head head;
    buffer_printf(&text, "%s / HTTP/1.1\r\n%s\r\n", method, fields);
    /* So that each is a string, even when empty. */
    buffer_reserve(&driver->fields, 1)[0] = buffer_reserve(&driver->content, 1)[0] = '\0';
    driver->filter = reply_filter_new(secrets);
    if (http_parse_request((struct slice){text.data, text.length}, &head, &driver->problem) <= 0)
        return false;
    reply_filter_request(driver->filter, &head);
    list_fields(&head, &driver->request);
    return true;
}

static void run(struct reply_driver *driver)
{
    struct queue *out = reply_filter_output(driver->filter);
    for (int result = 1, steps = 0; result > 0 && !driver->has_failed; steps++) {
        driver->is_bomb |= steps == MOST_STEPS;
        if (driver->is_bomb)
            return;
        result = reply_filter_step(driver->filter, &driver->problem);
        driver->has_failed = result < 0;
        const struct http_head *head = reply_filter_take_head(driver->filter);
        if (head) {
            assert(!driver->status);
            driver->status = head->status;
            driver->has_length = head->has_length;
            driver->length = head->content_length;
            list_fields(head, &driver->fields);
        }
        assert(driver->status || !out->length);
        assert(out->length <= 3 * (size_t)MAX_READ_SIZE);
        buffer_append(&driver->content, queue_view(out).at, out->length);
        queue_drop(out, out->length);
    }
    assert(driver->has_failed || reply_filter_has_room(driver->filter));
}

bool driver_head(struct reply_driver *driver, int status, const char *fields)
{
    AUTO_BUFFER struct buffer text = {0};
    struct http_head head;
    buffer_printf(&text, "HTTP/1.1 %d Reason\r\n%s\r\n", status, fields);
    if (http_parse_response((struct slice){text.data, text.length}, &head, &driver->problem) <= 0)
        return false;
    driver->has_failed = reply_filter_head(driver->filter, &head, &driver->problem) < 0;
    run(driver);
    return true;
}

void driver_feed(struct reply_driver *driver, struct slice content)
{
    reply_filter_feed(driver->filter, content);
    run(driver);
}

void driver_end(struct reply_driver *driver)
{
    reply_filter_end(driver->filter);
    run(driver);
    assert(driver->is_bomb || driver->has_failed != reply_filter_is_done(driver->filter));
}
