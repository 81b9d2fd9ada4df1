/* The decisions taken so far, and the file that keeps them (runtime/egress/proxy_protocol.h). */
#pragma once

#include "base/json.h"
#include "base/secret_scan.h"
#include "compiler/network/destination.h"
#include "runtime/http/problem.h"

enum {
    MAX_EVIDENCE_ADDRESSES = 8
};

struct decision {
    const char *kind, *name, *allow_with;
    enum problem_kind refusal; /* PROBLEM_NONE where it was allowed */
    uint64_t count, failures, bytes_sent, bytes_received;
    struct address addresses[MAX_EVIDENCE_ADDRESSES];
    size_t address_count;
    enum problem_kind failure; /* the latest */
    const char *failure_detail;
};

/* Set `fd` and leave the rest zeroed. */
struct evidence {
    int fd;
    struct arena arena;
    LIST(struct decision *) decisions;
    void *index; /* of the decisions, for tsearch(3) */
    size_t allowed_count, refused_count;
    uint64_t request_count, requests_with_credentials, unlisted_requests, altered_replies;
    struct secret_scan secrets; /* with the placeholders; none of them is ever written */
    bool has_command;           /* a cell is running one */
    uint64_t command;           /* its number */
    bool is_broken;             /* a write failed */
};

/* Counts it. NULL if the file cannot be written, and then it must not take effect. */
struct decision *evidence_allow(struct evidence *evidence, const char *kind, const char *name);
/* Whether allowing it would be counted under its own name. */
bool evidence_can_name(const struct evidence *evidence, const char *kind, const char *name);
void evidence_refuse(struct evidence *evidence, const char *kind, const char *name,
                     const struct problem *problem);
/* Call it before the task gets the bytes. It must not get them if this fails. */
int evidence_add_bytes(struct evidence *evidence, struct decision *decision, uint64_t sent,
                       uint64_t received);
void evidence_add_failure(struct evidence *evidence, struct decision *decision,
                          const struct problem *problem);
void decision_add_address(struct decision *decision, const struct address *address);
json_t *evidence_list_refusals(const struct evidence *evidence); /* a new array */
/* Appends a line to the file. Takes the reference. */
int evidence_write(struct evidence *evidence, json_t *entry);
/* Adds one to `unlisted_requests` or `altered_replies`. */
int evidence_count(struct evidence *evidence, uint64_t *total);
/* Writes the final counts. Fails if any write ever did. */
int evidence_finish(struct evidence *evidence);
void evidence_free(struct evidence *evidence);
