/*
 * The caps that the proxy puts on a task, besides those of runtime/http/head.h. An established
 * response or tunnel has no time limit.
 */
#pragma once

enum {
    MAX_CONNECTIONS = 512,
    MAX_TURNED_AWAY = 64, /* further connections that are told why; the rest are reset */
    MAX_NAMES = 16384,    /* that get a gateway address */
    MAX_LOOKUPS = 1024,   /* under way at once */
    MAX_ADDRESSES = 16,   /* tried for one name */
    MAX_BASIC_FORMS = 64, /* different Basic values with a placeholder inside */

    MAX_READ_SIZE = 64 * 1024, /* and so about the most that waits in each of four queues */

    MAX_STREAMS = 100,                  /* on one HTTP/2 connection */
    MAX_TASK_STREAMS = 1024,            /* on all of them */
    MAX_INTERIM_HEADS = 16,             /* in the reply on one stream */
    MAX_RESET_BURST = 500,              /* requests that one connection may cancel at once */
    RESET_COST_MS = 40,                 /* and then one in each such time */
    WIDE_WINDOW_SIZE = 2 * 1024 * 1024, /* for a long reply; any other window is 64 KiB */
    MAX_WIDE_WINDOWS = 32,

    HEAD_TIMEOUT_MS = 10 * 1000,  /* from the first byte of a request or a TLS hello */
    IDLE_TIMEOUT_MS = 300 * 1000, /* between requests */
    LOOKUP_TIMEOUT_MS = 15 * 1000,
    CONNECT_TIMEOUT_MS = 20 * 1000,     /* and again for TLS, or for an upstream proxy's answer */
    NEXT_ADDRESS_TIMEOUT_MS = 3 * 1000, /* in its place, while there is another address to try */
    UPSTREAM_PROXY_LOOKUP_TIMEOUT_MS = 2 * 1000,
    UNRESOLVED_MEMORY_MS = 300 * 1000, /* behind an upstream proxy */
    FIRST_BYTES_PAUSE_MS = 500,        /* for a client to show which protocol it speaks */
    LINGER_MS = 2 * 1000, /* for a client to read a last reply, or to ask for a refusal's */

    MAX_DESCRIPTORS = 8192,
    MAX_MEMORY = 1024 * 1024 * 1024,
};
