#include "runtime/request/caller.h"

#include <netinet/in.h>

json_t *caller_checked(json_t *given)
{
    const char *token, *address;
    size_t token_length = 0, address_length = 0;
    json_int_t uid, pid;
    if (json_unpack(given, "{s?s%, s:{s?I, s?I, s?s% !} !}", "token", &token, &token_length, "peer",
                    "uid", &uid, "pid", &pid, "address", &address, &address_length) < 0 ||
        token_length > TOKEN_FINGERPRINT_DIGITS || address_length >= INET6_ADDRSTRLEN)
        return NULL;
    return json_deep_copy(given);
}
