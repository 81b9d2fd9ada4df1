/* The decisions taken so far, and the file that keeps them (runtime/egress/proxy_protocol.h). */
#pragma once

#include "base/json.h"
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
};

/* Set `fd` and leave the rest zeroed. */
struct evidence {
    int fd;
    struct arena arena;
    LIST(struct decision *) decisions;
    size_t allowed_count, refused_count;
    bool is_broken; /* a write failed */
};

/* Counts it. NULL if the file cannot be written, and then it must not take effect. */
struct decision *evidence_allow(struct evidence *evidence, const char *kind, const char *name);
void evidence_refuse(struct evidence *evidence, const char *kind, const char *name,
                     const struct problem *problem);
/* Call it before the task gets the bytes. It must not get them if this fails. */
int evidence_add_bytes(struct evidence *evidence, struct decision *decision, uint64_t sent,
                       uint64_t received);
void decision_add_address(struct decision *decision, const struct address *address);
json_t *evidence_list_refusals(const struct evidence *evidence); /* a new array */
/* Writes the final counts. Fails if any write ever did. */
int evidence_finish(struct evidence *evidence);
