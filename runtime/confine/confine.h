/*
 * How the proxy, the frontend and the unpacker confine themselves before they read hostile input.
 * Their seccomp filters are compiled at build time from the .policy files beside their sources
 * (see mk/filters.mk), so none of them contains the policy parser.
 */
#pragma once

#include <linux/filter.h>
#include <stdbool.h>
#include <sys/resource.h>

#include "base/error.h"
#include "base/privilege/drop.h"

struct resource_limit {
    __rlimit_resource_t resource;
    rlim_t value; /* for the soft and the hard limit; lowered to the hard limit if it is above it */
};

struct confined_dir {
    int fd;
    bool is_writable;
};

struct confinement {
    const struct identity *identity; /* NULL: root becomes nobody, and others keep their uid */
    struct resource_limit *limits;   /* updated to the values that were set */
    size_t limit_count;
    const pid_t *parent; /* unless NULL: must be its parent, whose exit then kills it */
    /*
     * The only directories that it may use. With any, Landlock is required. With none, the filter
     * must deny every call that opens a file, and Landlock is a second layer where there is one.
     */
    const struct confined_dir *dirs;
    size_t dir_count;
    const struct sock_fprog *filter;
};

/*
 * Drops the uid and all capabilities, makes the process undumpable, sets the limits, and applies
 * Landlock and then the filter. After a failure the caller must report it and exit.
 */
int confine_helper(const struct confinement *confinement, struct error *err);
