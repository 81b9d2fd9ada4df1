#include "backends/backend.h"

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
    if (text_equal(suggestion.best, name))
        error_coded(err, ERROR_BACKEND_UNAVAILABLE,
                    "this version of sealcell has no %s backend, and will not use a weaker one",
                    name);
    else if (suggestion.best)
        error_coded(err, ERROR_INVALID_USAGE, "unknown backend '%s'; did you mean '%s'?", name,
                    suggestion.best);
    else
        error_coded(err, ERROR_INVALID_USAGE,
                    "unknown backend '%s'; use process, namespace, gvisor or microvm", name);
    return NULL;
}
