/*
 * The image's trust stores that a kept cell has changed in its layer. A restored one hides the
 * store that the plan generates, which has the certificate of the new sandbox's proxy.
 */
#pragma once

#include "backends/backend.h"
#include "runtime/checkpoint/manifest.h"

struct changed_store {
    const char *path;
    int generated;
};

/* Start with it zeroed. */
struct kept_trust {
    LIST(struct changed_store) stores;
    struct workspace root; /* its `dir` is owned, and open only if there are stores */
};

#define AUTO_KEPT_TRUST __attribute__((cleanup(kept_trust_close)))
void kept_trust_close(struct kept_trust *trust);

/* Call it before `changes` are restored to `root`, the overlay. */
int kept_trust_find(struct kept_trust *trust, const struct manifest *changes,
                    const struct plan *plan, const struct workspace *root, struct error *err);
/*
 * Call it once all of the cell's files are restored, so that it takes no room that they need.
 * `notes` gets a line for each store that stays without the certificate.
 */
int kept_trust_renew(const struct kept_trust *trust, struct arena *arena, string_list *notes,
                     struct error *err);
