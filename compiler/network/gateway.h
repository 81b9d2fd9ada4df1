/*
 * The addresses by which a task reaches its egress proxy. They exist only for the task: its name
 * server answers each allowed name with one of them, and the proxy maps that back to the name.
 */
#pragma once

/* 198.19.0.0/16, from the range for benchmarks, in host byte order. */
#define GATEWAY_NETWORK 0xc6130000U
#define GATEWAY_NETMASK 0xffff0000U
/* The name server, on port 53, and the HTTP proxy. Names get the addresses after it. */
#define GATEWAY_ADDRESS (GATEWAY_NETWORK + 1)
#define GATEWAY_TEXT "198.19.0.1"
#define GATEWAY_DNS_PORT 53
#define GATEWAY_PROXY_PORT 3127

/* It begins the name of a proxy's certificate. */
#define TASK_AUTHORITY_NAME "sealcell task authority"

/* The names of a task that has namespaces. Its /etc/hosts gives them this loopback address. */
#define TASK_HOST_NAME "sealcell"
#define TASK_FULL_HOST_NAME TASK_HOST_NAME ".invalid"
#define TASK_HOST_ADDRESS 0x7f000101U
#define TASK_HOST_TEXT "127.0.1.1"
