/* The address classifier and the network rules. No test here opens a socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <arpa/inet.h>
#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/compile.h"
#include "compiler/network/destination.h"

#define REGISTRIES "../shared/data/iana/"

enum {
    BLOCK_COLUMN = 0,
    REACHABLE_COLUMN = 8,
    COLUMNS = 10,
    MAX_FIELD_LENGTH = 128
};

struct registry_row {
    struct address first;
    unsigned prefix;
    bool reachable;
};

static struct registry_row registry[128];
static size_t registry_size;
static struct arena arena;

static int free_arena(void **state)
{
    (void)state;
    arena_free(&arena);
    return 0;
}

/* Unlike address_parse, this leaves an IPv4-mapped address as it is. */
static struct address raw(const char *text)
{
    struct address address = {strchr(text, ':') ? AF_INET6 : AF_INET};
    if (inet_pton(address.family, text, address.bytes) != 1)
        fail_msg("%s is no address", text);
    return address;
}

static void assert_class(const struct address *address, enum address_class expected)
{
    char text[INET6_ADDRSTRLEN];
    if (address_classify(address) != expected)
        fail_msg("%s has class %d, not %d", address_format(address, text),
                 address_classify(address), expected);
}

static void assert_all(const char *list, enum address_class expected)
{
    char *rest = arena_strdup(&arena, list);
    for (const char *text; (text = strsep(&rest, " "));) {
        struct address address = raw(text);
        assert_class(&address, expected);
    }
}

static bool read_record(FILE *file, char fields[COLUMNS][MAX_FIELD_LENGTH])
{
    memset(fields, 0, (size_t)COLUMNS * MAX_FIELD_LENGTH);
    size_t column = 0;
    bool quoted = false;
    for (int byte; (byte = getc(file)) != EOF && (quoted || byte != '\n');) {
        if (byte == '"')
            quoted = !quoted;
        else if (byte == ',' && !quoted)
            column++;
        else if (column < COLUMNS && strlen(fields[column]) + 1 < MAX_FIELD_LENGTH)
            fields[column][strlen(fields[column])] = (char)byte;
    }
    return column == COLUMNS - 1;
}

static void read_registry(const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        print_message("%s is absent\n", path);
        skip();
        return;
    }
    char fields[COLUMNS][MAX_FIELD_LENGTH];
    assert_true(read_record(file, fields));
    assert_string_equal(fields[REACHABLE_COLUMN], "Globally Reachable");
    while (read_record(file, fields)) {
        char *rest = fields[BLOCK_COLUMN];
        for (char *block; (block = strsep(&rest, ", "));) {
            const char *first = strsep(&block, "/");
            if (!block)
                continue; /* a footnote's mark */
            assert_true(registry_size < COUNT_OF(registry));
            registry[registry_size++] =
                (struct registry_row){raw(first), (unsigned)strtoul(block, NULL, 10),
                                      text_starts_with(fields[REACHABLE_COLUMN], "True")};
        }
    }
    assert_true(feof(file));
    fclose(file);
}

static void flip(struct address *address, unsigned bit)
{
    address->bytes[bit / 8] ^= (unsigned char)(0x80U >> bit % 8);
}

static bool row_holds(const struct registry_row *row, const struct address *address)
{
    for (unsigned bit = 0; bit < row->prefix; bit++)
        if ((row->first.bytes[bit / 8] ^ address->bytes[bit / 8]) & 0x80U >> bit % 8)
            return false;
    return row->first.family == address->family;
}

static void assert_as_registered(const struct address *address)
{
    const struct registry_row *best = NULL;
    for (const struct registry_row *row = registry; row < registry + registry_size; row++)
        if (row_holds(row, address) && (!best || row->prefix > best->prefix))
            best = row;
    /* NAT64's prefix is registered as reachable, but lies outside 2000::/3. */
    bool unicast =
        address->family == AF_INET ? address->bytes[0] < 224 : address->bytes[0] >> 5 == 1;
    char text[INET6_ADDRSTRLEN];
    if ((address_classify(address) == ADDRESS_PUBLIC) != (unicast && (!best || best->reachable)))
        fail_msg("%s is misjudged", address_format(address, text));
}

static void test_every_registered_range_is_judged_as_registered_up_to_its_edges(void **state)
{
    (void)state;
    read_registry(REGISTRIES "iana-ipv4-special-registry-1.csv");
    read_registry(REGISTRIES "iana-ipv6-special-registry-1.csv");
    assert_true(registry_size >= 51);
    for (const struct registry_row *row = registry; row < registry + registry_size; row++) {
        struct address ends[] = {row->first, row->first};
        for (unsigned bit = row->prefix; bit < address_bits(&row->first); bit++)
            flip(&ends[1], bit);
        for (size_t i = 0; i < COUNT_OF(ends); i++) {
            assert_as_registered(&ends[i]);
            for (unsigned bit = 0; bit < address_bits(&row->first); bit++) {
                struct address neighbour = ends[i];
                flip(&neighbour, bit);
                assert_as_registered(&neighbour);
            }
        }
    }
}

static void test_multicast_and_embedded_addresses_are_not_public(void **state)
{
    (void)state;
    assert_all("8.8.8.8 223.255.255.255 168.63.129.17 2600::1 3ffe::1", ADDRESS_PUBLIC);
    assert_all("224.0.0.1 239.255.255.255 ff0e::1 fec0::1 4000::1 1fff::1 169.254.77.1 ::8.8.8.8 "
               "::ffff:8.8.8.8 ::ffff:0:8.8.8.8 64:ff9b::8.8.8.8 2002:808:808::1 "
               "2001:0:808:808::f7f7:f7f7",
               ADDRESS_NON_PUBLIC);
}

static void test_metadata_services_are_known_in_every_wrapping(void **state)
{
    (void)state;
    assert_all("169.254.169.254 169.254.170.2 169.254.170.23 169.254.169.252 169.254.0.23 "
               "169.254.42.42 168.63.129.16 100.100.100.200 192.0.0.192 fd00:ec2::254 fd00:ec2::23 "
               "fd20:ce::254 fd00:c1::a9fe:a9fe fd00:42::42 fd00:a9fe:a9fe::1 fd00:100::100:200 "
               "fe80::a9fe:a9fe",
               ADDRESS_METADATA);
    assert_all("::169.254.169.254 ::ffff:169.254.169.254 ::ffff:0:168.63.129.16 "
               "64:ff9b::169.254.169.254 64:ff9b:1::169.254.169.254 64:ff9b:1:a9fe:a9:fe00:: "
               "64:ff9b:1:a9:fe:a9fe:: 64:ff9b:1:0:a9:fea9:fe00:0 2002:a9fe:a9fe::1 "
               "2001:0:a9fe:a9fe::1 2001:0:808:808::5601:5601",
               ADDRESS_METADATA);
}

static void test_a_host_has_one_spelling(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"API.Example.ORG.", "api.example.org"},
        {"_a-1.example", "_a-1.example"},
        {"0x7F.1", "127.0.0.1"},
        {"2130706433", "127.0.0.1"},
        {"0177.0.0.01", "127.0.0.1"},
        {"127.0.0.1.", "127.0.0.1"},
        {"[::FFFF:7f00:1]", "127.0.0.1"},
        {"[0:0::01]", "::1"},
        {"FD00::1", "fd00::1"},
        {"0", "0.0.0.0"},
        {"dead.beef", "dead.beef"},
        {"1.2.3.4.example", "1.2.3.4.example"},
    };
    char host[HOST_SIZE];
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_true(host_normalise(cases[i][0], strlen(cases[i][0]), host));
        assert_string_equal(host, cases[i][1]);
    }
}

static void test_what_is_no_host_is_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "",          ".",           "a..",        ".a",        "a..b",      "*.example.org",
        "a b",       "127.0.0.1 x", "a@b",        "a:80",      "a/b",       "a\"b",
        "a%2eb",     "[]",          "[a]",        "[1.2.3.4]", "[::1",      "[fe80::1%lo]",
        "1.2.3.4.5", "256.1.1.1",   "4294967296", "08.1",      "example.1", "b\xc3\xbc.example",
        "a\n",
    };
    char host[HOST_SIZE];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (host_normalise(cases[i], strlen(cases[i]), host))
            fail_msg("'%s' was read as %s", cases[i], host);
    assert_false(host_normalise("a\0.example.org", 14, host));
    char longest[HOST_SIZE];
    memset(longest, 'a', sizeof longest);
    assert_false(host_normalise(longest, 64, host));
    longest[63] = longest[127] = longest[191] = '.';
    assert_true(host_normalise(longest, 253, host));
    assert_false(host_normalise(longest, 254, host));
}

static void test_a_wildcard_covers_whole_labels(void **state)
{
    (void)state;
    assert_true(host_pattern_covers("*.example.org", "a.example.org"));
    assert_true(host_pattern_covers("*.example.org", "a.b.example.org"));
    assert_false(host_pattern_covers("*.example.org", "example.org"));
    assert_false(host_pattern_covers("*.example.org", "badexample.org"));
    assert_false(host_pattern_covers("*.example.org", "a.example.org.example"));
    assert_false(host_pattern_covers("example.org", "a.example.org"));
    assert_false(host_pattern_covers("*.0.1", "10.0.0.1"));
}

static bool allows(const char *policy_text, const char *host, uint16_t port, const char *at)
{
    struct diagnostics diags = {.arena = &arena};
    const struct policy *policy =
        policy_load(&arena, "medium", &(string_list){&policy_text, 1}, &diags);
    assert_non_null(policy);
    struct address address = raw(at);
    return network_allows_address(&policy->network, host, port, &address);
}

static void test_at_adds_its_range_to_its_own_host_and_port(void **state)
{
    (void)state;
    const char *text = "network { allow \"a.example\" port 1 at \"10.16.0.0/12\"\n"
                       "allow \"a.example\", \"b.example\", \"10.16.0.1\" port 2 }";
    assert_true(allows(text, "a.example", 1, "10.31.255.255"));
    assert_true(allows(text, "a.example", 0, "10.16.0.0"));
    assert_true(allows(text, "a.example", 1, "8.8.8.8"));
    assert_false(allows(text, "a.example", 1, "10.32.0.0"));
    assert_false(allows(text, "a.example", 1, "a10::1"));
    assert_false(allows(text, "a.example", 2, "10.16.0.1"));
    assert_false(allows(text, "a.example", 3, "8.8.8.8"));
    assert_false(allows(text, "b.example", 0, "10.16.0.1"));
    assert_false(allows(text, "10.16.0.1", 2, "10.16.0.1"));
}

static void test_no_rule_reaches_a_metadata_service(void **state)
{
    (void)state;
    const char *text = "network { allow \"a.example\" port 80 at \"0.0.0.0/0\", \"::/0\" }";
    assert_true(allows(text, "a.example", 80, "169.254.77.1"));
    assert_false(allows(text, "a.example", 80, "169.254.169.254"));
    assert_false(allows(text, "a.example", 80, "168.63.129.16"));
    assert_false(allows(text, "a.example", 80, "64:ff9b::a9fe:a9fe"));
    struct buffer line = {0};
    struct address metadata = raw("fd00:ec2::254");
    assert_false(network_append_allowing_line(&line, "a.example", 80, &metadata));
    assert_false(network_append_allowing_line(&line, "169.254.169.254", 80, NULL));
    assert_false(network_append_allowing_line(&line, "a\" port 1 }", 80, NULL));
    assert_int_equal(line.length, 0);
}

static void test_the_allowing_line_allows_it(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"a.example", "8.8.8.8", "network { allow \"a.example\" port 80 }"},
        {"a.example", "10.0.0.7", "network { allow \"a.example\" port 80 at \"10.0.0.7/32\" }"},
        {"::1", "::1", "network { allow \"::1\" port 80 at \"::1/128\" }"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        AUTO_BUFFER struct buffer line = {0};
        struct address address = raw(cases[i][1]);
        assert_true(network_append_allowing_line(&line, cases[i][0], 80, &address));
        assert_string_equal(line.data, cases[i][2]);
        assert_true(allows(line.data, cases[i][0], 80, cases[i][1]));
    }
}

static void test_a_learning_runs_rule_takes_only_names_at_public_addresses(void **state)
{
    (void)state;
    const network_rule_list any = {&(struct network_rule){.host = "*", .port = 0}, 1};
    const struct address public = raw("8.8.8.8");
    const struct address private = raw("10.0.0.1");
    const struct address metadata = raw("169.254.169.254");
    assert_true(network_allows_address(&any, "a.example", 5432, &public));
    assert_false(network_allows_address(&any, "a.example", 80, &private));
    assert_false(network_allows_address(&any, "a.example", 80, &metadata));
    assert_false(network_allows_host(&any, "8.8.8.8", 80));
}

#define TEST(name) cmocka_unit_test_teardown(name, free_arena)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(test_every_registered_range_is_judged_as_registered_up_to_its_edges),
        TEST(test_multicast_and_embedded_addresses_are_not_public),
        TEST(test_metadata_services_are_known_in_every_wrapping),
        TEST(test_a_host_has_one_spelling),
        TEST(test_what_is_no_host_is_refused),
        TEST(test_a_wildcard_covers_whole_labels),
        TEST(test_at_adds_its_range_to_its_own_host_and_port),
        TEST(test_no_rule_reaches_a_metadata_service),
        TEST(test_the_allowing_line_allows_it),
        TEST(test_a_learning_runs_rule_takes_only_names_at_public_addresses),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
