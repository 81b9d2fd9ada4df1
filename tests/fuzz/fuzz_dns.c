/*
 * Queries to a task's name server. The C library's parser judges the replies.
 *
 * Only allowed names may get an address.
 */
#include <resolv.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "base/text.h"
#include "programs/proxy/name_server.h"
#include "tests/fuzz/fuzz.h"

static struct network_rule rules[] = {
    {"*.example.org", 443}, {"example.com", 80}, {"192.0.2.1", 80}};
static const network_rule_list allowed = {rules, COUNT_OF(rules)};
static int evidence_file;

static void check_answer(ns_msg *reply, const struct names *names)
{
    ns_rr answer;
    char asked[HOST_SIZE];
    REQUIRE(ns_parserr(reply, ns_s_an, 0, &answer) == 0);
    REQUIRE(answer.type == ns_t_a && answer.rdlength == NS_INADDRSZ);
    uint32_t address = (uint32_t)ns_get32(answer.rdata);
    REQUIRE(is_in_gateway_range(address));
    REQUIRE(host_normalise(answer.name, strlen(answer.name), asked));
    REQUIRE(text_equal(names_name_at(names, address), asked));
    const char *dot = strstr(asked, ".example.org");
    REQUIRE(text_equal(asked, "example.com") ||
            (dot && text_equal(asked + strlen(asked) - strlen(".example.org"), ".example.org")));
}

static void ask(struct name_server *server, struct slice query)
{
    unsigned char message[MAX_DNS_MESSAGE_SIZE], other[MAX_DNS_MESSAGE_SIZE];
    query.length = MIN(query.length, sizeof message);
    memset(message, 0, sizeof message);
    memset(other, 1, sizeof other);
    memcpy(message, query.at, query.length);
    memcpy(other, query.at, query.length);
    size_t length = name_server_answer(server, message, query.length);
    /* What an earlier query left in the buffer has no part in the reply. */
    REQUIRE(name_server_answer(server, other, query.length) == length);
    REQUIRE(length <= sizeof message && memcmp(message, other, length) == 0);
    if (length == 0)
        return;
    ns_msg reply;
    REQUIRE(ns_initparse(message, (int)length, &reply) == 0);
    REQUIRE(memcmp(message, query.at, NS_INT16SZ) == 0 && ns_msg_getflag(reply, ns_f_qr));
    if (ns_msg_count(reply, ns_s_an))
        check_answer(&reply, server->names);
    /* Two servers must not answer each other for ever. */
    REQUIRE(name_server_answer(server, message, length) == 0);
}

/* The queries are parted by a byte that no name has. */
static void read_queries(struct slice input)
{
    struct names names;
    struct evidence evidence = {.fd = evidence_file};
    struct name_server server = {&allowed, &names, &evidence};
    refill(evidence_file, BYTES(""));
    REQUIRE(names_load(&names, NULL, &(struct error){0}) == 0);
    while (input.length)
        ask(&server, slice_split(&input, '\xfe'));
    LIST_EACH (decision, evidence.decisions)
        REQUIRE(is_printable(slice_of((*decision)->name)));
    REQUIRE(!evidence.is_broken);
    json_decref(names.address_by_name);
    arena_free(&names.arena);
    evidence_free(&evidence);
}

part *const parts[] = {read_queries, NULL};

#define HEADER "\0\7\1\0\0\1\0\0\0\0\0\0"

void prepare(void)
{
    evidence_file = memfd_create("evidence", MFD_CLOEXEC);
    seed(read_queries, BYTES(HEADER "\3www\7Example\3org\0\0\1\0\1"));
    seed(read_queries, BYTES(HEADER "\7example\3com\0\0\x1c\0\1"));
    seed(read_queries, BYTES(HEADER "\003192\0010\0012\0011\0\0\x0c\0\1"));
    seed(read_queries,
         BYTES(HEADER "\7example\3net\0\0\1\0\1\xfe" HEADER "\7example\3net\0\0\x1c\0\1"));
}
