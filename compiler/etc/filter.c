#include "compiler/etc/filter.h"

#include <fnmatch.h>
#include <regex.h>
#include <string.h>

#include "base/memory.h"

/*
 * The expressions are POSIX extended ones, and must match a whole line without the blanks around
 * it. A line that ends in a backslash is one with the next. No expression admits a comment, unless
 * the file's generator writes them.
 */
struct etc_filter {
    const char *paths;
    const char *lines;    /* NULL keeps the whole file, which is binary */
    const char *sections; /* for a file with sections: the headers of those that are kept */
};

#define BLANKS "[[:space:]]*"
#define IS BLANKS "=" BLANKS
#define WORD "[[:alnum:]_.+-]+"
#define VALUE "[^#]*"

#define CERTIFICATE "-----(BEGIN|END) (TRUSTED )?CERTIFICATE-----"

#define GIT_SECTIONS                                                                               \
    "\\[(filter \"lfs\"|core|init|pull|push|fetch|merge|rebase|diff|color|safe|protocol|"          \
    "transfer|receive)\\]"
#define GIT_KEYS                                                                                   \
    "(clean|smudge|process)" IS "git-lfs (clean|smudge|filter-process)( --skip)?( --)?( %f)?|"     \
    "directory" IS "(\\*|/[^#;]*)|"                                                                \
    "(required|autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|quotepath|defaultbranch|rebase|" \
    "ff|default|prune|conflictstyle|autostash|renames|algorithm|ui|barerepository|version|allow|"  \
    "fsckobjects)" IS WORD

#define JAVA_KEYS                                                                                  \
    "((security|fips)\\.provider\\.[0-9]+|security\\.(overrideP|useSystemP)ropertiesFile|"         \
    "securerandom\\.(source|strongAlgorithms|drbg\\.config)|login\\.configuration\\.provider|"     \
    "policy\\.(provider|expandProperties|allowSystemProperty|ignoreIdentityScope)|"                \
    "keystore\\.type(\\.compat)?|package\\.(access|definition)|crypto\\.policy|"                   \
    "ssl\\.(Key|Trust)ManagerFactory\\.algorithm|networkaddress\\.cache\\.([a-z]+\\.)?ttl|"        \
    "krb5\\.kdc\\.bad\\.policy|sun\\.security\\.krb5\\.(disable|max)Referrals|" WORD               \
    "\\.(disabledAlgorithms|legacyAlgorithms|disabledMechanisms|disabledSchemes|namedCurves|"      \
    "keyLimits|secureValidationPolicy|serialFilter|caDistrustPolicies|alpnCharset|"                \
    "permissionsUseCanonicalPath))" IS VALUE "|policy\\.url\\.[0-9]+" IS "file:" VALUE

/* What sets up the library, and what `openssl req` and `openssl x509` need. */
#define OPENSSL_KEYS                                                                               \
    "\\.include[[:space:]=]+/(usr|etc/crypto-policies)/[^#]*|"                                     \
    "(openssl_conf|ssl_conf|system_default|providers|alg_section|default|legacy|base|activate|"    \
    "default_properties|(Min|Max)Protocol|CipherString|Ciphersuites|Groups|Curves|Options|"        \
    "SignatureAlgorithms|default_(bits|md|days|keyfile)|distinguished_name|string_mask|"           \
    "x509_extensions|basicConstraints|(subject|authority)KeyIdentifier|(extended)?keyUsage|"       \
    "(0\\.)?(country|stateOrProvince|locality|organization|organizationalUnit|common)Name|"        \
    "emailAddress)" IS ".*"

#define SSH_KEYS                                                                                   \
    "Include /etc/ssh/ssh_config\\.d/\\*\\.conf|SendEnv( (LANG|LC_\\*|COLORTERM|NO_COLOR))+|"      \
    "(HashKnownHosts|StrictHostKeyChecking|[a-z]+Authentication|ServerAlive(Interval|CountMax)|"   \
    "Ciphers|MACs|[a-z]+Algorithms)[[:space:]=]+[[:alnum:]@.,+^*-]+"

static const struct etc_filter filters[] = {
    {"/etc/@(ld.so.cache|localtime|@(ssl/certs|pki/ca-trust/extracted)/java/cacerts)"},
    {"/etc/@(ssl/cert.pem|ssl/certs/*|pki/tls/certs/*)", CERTIFICATE},
    {"/etc/@(pki/ca-trust|ca-certificates)/extracted/*", CERTIFICATE "|# .*"},
    {"/etc/gitconfig", GIT_KEYS, GIT_SECTIONS},
    {"/etc/java*/security/java.security", JAVA_KEYS},
    {"/etc/@(ssl|pki/tls)/openssl.cnf", OPENSSL_KEYS, "\\[ *[[:alnum:]_]+ *\\]"},
    {"/etc/ssh/ssh_config", SSH_KEYS, "Host \\*"},
    {"/etc/gnutls/config", "(tls-disabled|insecure|disabled)-[a-z-]+" IS WORD, "\\[overrides\\]"},
    {"/etc/shells", "# /etc/shells: valid login shells|(/usr(/local)?)?/s?bin/" WORD},
    {"/etc/timezone", "UTC|(Africa|America|Antarctica|Asia|Atlantic|Australia|Etc|Europe|Indian|"
                      "Pacific|US)(/" WORD ")+"},
    {"/etc/papersize", "[a-c][0-9]|letter|legal"},
    {"/etc/@(default/locale|locale.conf)", "(LANG|LANGUAGE|LC_[A-Z]+)=\"?[[:alnum:]_.:@-]+\"?"},
    {"/etc/host.conf", "(multi|reorder) (on|off)"},
    {"/etc/gai.conf", "(label|precedence|scopev4) +[[:xdigit:]:./]+ +[0-9]+"},
    {"/etc/networks", "(default|loopback|link-local)[[:space:]]+[0-9.]+"},
    {"/etc/python3/debian_config", "byte-compile" IS "[a-z, ]+", "\\[DEFAULT\\]"},
    {"/etc/texmf/web2c/texmf.cnf", "(TEXMF|OSFONT)[A-Z]*" IS "[^%]*|shell_escape" IS "[tfp]"},
    {"/etc/xml/@(catalog|*.xml)",
     "<\\?xml version=\"1.0\"\\?>|<!DOCTYPE catalog PUBLIC \"[^\"]*\"|\"file:///usr/[^\"]*\">|"
     "<catalog xmlns=\"[^\"]*\">|</catalog>|"
     "<delegate[a-z]+ [a-z]+=\"[^\"@]*\" catalog=\"file:///[^\"]*\"/>"},
};

bool glob_matches(const char *pattern, const char *text)
{
    return fnmatch(pattern, text, FNM_EXTMATCH) == 0;
}

const struct etc_filter *etc_filter_for(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(filters); i++)
        if (glob_matches(filters[i].paths, path))
            return &filters[i];
    return NULL;
}

void etc_filters_add_to_digest(struct digest *digest)
{
    for (size_t i = 0; i < COUNT_OF(filters); i++) {
        const char *const texts[] = {filters[i].paths, filters[i].lines, filters[i].sections};
        for (size_t j = 0; j < COUNT_OF(texts) && texts[j]; j++)
            digest_add(digest, texts[j], strlen(texts[j]) + 1);
    }
}

static size_t line_length(const char *line)
{
    size_t length = strcspn(line, "\n");
    while (*line != '#' && line[length] && length > 0 && line[length - 1] == '\\')
        length += 1 + strcspn(line + length + 1, "\n");
    return length + (line[length] == '\n');
}

static bool compile(struct arena *arena, regex_t *out, const char *expression)
{
    return regcomp(out, arena_printf(arena, "^" BLANKS "(%s)" BLANKS "$", expression),
                   REG_EXTENDED | REG_ICASE | REG_NOSUB) == 0;
}

static bool matches(const regex_t *expression, const char *line)
{
    return regexec(expression, line, 0, NULL, 0) == 0;
}

/* Of an INI file, or of OpenSSH's. */
static bool is_header(const char *line)
{
    line += strspn(line, " \t\r");
    size_t length = strcspn(line, " \t=");
    return *line == '[' || (length == 4 && strncasecmp(line, "Host", length) == 0) ||
           (length == 5 && strncasecmp(line, "Match", length) == 0);
}

/* In an INI file a comment may follow a header or a value. Returns the line without it. */
static const char *without_comment(struct arena *arena, const char *line)
{
    const char *comment = strchr(line, '#');
    return comment ? arena_printf(arena, "%.*s\n", (int)(comment - line), line) : line;
}

static bool keep_lines(struct arena *arena, const regex_t *lines, const regex_t *sections,
                       const char *text, struct buffer *kept)
{
    bool is_in_kept_section = true;
    bool is_in_certificate = false;
    bool is_complete = true;
    for (size_t length; (length = line_length(text)) > 0; text += length) {
        const char *line = arena_strndup(arena, text, length);
        char first = line[strspn(line, " \t\r\n")];
        bool is_kept;
        if (sections && first != '#')
            line = without_comment(arena, line);
        if (sections && is_header(line))
            is_kept = is_in_kept_section = matches(sections, line);
        else if (is_in_certificate && first != '-')
            is_kept = true;
        else
            is_kept = is_in_kept_section && (!first || matches(lines, line));
        if (first == '-')
            is_in_certificate = is_kept && strstr(line, "BEGIN");
        if (is_kept)
            buffer_puts(kept, line);
        is_complete &= is_kept || !first || first == '#';
    }
    return is_complete;
}

bool etc_filter_apply(const struct etc_filter *filter, const struct buffer *file,
                      struct buffer *kept)
{
    AUTO_ARENA struct arena arena = {0};
    regex_t lines;
    regex_t sections;
    bool is_complete = false;
    if (!filter->lines) {
        buffer_append(kept, buffer_text(file), file->length);
        return true;
    }
    if (!compile(&arena, &lines, filter->lines))
        return false;
    if (!filter->sections) {
        is_complete = keep_lines(&arena, &lines, NULL, buffer_text(file), kept);
    } else if (compile(&arena, &sections, filter->sections)) {
        is_complete = keep_lines(&arena, &lines, &sections, buffer_text(file), kept);
        regfree(&sections);
    }
    regfree(&lines);
    return is_complete;
}
