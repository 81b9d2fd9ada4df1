/* Which addresses are public, after IANA's special-purpose registries, and which are metadata. */
#include "compiler/network/destination.h"

// clang-format off
#define V4(prefix, ...) {{AF_INET, {__VA_ARGS__}}, prefix}
#define V6(prefix, ...) {{AF_INET6, {GROUPS(__VA_ARGS__, 0, 0, 0, 0, 0, 0, 0, 0)}}, prefix}
// clang-format on
#define GROUP(group) (group) >> 8, (group) % 256
#define GROUPS(a, b, c, d, e, f, g, h, ...)                                                        \
    GROUP(a), GROUP(b), GROUP(c), GROUP(d), GROUP(e), GROUP(f), GROUP(g), GROUP(h)

/* The longest prefix that holds an address decides. What no row holds is not public. */
static const struct row {
    struct address_range range;
    enum address_class class;
} rows[] = {
    {V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},           /* IPv4, but for the rows below */
    {V4(8, 0, 0, 0, 0), ADDRESS_NON_PUBLIC},       /* this network */
    {V4(8, 10, 0, 0, 0), ADDRESS_NON_PUBLIC},      /* private */
    {V4(10, 100, 64, 0, 0), ADDRESS_NON_PUBLIC},   /* carriers' NAT */
    {V4(8, 127, 0, 0, 0), ADDRESS_NON_PUBLIC},     /* loopback */
    {V4(16, 169, 254, 0, 0), ADDRESS_NON_PUBLIC},  /* link-local */
    {V4(12, 172, 16, 0, 0), ADDRESS_NON_PUBLIC},   /* private */
    {V4(24, 192, 0, 0, 0), ADDRESS_NON_PUBLIC},    /* protocol assignments */
    {V4(32, 192, 0, 0, 9), ADDRESS_PUBLIC},        /* PCP anycast */
    {V4(32, 192, 0, 0, 10), ADDRESS_PUBLIC},       /* TURN anycast */
    {V4(24, 192, 0, 2, 0), ADDRESS_NON_PUBLIC},    /* documentation */
    {V4(24, 192, 88, 99, 0), ADDRESS_NON_PUBLIC},  /* once 6to4's relays */
    {V4(16, 192, 168, 0, 0), ADDRESS_NON_PUBLIC},  /* private */
    {V4(15, 198, 18, 0, 0), ADDRESS_NON_PUBLIC},   /* benchmarks */
    {V4(24, 198, 51, 100, 0), ADDRESS_NON_PUBLIC}, /* documentation */
    {V4(24, 203, 0, 113, 0), ADDRESS_NON_PUBLIC},  /* documentation */
    {V4(4, 224, 0, 0, 0), ADDRESS_NON_PUBLIC},     /* multicast */
    {V4(4, 240, 0, 0, 0), ADDRESS_NON_PUBLIC},     /* reserved, and broadcast */

    {V6(3, 0x2000), ADDRESS_PUBLIC},                            /* global unicast */
    {V6(23, 0x2001), ADDRESS_NON_PUBLIC},                       /* protocol assignments, Teredo */
    {V6(128, 0x2001, 0x1, 0, 0, 0, 0, 0, 0x1), ADDRESS_PUBLIC}, /* PCP anycast */
    {V6(128, 0x2001, 0x1, 0, 0, 0, 0, 0, 0x2), ADDRESS_PUBLIC}, /* TURN anycast */
    {V6(128, 0x2001, 0x1, 0, 0, 0, 0, 0, 0x3), ADDRESS_PUBLIC}, /* DNS-SD anycast */
    {V6(32, 0x2001, 0x3), ADDRESS_PUBLIC},                      /* AMT */
    {V6(48, 0x2001, 0x4, 0x112), ADDRESS_PUBLIC},               /* AS112 */
    {V6(28, 0x2001, 0x20), ADDRESS_PUBLIC},                     /* ORCHIDv2 */
    {V6(28, 0x2001, 0x30), ADDRESS_PUBLIC},                     /* drones' tags */
    {V6(32, 0x2001, 0xdb8), ADDRESS_NON_PUBLIC},                /* documentation */
    {V6(16, 0x2002), ADDRESS_NON_PUBLIC},                       /* 6to4 */
    {V6(20, 0x3fff), ADDRESS_NON_PUBLIC},                       /* documentation */

    {V4(32, 169, 254, 169, 254), ADDRESS_METADATA},                        /* most clouds */
    {V4(32, 169, 254, 170, 2), ADDRESS_METADATA},                          /* AWS ECS */
    {V4(32, 169, 254, 170, 23), ADDRESS_METADATA},                         /* AWS EKS */
    {V4(32, 169, 254, 169, 252), ADDRESS_METADATA},                        /* Google GKE */
    {V4(32, 169, 254, 0, 23), ADDRESS_METADATA},                           /* Tencent */
    {V4(32, 169, 254, 42, 42), ADDRESS_METADATA},                          /* Scaleway */
    {V4(32, 168, 63, 129, 16), ADDRESS_METADATA},                          /* Azure's WireServer */
    {V4(32, 100, 100, 100, 200), ADDRESS_METADATA},                        /* Alibaba */
    {V4(32, 192, 0, 0, 192), ADDRESS_METADATA},                            /* Oracle */
    {V6(64, 0xfd00, 0xec2), ADDRESS_METADATA},                             /* AWS, with EKS */
    {V6(128, 0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254), ADDRESS_METADATA},       /* Google */
    {V6(128, 0xfd00, 0xc1, 0, 0, 0, 0, 0xa9fe, 0xa9fe), ADDRESS_METADATA}, /* Oracle */
    {V6(128, 0xfd00, 0x42, 0, 0, 0, 0, 0, 0x42), ADDRESS_METADATA},        /* Scaleway */
    {V6(128, 0xfd00, 0xa9fe, 0xa9fe, 0, 0, 0, 0, 0x1), ADDRESS_METADATA},  /* Akamai */
    {V6(128, 0xfd00, 0x100, 0, 0, 0, 0, 0x100, 0x200), ADDRESS_METADATA},  /* Alibaba */
    {V6(128, 0xfe80, 0, 0, 0, 0, 0, 0xa9fe, 0xa9fe), ADDRESS_METADATA},    /* OpenStack */
};

/* Where an IPv6 address carries an IPv4 one. None of these ranges is public. */
static const struct embedding {
    struct address_range range;
    unsigned char places[4];
    unsigned char inverted;
} embeddings[] = {
    {V6(96, 0), {12, 13, 14, 15}},                     /* compatible */
    {V6(96, 0, 0, 0, 0, 0, 0xffff), {12, 13, 14, 15}}, /* mapped */
    {V6(96, 0, 0, 0, 0, 0xffff), {12, 13, 14, 15}},    /* translated */
    {V6(96, 0x64, 0xff9b), {12, 13, 14, 15}},          /* NAT64 */
    /* A site's own NAT64 prefix has 48, 56, 64 or 96 bits, and byte 8 is skipped. */
    {V6(48, 0x64, 0xff9b, 1), {6, 7, 9, 10}},
    {V6(48, 0x64, 0xff9b, 1), {7, 9, 10, 11}},
    {V6(48, 0x64, 0xff9b, 1), {9, 10, 11, 12}},
    {V6(48, 0x64, 0xff9b, 1), {12, 13, 14, 15}},
    {V6(16, 0x2002), {2, 3, 4, 5}},           /* 6to4 */
    {V6(32, 0x2001), {4, 5, 6, 7}},           /* Teredo's server */
    {V6(32, 0x2001), {12, 13, 14, 15}, 0xff}, /* Teredo's client */
};

static enum address_class look_up(const struct address *address)
{
    const struct row *best = NULL;
    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++)
        if (address_range_holds(&row->range, address) &&
            (!best || row->range.prefix > best->range.prefix))
            best = row;
    return best ? best->class : ADDRESS_NON_PUBLIC;
}

static bool embeds_metadata(const struct embedding *embedding, const struct address *address)
{
    if (!address_range_holds(&embedding->range, address))
        return false;
    struct address inner = {AF_INET};
    for (size_t i = 0; i < COUNT_OF(embedding->places); i++)
        inner.bytes[i] = address->bytes[embedding->places[i]] ^ embedding->inverted;
    return look_up(&inner) == ADDRESS_METADATA;
}

enum address_class address_classify(const struct address *address)
{
    for (size_t i = 0; i < COUNT_OF(embeddings); i++)
        if (embeds_metadata(&embeddings[i], address))
            return ADDRESS_METADATA;
    return look_up(address);
}
