/*
 * From a policy's snapshot back to policy text. A snapshot may come from anyone's receipt, so the
 * text goes through the resolver, with all its checks, and must give that very snapshot again.
 */
#pragma once

#include "compiler/decompile/print.h"

struct decompiled {
    const struct policy *policy; /* its places are lines of `text` */
    printed_rule_list rules;
    const char *text;
};

/* The policy is named "sha256:" and the start of its digest. No file is read. */
int policy_decompile(struct arena *arena, const char *snapshot, struct decompiled *out,
                     struct error *err);
