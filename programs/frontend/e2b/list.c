/*
 * Listing sandboxes. They are ordered by their start and then their id. A page's token is that key
 * of its last item, so sandboxes that come or go between two pages shift no others.
 */
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/text.h"
#include "programs/frontend/e2b/sandboxes.h"

enum {
    MAX_PAGE_SIZE = 100
};

struct metadata_filter {
    const char *key, *value;
};

/* It lives in the request's arena. */
struct list_query {
    LIST(struct metadata_filter) metadata;
    bool wants_running, wants_paused, is_ascending;
    const char *template, *after; /* either may be NULL */
    int64_t earliest_ms;
    uint64_t limit;
};

struct listed_sandbox {
    const char *key;
    json_t *sandbox;
};

/* RFC 3339, to the millisecond. Returns -1 for any other text. */
static int64_t parse_time(const char *text)
{
    struct tm time = {0}, zone = {0};
    const char *rest = text ? strptime(text, "%Y-%m-%dT%H:%M:%S", &time) : NULL;
    int ms = 0;
    if (rest && *rest == '.') {
        rest++;
        for (int scale = 100; *rest >= '0' && *rest <= '9'; rest++, scale /= 10)
            ms += (*rest - '0') * scale;
    }
    if (!rest || !(rest = strptime(rest, "%z", &zone)) || *rest)
        return -1;
    int64_t seconds = timegm(&time) - zone.tm_gmtoff;
    return seconds < 0 ? 0 : seconds * 1000 + ms;
}

/* The SDKs escape each key and value, and then the pairs as a query. */
static const char *unescape_twice(struct arena *arena, struct slice text)
{
    char *copy = arena_strndup(arena, text.at, text.length);
    for (char *plus = copy; (plus = strchr(plus, '+'));)
        *plus = ' ';
    size_t length = percent_decode(copy, percent_decode(copy, text.length));
    copy[length] = '\0';
    return strlen(copy) == length ? copy : NULL;
}

static int read_metadata(struct arena *arena, const char *text, struct list_query *out,
                         struct error *err)
{
    for (struct slice rest = slice_of(text ? text : ""); rest.length > 0;) {
        struct slice pair = slice_split(&rest, '&');
        bool has_value = slice_contains(pair, "=");
        const char *key = unescape_twice(arena, slice_split(&pair, '='));
        const char *value = unescape_twice(arena, pair);
        if (!has_value || !key || !value)
            return error_set(err, "metadata: must be such as user=abc&app=prod");
        LIST_PUSH(arena, out->metadata, {key, value});
    }
    return 0;
}

static int read_states(const char *text, struct list_query *out, struct error *err)
{
    for (struct slice rest = slice_of(text && *text ? text : "running,paused"); rest.length > 0;) {
        const struct slice state = slice_split(&rest, ',');
        if (slice_equals(state, "running"))
            out->wants_running = true;
        else if (slice_equals(state, "paused"))
            out->wants_paused = true;
        else
            return error_set(err, "state: must be running, paused or both");
    }
    return 0;
}

static const char *key_of(struct arena *arena, int64_t started_ms, const char *id)
{
    return arena_printf(arena, "%016jd_%s", (intmax_t)started_ms, id);
}

static int read_query(struct http_exchange *now, struct list_query *out, struct error *err)
{
    const char *order = json_get_string(now->parameters, "order");
    const char *earliest = json_get_string(now->parameters, "startedAfter");
    const char *limit = json_get_string(now->parameters, "limit");
    out->template = json_get_string(now->parameters, "template");
    out->after = json_get_string(now->parameters, "nextToken");
    out->is_ascending = text_equal(order, "asc");
    if (order && !out->is_ascending && !text_equal(order, "desc"))
        return error_set(err, "order: must be asc or desc");
    if (earliest && (out->earliest_ms = parse_time(earliest)) < 0)
        return error_set(err, "startedAfter: must be such as 2030-01-02T03:04:05Z");
    if (limit && (!slice_to_number(slice_of(limit), &out->limit) || out->limit < 1 ||
                  out->limit > MAX_PAGE_SIZE))
        return error_set(err, "limit: must be 1 to %d", MAX_PAGE_SIZE);
    if (out->after && (strspn(out->after, "0123456789") != 16 || out->after[16] != '_'))
        return error_set(err, "nextToken: must be the X-Next-Token of an earlier page");
    if (read_states(json_get_string(now->parameters, "state"), out, err) < 0)
        return -1;
    return read_metadata(&now->arena, json_get_string(now->parameters, "metadata"), out, err);
}

static bool is_wanted(const struct list_query *query, const json_t *cell,
                      const struct listed_sandbox *item)
{
    const json_t *sandbox = item->sandbox;
    LIST_EACH (filter, query->metadata)
        if (!text_equal(json_get_string(json_object_get(sandbox, "metadata"), filter->key),
                        filter->value))
            return false;
    if (query->template && !text_equal(query->template, json_get_string(sandbox, "templateID")) &&
        !text_equal(query->template, json_get_string(cell, "policy_name")))
        return false;
    if (query->after && (query->is_ascending ? strcmp(item->key, query->after) <= 0
                                             : strcmp(item->key, query->after) >= 0))
        return false;
    return (e2b_is_paused(cell) ? query->wants_paused : query->wants_running) &&
           parse_time(json_get_string(sandbox, "startedAt")) >= query->earliest_ms;
}

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const struct listed_sandbox *)left)->key,
                  ((const struct listed_sandbox *)right)->key);
}

static void reply_with_page(struct http_conn *http_conn, json_t *answer, const json_t *error)
{
    struct http_exchange *now = &http_conn->now;
    const struct list_query *query = now->route_state;
    const json_t *cells = json_object_get(answer, "cells");
    if (error) {
        reply_with_error(http_conn, error);
        return;
    }
    AUTO_JSON *described = json_array();
    LIST(struct listed_sandbox) found = {0};
    for (size_t i = 0; i < json_array_size(cells); i++) {
        const json_t *cell = json_array_get(cells, i);
        if (!e2b_is_sandbox(cell))
            continue;
        struct listed_sandbox item = {.sandbox = e2b_describe_listed(now->tenant, cell)};
        json_array_append_new(described, item.sandbox);
        item.key = key_of(&now->arena, parse_time(json_get_string(item.sandbox, "startedAt")),
                          json_get_string(cell, "cell_id"));
        if (is_wanted(query, cell, &item))
            LIST_PUSH(&now->arena, found, item);
    }
    if (found.count > 1)
        qsort(found.items, found.count, sizeof *found.items, compare_keys);
    json_t *page = json_array();
    for (size_t i = 0; i < found.count && i < query->limit; i++) {
        const struct listed_sandbox *item =
            &found.items[query->is_ascending ? i : found.count - 1 - i];
        json_array_append(page, item->sandbox);
        if (i + 1 == query->limit && i + 1 < found.count)
            buffer_printf(&now->headers, "X-Next-Token: %s\r\n", item->key);
    }
    reply_json(http_conn, 200, page);
}

static void list(struct http_conn *http_conn, uint64_t default_limit)
{
    struct list_query *query = arena_alloc(&http_conn->now.arena, sizeof *query);
    struct error err;
    *query = (struct list_query){.limit = default_limit};
    http_conn->now.route_state = query;
    if (read_query(&http_conn->now, query, &err) < 0)
        reply_refusal_of(http_conn, &err);
    else
        cells_list_then(http_conn, reply_with_page);
}

void e2b_list(struct http_conn *http_conn)
{
    list(http_conn, MAX_PAGE_SIZE);
}

void e2b_list_running(struct http_conn *http_conn)
{
    json_object_set_new(http_conn->now.parameters, "state", json_string("running"));
    list(http_conn, UINT64_MAX);
}
