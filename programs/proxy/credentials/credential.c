#include "programs/proxy/credentials/credential.h"

#include <ctype.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "base/text.h"
#include "compiler/network/url_path.h"
#include "programs/proxy/net/caps.h"

enum {
    /* A shorter part of a secret would also match ordinary text. */
    SHORTEST_PART = 8,
    BASIC_FORMS_PER_REFRESH = 4
};

#define URL_SPECIAL " !\"#$%&'()*+,:;<=>?@[\\]^`{|}"

#define AUTO_GUARDED __attribute__((cleanup(free_guarded)))
static void free_guarded(char **memory)
{
    sodium_free(*memory);
}

/* In guarded memory, with a final NUL. */
static char *encode_joined(struct slice before, struct slice secret, struct slice after)
{
    size_t length = before.length + secret.length + after.length;
    AUTO_GUARDED char *plain = guarded_alloc(length);
    memcpy(mempcpy(mempcpy(plain, before.at, before.length), secret.at, secret.length), after.at,
           after.length);
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    return sodium_bin2base64(guarded_alloc(size), size, (unsigned char *)plain, length,
                             sodium_base64_VARIANT_ORIGINAL);
}

struct slice base64_decode(struct slice text, char *out)
{
    size_t length;
    if (sodium_base642bin((unsigned char *)out, text.length, text.at, text.length, "=", &length,
                          NULL, sodium_base64_VARIANT_ORIGINAL_NO_PADDING) != 0)
        length = 0;
    return (struct slice){out, length};
}

struct slice credential_set_basic_form(struct credential_set *credential_set, struct slice before,
                                       struct slice secret, struct slice after)
{
    AUTO_GUARDED char *encoded = encode_joined(before, secret, after);
    if (!scrub_set_has(&credential_set->basic_values, slice_of(encoded)) &&
        credential_set->basic_forms++ >= MAX_BASIC_FORMS)
        return (struct slice){0};
    /*
     * The task chose the rest. With that in the search, it could make each byte of a reply cost a
     * long comparison, whose time would show how much of a guess is right.
     */
    size_t first = before.length * 8 / 6, end = ((before.length + secret.length) * 8 + 5) / 6;
    scrub_set_add(&credential_set->secrets, (struct slice){encoded + first, end - first});
    return scrub_set_add(&credential_set->basic_values, slice_of(encoded));
}

static struct slice add_encoded(struct credential_set *credential_set, struct slice before,
                                struct slice secret)
{
    AUTO_GUARDED char *encoded = encode_joined(before, secret, slice_of(""));
    return scrub_set_add(&credential_set->secrets, slice_of(encoded));
}

/* Inside longer base64, a secret has one of three encodings, apart from a character at each end. */
static void add_base64_cores(struct credential_set *credential_set, struct slice secret)
{
    for (size_t shift = 0; shift < 3 && secret.length >= SHORTEST_PART; shift++) {
        AUTO_GUARDED char *encoded =
            encode_joined((struct slice){"..", shift}, secret, slice_of(""));
        size_t first = (shift * 8 + 5) / 6, end = (shift + secret.length) * 8 / 6;
        scrub_set_add(&credential_set->secrets, (struct slice){encoded + first, end - first});
    }
}

/* A server that echoes a secret in JSON or in a URL escapes it, and may leave a slash as it is. */
static void add_escaped(struct credential_set *credential_set, struct slice secret)
{
    static const struct {
        const char *special;
        bool is_url;
    } forms[] = {{"\"\\"}, {"\"\\/"}, {URL_SPECIAL, true}, {URL_SPECIAL "/", true}};
    AUTO_GUARDED char *text = guarded_alloc(3 * secret.length + 1);
    for (size_t form = 0; form < COUNT_OF(forms); form++) {
        char *end = text;
        for (size_t i = 0; i < secret.length; i++) {
            unsigned char byte = (unsigned char)secret.at[i];
            if (!strchr(forms[form].special, byte))
                *end++ = (char)byte;
            else
                end += snprintf(end, sizeof "%00", forms[form].is_url ? "%%%02X" : "\\%c", byte);
        }
        scrub_set_add(&credential_set->secrets, (struct slice){text, (size_t)(end - text)});
    }
}

static bool has_control_character(struct slice text)
{
    for (size_t i = 0; i < text.length; i++)
        if (iscntrl((unsigned char)text.at[i]))
            return true;
    return false;
}

static void recognise_login(struct credential_set *credential_set,
                            struct held_credential *credential)
{
    AUTO_GUARDED char *room = guarded_alloc(credential->secret.length);
    struct slice login = credential->secret;
    if (slice_contains(login, ":"))
        credential->filling = add_encoded(credential_set, slice_of(""), login);
    else
        login = base64_decode(login, room);
    credential->is_whole_login = slice_contains(login, ":") && !has_control_character(login) &&
                                 utf8_is_valid(login.at, login.length);
    if (!credential->is_whole_login)
        return;
    scrub_set_add(&credential_set->secrets, login);
    slice_split(&login, ':');
    if (login.length >= SHORTEST_PART)
        scrub_set_add(&credential_set->secrets, login);
}

static int set_secret(struct credential_set *credential_set, struct held_credential *credential,
                      struct slice secret, struct error *err)
{
    if (secret.length == 0 || has_control_character(secret))
        return error_set(err, "the secret of credential %s is empty or holds a control character",
                         credential->name);
    credential->filling = credential->secret = scrub_set_add(&credential_set->secrets, secret);
    add_base64_cores(credential_set, secret);
    add_escaped(credential_set, secret);
    if (credential->basic_prefix)
        credential->filling =
            add_encoded(credential_set, slice_of(credential->basic_prefix), secret);
    else if (slice_is(credential->before, "Basic ") && credential->after.length == 0)
        recognise_login(credential_set, credential);
    return 0;
}

int credential_set_refresh(struct credential_set *credential_set, size_t index, struct slice secret,
                           struct error *err)
{
    if (index >= credential_set->credentials.count)
        return error_set(err, "there is no credential %zu", index);
    /* The same client's Basic value has a new form now, which must not use the cap up. */
    credential_set->basic_forms -= MIN(credential_set->basic_forms, BASIC_FORMS_PER_REFRESH);
    return set_secret(credential_set, &credential_set->credentials.items[index], secret, err);
}

static int read_scope(struct held_credential *credential, struct arena *arena, const json_t *list,
                      struct error *err)
{
    size_t index;
    const json_t *entry;
    json_array_foreach (list, index, entry) {
        struct request_rule rule = {
            json_get_string(entry, "method"), json_get_string(entry, "host"),
            (uint16_t)json_get_integer(entry, "port"), json_get_string(entry, "path")};
        AUTO_BUFFER struct buffer path = {0};
        if (!rule.method || !rule.host || !rule.port || !rule.path)
            return error_set(err, "credential %s has an incomplete rule", credential->name);
        if (!url_path_normalise(slice_of(rule.path), &path))
            return error_set(err, "credential %s: no request can match the path %s",
                             credential->name, rule.path);
        rule.path = arena_strdup(arena, path.data);
        LIST_PUSH(arena, credential->allowed, rule);
    }
    return 0;
}

static uint64_t read_budget(const json_t *description, const char *key)
{
    const json_t *value = json_object_get(description, key);
    return json_is_integer(value) ? (uint64_t)json_integer_value(value) : UINT64_MAX;
}

int credential_set_add(struct credential_set *credential_set, struct arena *arena,
                       const json_t *description, struct slice secret, struct error *err)
{
    const json_t *header = json_object_get(description, "header");
    const char *value = json_get_string(header, "value"),
               *slot = value ? strstr(value, "{}") : NULL;
    const char *user = json_get_string(header, "basic_user");
    struct held_credential credential = {
        json_get_string(description, "name"), json_get_string(description, "placeholder"),
        json_get_string(header, "name"), .requests_left = read_budget(description, "requests"),
        .bytes_left = read_budget(description, "size")};
    if (!credential.name || !credential.placeholder || !*credential.placeholder ||
        !credential.header || !slot)
        return error_set(err, "a credential's description is incomplete");
    if (read_scope(&credential, arena, json_object_get(description, "allow"), err) < 0)
        return -1;
    credential.before = (struct slice){value, (size_t)(slot - value)};
    credential.after = slice_of(slot + 2);
    credential.basic_prefix = user ? arena_printf(arena, "%s:", user) : NULL;
    if (set_secret(credential_set, &credential, secret, err) < 0)
        return -1;
    LIST_PUSH(arena, credential_set->credentials, credential);
    return 0;
}

bool credential_set_covers(const struct credential_set *credential_set,
                           const struct endpoint *endpoint)
{
    LIST_EACH (credential, credential_set->credentials)
        LIST_EACH (rule, credential->allowed)
            if (request_rule_covers(rule, endpoint))
                return true;
    return false;
}
