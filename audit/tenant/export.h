/* Making one tenant's export: its records, policies and proofs. See
 * docs/reference/verifying.md. */
#pragma once

#include "audit/verify/verify.h"

struct tenant_export_request {
    const char *state_dir;
    const char *tenant; /* a valid name */
    json_t *caller;     /* for the record of the export */
    string_list archives;
    /* Runs once the export's record is committed, so that witnesses can cosign it. May be NULL. */
    int (*after_commit)(void *context, struct error *err);
    /* Gets the file in pieces. */
    int (*write)(void *context, const char *bytes, size_t length, struct error *err);
    void *context;
};

/*
 * Commits a `tenant_export` record, then writes the file and gives the verdict on it. Each line
 * passes the verifier before it is written, so a damaged index cannot give away another tenant's
 * record. After a failure, what was written does not verify.
 */
int tenant_export(const struct tenant_export_request *request, struct verdict *out,
                  struct error *err);
