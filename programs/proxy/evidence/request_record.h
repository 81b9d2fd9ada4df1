/*
 * The record of one request that carries a credential or meets a method rule. It is written to the
 * evidence file before the request leaves, and again when the exchange ends.
 */
#pragma once

#include "compiler/network/endpoint.h"
#include "programs/proxy/evidence/evidence.h"

/* A zeroed one is closed. With only `evidence` set, closing it just counts an altered reply. */
struct request_record {
    /* The owner keeps these up to date while it is open. */
    unsigned status;                     /* of the server's final reply, or 101; 0 for none yet */
    uint64_t bytes_sent, bytes_received; /* heads and bodies */
    bool is_altered;                     /* a secret was masked in the reply */
    enum problem_kind problem;           /* why the proxy refused it or cut it short, if it did */

    struct evidence *evidence;
    uint64_t number; /* from 1; 0 past the cap, where it is only counted */
};

struct request_summary {
    struct slice method;
    const struct endpoint *to;
    struct slice target;     /* as the task sent it; the query is left out of the record */
    string_list credentials; /* the names of those that it gets */
};

/* Call this before the request leaves. It must not leave if this fails: PROBLEM_NO_EVIDENCE. */
int request_record_open(struct request_record *record, struct evidence *evidence,
                        const struct request_summary *request);
/* Call this however the exchange ends, and if possible before the task gets the reply's end. */
void request_record_close(struct request_record *record);
