#include "backends/backend.h"

#include "backends/table.h"
#include "base/text.h"

static const struct backend *const backends[] = {&process_backend, &namespace_backend,
                                                 &microvm_backend, &gvisor_backend};

const struct backend *backend_find(const char *name, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (text_equal(isolation_name(backends[i]->isolation), name))
            return backends[i];

    struct suggestion suggestion = {.typed = name};
    for (enum isolation isolation = 0; isolation <= ISOLATION_MICROVM; isolation++)
        suggestion_offer(&suggestion, isolation_name(isolation));
    if (suggestion.best)
        error_coded(err, ERROR_INVALID_USAGE, "unknown backend '%s'; did you mean '%s'?", name,
                    suggestion.best);
    else
        error_coded(err, ERROR_INVALID_USAGE, "unknown backend '%s'; use " BACKEND_NAMES, name);
    return NULL;
}

void backends_protect(struct arena *arena, const struct policy *policy, struct plan_target *target)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (backends[i]->protect)
            backends[i]->protect(arena, policy, target);
}

void backends_recover(struct arena *arena)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (backends[i]->recover)
            backends[i]->recover(arena);
}

void backends_check_host(struct arena *arena, diagnosis_list *diagnoses)
{
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (backends[i]->check_host)
            backends[i]->check_host(arena, diagnoses);
}
