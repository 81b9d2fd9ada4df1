/* Repeats the task's connections and DNS queries to the jail's egress listeners. */
#pragma once

#include "backends/guest/mux/mux.h"
#include "compiler/plan/plan.h"

enum {
    MAX_OPEN_QUERIES = 256
};

/*
 * Each query has its own socket, which identifies its answer. When all are in use, the oldest is
 * dropped.
 */
struct queries {
    struct open_query {
        int socket;
        uint32_t number;
    } items[MAX_OPEN_QUERIES];
    size_t count;
};

int egress_connect(struct mux *mux, const struct plan_network *network,
                   const struct mux_frame *open, struct error *err);
void egress_ask(struct queries *queries, struct mux *mux, const struct mux_frame *query);
/* Fills one entry for each open query, and returns how many. */
size_t egress_want_answers(const struct queries *queries, struct pollfd *entries);
void egress_pass_answers(struct queries *queries, struct mux *mux);
