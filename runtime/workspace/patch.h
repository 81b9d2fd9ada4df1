/* The difference between two checkpoints, as git writes it. */
#pragma once

#include <limits.h>

#include "runtime/workspace/store.h"

#define PATCH_FROM_PREVIOUS UINT_MAX

struct patch_request {
    unsigned from; /* may be PATCH_FROM_PREVIOUS: the last checkpoint before `to` that exists */
    unsigned to;
    bool includes_ignored;
    bool (*has_secret_name)(const void *context, const char *path); /* may be NULL */
    const void *context;
};

/*
 * Returns a file, open at its start, that holds the patch. The object `report` gets:
 *
 *   name, from, to
 *   changes   {path, change, in_patch} for each file or link that differs
 *   omitted   {path, reason} for each difference that the patch does not carry
 */
int patch_make(struct workspace_store *store, struct patch_request request, json_t *report,
               struct error *err);
/* A new value: the same report, with the text as its `patch`. NULL on failure. */
json_t *patch_make_json(struct workspace_store *store, struct patch_request request,
                        struct error *err);
