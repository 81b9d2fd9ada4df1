#include "programs/proxy/name_server.h"

#include <arpa/nameser.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"

enum {
    FLAG_REPLY = 0x80,
    OPCODE_MASK = 0x78,
    FLAG_AUTHORITATIVE = 0x04,
    FLAG_WANTS_RECURSION = 0x01,
    FLAG_HAS_RECURSION = 0x80,
    TTL_SECONDS = 60,
    ONE_LOOKUP_MS = 2000,
    USUAL_PORT = 443,
};

struct dns_question {
    char text[NS_MAXCDNAME + 1];
    size_t text_length, end;
    bool has_dot_in_label;
    unsigned type, class;
};

static unsigned read_16(const unsigned char *bytes)
{
    return (unsigned)bytes[0] << 8 | bytes[1];
}

static bool read_question(const unsigned char *message, size_t length, struct dns_question *out)
{
    size_t at = NS_HFIXEDSZ;
    if (read_16(message + 4) != 1)
        return false;
    while (at < length && message[at]) {
        size_t label = message[at++];
        if (label > NS_MAXLABEL || at + label > length || out->text_length + label >= NS_MAXCDNAME)
            return false;
        out->has_dot_in_label |= memchr(message + at, '.', label) != NULL;
        memcpy(out->text + out->text_length, message + at, label);
        out->text_length += label;
        out->text[out->text_length++] = '.';
        at += label;
    }
    out->end = at + 1 + NS_QFIXEDSZ;
    if (out->end > length)
        return false;
    out->type = read_16(message + at + 1);
    out->class = read_16(message + at + 3);
    return true;
}

static bool continues_a_lookup(struct name_server *server, const char *name, unsigned type)
{
    uint64_t now = clock_now_ms(), bit = UINT64_C(1) << type % 61;
    struct recent_refusal *recent = server->recent, *end = recent + COUNT_OF(server->recent);
    while (recent < end && !text_equal(recent->name, name))
        recent++;
    if (recent == end) {
        recent = &server->recent[server->next_recent++ % COUNT_OF(server->recent)];
        memcpy(recent->name, name, strlen(name) + 1);
    } else if (!(recent->types & bit) && now - recent->time_ms < ONE_LOOKUP_MS) {
        recent->types |= bit;
        return true;
    }
    recent->types = bit;
    recent->time_ms = now;
    return false;
}

static void refuse(struct name_server *server, const char *name, unsigned type,
                   enum problem_kind kind, bool could_be_allowed)
{
    if (continues_a_lookup(server, name, type))
        return;
    struct problem problem = {kind};
    AUTO_BUFFER struct buffer line = {0};
    if (could_be_allowed && network_append_allowing_line(&line, name, USUAL_PORT, NULL))
        problem_set_remedy(&problem, &line);
    evidence_refuse(server->evidence, "dns", name, &problem);
}

/* Returns the reply's code, and sets `address` if the reply has one. */
static int judge(struct name_server *server, const struct dns_question *question, uint32_t *address)
{
    char name[HOST_SIZE];
    struct address literal;
    if (question->has_dot_in_label ||
        !host_normalise(question->text, question->text_length, name)) {
        refuse(server, "(not a host name)", question->type, PROBLEM_NO_RULE, false);
        return ns_r_nxdomain;
    }
    bool is_name = !address_parse(name, &literal);
    if (!is_name || !network_allows_host(server->rules, name, 0)) {
        bool is_denied = network_denial(server->rules, name, 0, NULL);
        refuse(server, name, question->type, is_denied ? PROBLEM_DENIED : PROBLEM_NO_RULE,
               is_name && !is_denied && question->type != ns_t_ptr);
        return ns_r_nxdomain;
    }
    if (question->type != ns_t_a || question->class != ns_c_in)
        return ns_r_noerror;
    *address = names_address_of(server->names, name);
    if (*address)
        return ns_r_noerror;
    refuse(server, name, question->type, PROBLEM_TOO_MANY_NAMES, false);
    return ns_r_servfail;
}

static size_t append_answer(unsigned char *message, size_t length, uint32_t address)
{
    const unsigned char record[] = {
        NS_CMPRSFLGS, NS_HFIXEDSZ, 0, ns_t_a, 0, ns_c_in, 0, 0, 0, TTL_SECONDS, 0, NS_INADDRSZ};
    uint32_t wire = htonl(address);
    memcpy(message + length, record, sizeof record);
    memcpy(message + length + sizeof record, &wire, sizeof wire);
    return length + sizeof record + sizeof wire;
}

size_t name_server_answer(struct name_server *server, unsigned char message[MAX_DNS_MESSAGE_SIZE],
                          size_t length)
{
    if (length < NS_HFIXEDSZ || (message[2] & FLAG_REPLY))
        return 0;
    struct dns_question question = {0};
    uint32_t address = 0;
    bool is_query = !(message[2] & OPCODE_MASK);
    bool is_understood = is_query && read_question(message, length, &question);
    int code = is_understood ? judge(server, &question, &address)
               : is_query    ? ns_r_formerr
                             : ns_r_notimpl;
    message[2] &= OPCODE_MASK | FLAG_WANTS_RECURSION;
    message[2] |= FLAG_REPLY | FLAG_AUTHORITATIVE;
    message[3] = (unsigned char)(FLAG_HAS_RECURSION | code);
    memset(message + 4, 0, NS_HFIXEDSZ - 4);
    message[5] = is_understood;
    message[7] = address != 0;
    if (!is_understood)
        return NS_HFIXEDSZ;
    return address ? append_answer(message, question.end, address) : question.end;
}
