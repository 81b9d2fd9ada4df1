/*
 * The task's name server. It answers from the rules alone, and asks nobody. It is not libevent's,
 * which reads until its socket is empty, so that a flood would hold up the end of the lease.
 */
#pragma once

#include "programs/proxy/evidence/evidence.h"
#include "programs/proxy/net/names.h"

enum {
    MAX_DNS_MESSAGE_SIZE = 512
};

/* Set the first three, and leave the rest zeroed. */
struct name_server {
    const network_rule_list *rules;
    struct names *names;
    struct evidence *evidence;
    /* One look-up asks for several record types, and is counted once. */
    struct recent_refusal {
        char name[HOST_SIZE];
        uint64_t types, time_ms;
    } recent[16];
    size_t next_recent;
};

/* Turns a query into its reply, in place. Returns the reply's length, or 0 for none. */
size_t name_server_answer(struct name_server *server, unsigned char message[MAX_DNS_MESSAGE_SIZE],
                          size_t length);
