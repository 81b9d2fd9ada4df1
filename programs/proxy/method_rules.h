/* Holding one request to the policy's method rules. */
#pragma once

#include "runtime/http/head.h"

struct connection;
struct dial;
struct judged_request;

/* Whether a header or the query could make a server read another method or path. */
bool request_overrides_its_line(const struct http_head *request);
/*
 * Fails, with its problem in the evidence, unless a rule allows the request at every address that
 * the dial may have reached. Before there is a dial, pass NULL.
 */
int method_rules_check(const struct judged_request *judged, struct connection *connection,
                       const struct dial *dial, const struct http_head *request,
                       struct problem *problem);
