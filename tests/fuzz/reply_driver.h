/* Plays the proxy's part around a reply filter, for its unit tests and its fuzzer. */
#pragma once

#include "base/buffer.h"
#include "programs/proxy/reply/filter.h"

struct reply_driver {
    struct reply_filter *filter;
    struct buffer request; /* the fields that the server gets, a line each */
    struct buffer fields;  /* those that the client gets */
    struct buffer content;
    int status; /* 0 until the client has a head */
    bool has_length, has_failed;
    uint64_t length;
    bool is_bomb; /* one piece took over a thousand steps, so the driver stopped */
    struct problem problem;
};

#define AUTO_DRIVER __attribute__((cleanup(driver_free)))
void driver_free(struct reply_driver *driver);

/* Fields end in CRLF. These return false if the head does not parse. */
bool driver_request(struct reply_driver *driver, const struct scrub_set *secrets,
                    const char *method, const char *fields);
bool driver_head(struct reply_driver *driver, int status, const char *fields);
/* These step the filter until it rests, and abort if it breaks its contract. */
void driver_feed(struct reply_driver *driver, struct slice content);
void driver_end(struct reply_driver *driver);
