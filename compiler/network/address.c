/* IP addresses and ranges: their text, and which holds which. */
#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/network/destination.h"

static struct address from_ipv4(const void *bytes)
{
    struct address address = {AF_INET};
    memcpy(address.bytes, bytes, sizeof(struct in_addr));
    return address;
}

static struct address from_ipv6(const struct in6_addr *raw)
{
    if (IN6_IS_ADDR_V4MAPPED(raw))
        return from_ipv4(raw->s6_addr + 12);
    struct address address = {AF_INET6};
    memcpy(address.bytes, raw, sizeof *raw);
    return address;
}

bool address_parse(const char *text, struct address *out)
{
    struct in6_addr raw;
    if (inet_pton(AF_INET, text, &raw) == 1)
        *out = from_ipv4(&raw);
    else if (inet_pton(AF_INET6, text, &raw) == 1)
        *out = from_ipv6(&raw);
    else
        return false;
    return true;
}

bool address_from_socket(const struct sockaddr *socket_address, struct address *out)
{
    const void *any = socket_address;
    if (socket_address->sa_family == AF_INET)
        *out = from_ipv4(&((const struct sockaddr_in *)any)->sin_addr);
    else if (socket_address->sa_family == AF_INET6)
        *out = from_ipv6(&((const struct sockaddr_in6 *)any)->sin6_addr);
    else
        return false;
    return true;
}

const char *address_format(const struct address *address, char out[INET6_ADDRSTRLEN])
{
    return inet_ntop(address->family, address->bytes, out, INET6_ADDRSTRLEN);
}

unsigned address_bits(const struct address *address)
{
    return address->family == AF_INET ? 32 : 128;
}

bool address_range_parse(const char *text, struct address_range *out)
{
    char first[INET6_ADDRSTRLEN] = {0};
    size_t length = strcspn(text, "/");
    if (length >= sizeof first)
        return false;
    memcpy(first, text, length);
    if (!address_parse(first, &out->first))
        return false;
    out->prefix = address_bits(&out->first);
    if (!text[length])
        return true;
    /* After an IPv4-mapped address, a prefix could be counted from either end of the padding. */
    if (out->first.family == AF_INET && strchr(first, ':'))
        return false;
    const char *digits = text + length + 1;
    unsigned long prefix = strtoul(digits, NULL, 10);
    if (!*digits || digits[strspn(digits, "0123456789")] || prefix > out->prefix)
        return false;
    out->prefix = (unsigned)prefix;
    return true;
}

bool address_range_holds(const struct address_range *range, const struct address *address)
{
    size_t whole = range->prefix / 8;
    unsigned rest = range->prefix % 8;
    if (range->first.family != address->family ||
        memcmp(range->first.bytes, address->bytes, whole) != 0)
        return false;
    return rest == 0 || (range->first.bytes[whole] ^ address->bytes[whole]) >> (8 - rest) == 0;
}
