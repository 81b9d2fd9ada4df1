/*
 * Judging one request, whichever version of HTTP carried it. Nothing here reads or writes a socket,
 * so a connection may have many requests under way. The steps, in order:
 *
 *     judge_request   before the server is contacted: the target, Host and the rules
 *     judge_admit     once the server is verified: credentials, their budgets and the evidence
 *     judged_fields   what to send
 *     judge_charge    for each piece of either body, and each head of the reply
 *     judge_close     however it ends
 *
 * A step that fails has put its problem in the evidence. The caller only tells the client.
 */
#pragma once

#include "programs/proxy/evidence/request_record.h"
#include "programs/proxy/injection.h"

struct connection;
struct dial;

/* A zeroed one is closed. */
struct judged_request {
    struct request_target target; /* points into the head, and is sent on byte for byte */
    bool is_upgrade;              /* its Upgrade field is sent on */
    bool is_guarded; /* a request that reached this server unjudged could do what is not allowed */
    bool has_only_method_rules; /* no rule allows all traffic to its host and port */
    struct injections injections;
    struct request_record record; /* the caller sets its status, is_altered and problem */
};

/* May be repeated for one request. On the HTTP proxy's port it sets the connection's destination.
 */
int judge_request(struct judged_request *judged, struct connection *connection,
                  const struct http_head *request, struct problem *problem);
/* Call it once, with the dial that will carry the request. It charges the head. */
int judge_admit(struct judged_request *judged, struct connection *connection,
                const struct dial *dial, const struct http_head *request, struct problem *problem);
/* Charges bytes before they are passed on. They must not be if this fails. */
int judge_charge(struct judged_request *judged, uint64_t sent, uint64_t received,
                 struct problem *problem);
void judge_close(struct judged_request *judged);

struct outgoing_field {
    struct slice name, value;
    bool is_secret;
};

/* Its slices point into the request's head, and into `secrets`. */
struct outgoing_fields {
    struct outgoing_field *items;
    size_t count;
    struct queue secrets;
};

/*
 * The fields of an admitted request, with its credentials. Host and the fields that are for one hop
 * are left out; Content-Length, Transfer-Encoding and TE stay.
 */
void judged_fields(const struct judged_request *judged, const struct http_head *request,
                   struct outgoing_fields *out);
/* Wipes the secrets. */
void outgoing_fields_free(struct outgoing_fields *fields);
