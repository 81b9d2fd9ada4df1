#include "programs/proxy/credentials/authority.h"

#include <openssl/x509v3.h>
#include <sodium.h>
#include <string.h>

#include "base/digest.h"
#include "base/text.h"
#include "compiler/network/gateway.h"

enum {
    DAY = 24 * 60 * 60,
    LIFETIME = 365 * DAY
};

struct extension {
    int nid;
    const char *value;
};

static bool add_name_part(X509 *certificate, const char *field, const char *value)
{
    return X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), field, MBSTRING_ASC,
                                      (const unsigned char *)value, -1, -1, 0);
}

static bool add_extensions(X509 *certificate, X509 *issuer, const struct extension *extensions)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    for (; extensions->value; extensions++) {
        X509_EXTENSION *made =
            X509V3_EXT_nconf_nid(NULL, &context, extensions->nid, extensions->value);
        bool added = made && X509_add_ext(certificate, made, -1);
        X509_EXTENSION_free(made);
        if (!added)
            return false;
    }
    return true;
}

/* Signs itself while the authority has no certificate yet. */
static X509 *issue(const struct authority *authority, EVP_PKEY *key, const char *common_name,
                   const struct extension *extensions)
{
    X509 *made = X509_new(), *issuer = authority->certificate ? authority->certificate : made;
    uint64_t serial;
    randombytes_buf(&serial, sizeof serial);
    if (made && X509_set_version(made, X509_VERSION_3) &&
        ASN1_INTEGER_set_uint64(X509_get_serialNumber(made), serial | 1) &&
        X509_gmtime_adj(X509_getm_notBefore(made), -DAY) &&
        X509_gmtime_adj(X509_getm_notAfter(made), LIFETIME) && X509_set_pubkey(made, key) &&
        add_name_part(made, "O", "sealcell") && add_name_part(made, "CN", common_name) &&
        X509_set_issuer_name(made, X509_get_subject_name(issuer)) &&
        add_extensions(made, issuer, extensions) &&
        X509_sign(made, authority->key, EVP_sha256()) > 0)
        return made;
    X509_free(made);
    return NULL;
}

static void append_constraint(struct buffer *out, const char *host)
{
    struct address address;
    AUTO_BUFFER struct buffer entry = {0};
    if (!address_parse(host, &address))
        buffer_printf(&entry, ",permitted;DNS:%s,", text_starts_with(host, "*.") ? host + 2 : host);
    else
        buffer_printf(&entry, ",permitted;IP:%s/%s,", host,
                      address.family == AF_INET ? "255.255.255.255"
                                                : "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff");
    if (!strstr(buffer_text(out), entry.data))
        buffer_puts(out, entry.data + 1);
}

int authority_create(struct authority *authority, string_list hosts, struct error *err)
{
    AUTO_BUFFER struct buffer constraints = {0};
    buffer_puts(&constraints, "critical,");
    bool is_for_any_host = false;
    LIST_EACH (host, hosts) {
        is_for_any_host |= text_equal(*host, "*");
        append_constraint(&constraints, *host);
    }
    buffer_set_length(&constraints, constraints.length - 1);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
        {NID_key_usage, "critical,keyCertSign,cRLSign"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_name_constraints, is_for_any_host ? NULL : constraints.data},
        {0},
    };
    char id[17], name[64];
    random_hex(id, sizeof id);
    snprintf(name, sizeof name, TASK_AUTHORITY_NAME " %s", id);
    authority->key = EVP_EC_gen("P-256");
    authority->leaf_key = EVP_EC_gen("P-256");
    if (authority->key && authority->leaf_key)
        authority->certificate = issue(authority, authority->key, name, extensions);
    return authority->certificate ? 0 : error_set(err, "cannot create the task's authority");
}

X509 *authority_leaf(struct authority *authority, const char *host)
{
    for (size_t i = 0; i < COUNT_OF(authority->leaves); i++)
        if (text_equal(authority->leaves[i].host, host))
            return authority->leaves[i].certificate;
    struct address address;
    char name[HOST_SIZE + 4];
    snprintf(name, sizeof name, "%s:%s", address_parse(host, &address) ? "IP" : "DNS", host);
    const struct extension extensions[] = {
        {NID_basic_constraints, "critical,CA:FALSE"},
        {NID_key_usage, "critical,digitalSignature"},
        {NID_ext_key_usage, "serverAuth"},
        {NID_subject_key_identifier, "hash"},
        {NID_authority_key_identifier, "keyid:always"},
        {NID_subject_alt_name, name},
        {0},
    };
    X509 *certificate = issue(authority, authority->leaf_key, "intercepted host", extensions);
    if (!certificate)
        return NULL;
    struct leaf *leaf = &authority->leaves[authority->next_leaf++ % COUNT_OF(authority->leaves)];
    X509_free(leaf->certificate);
    memcpy(leaf->host, host, strlen(host) + 1);
    leaf->certificate = certificate;
    return certificate;
}
