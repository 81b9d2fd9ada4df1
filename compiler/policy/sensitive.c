#include "compiler/policy/sensitive.h"

#include <ctype.h>
#include <string.h>

#include "base/fs/path.h"
#include "base/secret_scan.h"
#include "base/text.h"

struct known_place {
    const char *path, *holds;
};

static const struct known_place keys_in_a_home[] = {
    {".ssh", "SSH keys"},
    {".aws", "AWS credentials"},
    {".azure", "Azure credentials"},
    {".gnupg", "GnuPG keys"},
    {".kube", "Kubernetes credentials"},
    {".docker", "registry passwords"},
    {".config/gcloud", "Google Cloud credentials"},
    {".config/gh", "GitHub tokens"},
    {".git-credentials", "Git passwords"},
    {".local/share/keyrings", "keyrings"},
    {".mozilla", "a browser's passwords"},
    {".netrc", "passwords"},
    {".npmrc", "registry tokens"},
    {".password-store", "passwords"},
    {".pgpass", "database passwords"},
    {".pypirc", "registry tokens"},
    {".vault-token", "a Vault token"},
    {0},
};

static const struct known_place keys_of_the_host[] = {
    {"etc/shadow", "password hashes"},
    {"etc/gshadow", "password hashes"},
    {"etc/ssh/ssh_host_ecdsa_key", "the host's SSH key"},
    {"etc/ssh/ssh_host_ed25519_key", "the host's SSH key"},
    {"etc/ssh/ssh_host_rsa_key", "the host's SSH key"},
    {"etc/ssl/private", "TLS keys"},
    {"etc/kubernetes", "Kubernetes credentials"},
    {0},
};

/* These two are relative to /run, and to a user's folder in /run/user. */
static const struct known_place keys_in_run[] = {{"secrets", "mounted secrets"}, {0}};
static const struct known_place sockets_in_run[] = {
    {"docker.sock", "Docker's socket"},
    {"containerd", "containerd's socket"},
    {"crio", "CRI-O's socket"},
    {"podman", "Podman's socket"},
    {"libvirt", "libvirt's socket"},
    {"dbus", "the system bus"},
    {"bus", "the session bus"},
    {"systemd/private", "systemd's socket"},
    {0},
};

struct sensitive_search {
    struct arena *arena;
    const char *grant;
    sensitive_place_list found;
};

static void look_in(struct sensitive_search *search, const char *dir,
                    const struct known_place *places, enum sensitivity kind)
{
    struct arena *arena = search->arena;
    if (!path_is_within(search->grant, dir) && !path_is_within(dir, search->grant))
        return;
    for (; places->path; places++) {
        const char *path = path_join(arena, dir, places->path);
        if (path_is_within(search->grant, path))
            LIST_PUSH(arena, search->found,
                      {kind, search->grant, arena_printf(arena, "exposes %s", places->holds)});
        else if (path_is_within(path, search->grant))
            LIST_PUSH(arena, search->found,
                      {kind, path, arena_printf(arena, "holds %s, in %s", places->holds, path)});
    }
}

static void look_in_home(struct sensitive_search *search, const char *home)
{
    if (text_equal(home, search->grant))
        LIST_PUSH(search->arena, search->found, {SENSITIVE_HOME, home, "is a home folder"});
    else if (path_is_within(home, search->grant))
        LIST_PUSH(search->arena, search->found, {SENSITIVE_HOME, home, "holds a home folder"});
    else
        look_in(search, home, keys_in_a_home, SENSITIVE_KEYS);
}

/* The child of `parent` that the grant lies in, or NULL. */
static const char *child_holding_grant(const struct sensitive_search *search, const char *parent)
{
    size_t length = strlen(parent);
    if (!path_is_within(search->grant, parent) || !search->grant[length])
        return NULL;
    length += 1 + strcspn(search->grant + length + 1, "/");
    return arena_strndup(search->arena, search->grant, length);
}

static void look_in_run(struct sensitive_search *search, const char *run)
{
    look_in(search, run, sockets_in_run, SENSITIVE_SOCKET);
    look_in(search, run, keys_in_run, SENSITIVE_KEYS);
    const char *users = path_join(search->arena, run, "user");
    const char *user = child_holding_grant(search, users);
    if (user)
        look_in(search, user, sockets_in_run, SENSITIVE_SOCKET);
    else if (path_is_within(users, search->grant))
        LIST_PUSH(search->arena, search->found,
                  {SENSITIVE_SOCKET, users, "holds the sockets of users' sessions"});
}

sensitive_place_list sensitive_places(struct arena *arena, const char *path, const char *home)
{
    struct sensitive_search search = {arena, path};
    if (*path == '~') {
        look_in_home(&search, "~");
        return search.found;
    }
    const char *user = child_holding_grant(&search, "/home");
    if (user)
        look_in_home(&search, user);
    else if (path_is_within("/home", path))
        LIST_PUSH(arena, search.found, {SENSITIVE_HOME, "/home", "holds every user's home folder"});
    look_in_home(&search, "/root");
    if (home && *home == '/' && home[1] && !text_equal(home, user) && !text_equal(home, "/root"))
        look_in_home(&search, home);
    look_in(&search, "/", keys_of_the_host, SENSITIVE_KEYS);
    look_in_run(&search, "/run");
    look_in_run(&search, "/var/run");
    return search.found;
}

const char *sensitive_path(struct arena *arena, const char *path, const char *home)
{
    sensitive_place_list places = sensitive_places(arena, path, home);
    return places.count > 0 ? places.items[0].why : NULL;
}

static bool ends_with(const char *name, const char *ending, bool whole_word)
{
    size_t length = strlen(name), tail = strlen(ending);
    return length >= tail && strcasecmp(name + length - tail, ending) == 0 &&
           (!whole_word || length == tail || name[length - tail - 1] == '_');
}

/* Only the ending counts: TOKEN_FILE and TOKENIZERS_PARALLELISM hold no secret. */
static bool name_is_secret(const char *name)
{
    static const char *const endings[] = {
        "TOKEN",      "SECRET",      "PASSWORD",    "PASSWD",     "PASSPHRASE",      "APIKEY",
        "API_KEY",    "ACCESS_KEY",  "PRIVATE_KEY", "SECRET_KEY", "SECRET_KEY_BASE", "SIGNING_KEY",
        "MASTER_KEY", "ACCOUNT_KEY", "LICENSE_KEY", "DEPLOY_KEY", "ENCRYPTION_KEY",  "_PWD",
    };
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (ends_with(name, endings[i], false))
            return true;
    return ends_with(name, "PASS", true) || ends_with(name, "PAT", true);
}

/* Forms that are too loose to seek inside a text, but are telling as a variable's whole value. */
static bool is_issued_token(const char *value)
{
    static const char *const prefixes[] = {"sk-", "hvs.", "pypi-", "eyJ"};
    const size_t shortest = 20;
    if (strlen(value) < shortest || strpbrk(value, " /"))
        return false;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (text_starts_with(value, prefixes[i]))
            return strpbrk(value, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") != NULL;
    return false;
}

static bool is_url_with_password(const char *value)
{
    const char *scheme_end = strstr(value, "://");
    if (!scheme_end)
        return false;
    const char *user = scheme_end + 3;
    size_t length = strcspn(user, "@/?# ");
    const char *colon = memchr(user, ':', length);
    return user[length] == '@' && colon && colon + 1 < user + length;
}

static bool is_a_switch(const char *value)
{
    return !*value || (isdigit((unsigned char)*value) && !value[1]) ||
           strcasecmp(value, "true") == 0 || strcasecmp(value, "false") == 0;
}

/* Unlike a word, a path or a stand-in such as "test-key". */
static bool looks_generated(const char *value)
{
    const size_t shortest = 20;
    return strlen(value) >= shortest && !strchr("/.~", *value) && !strpbrk(value, " :") &&
           strpbrk(value, "0123456789");
}

const char *sensitive_value(const char *name, const char *value)
{
    AUTO_BUFFER struct buffer redacted = {0};
    if (secret_scan_redact(&(struct secret_scan){0}, value, strlen(value), &redacted) ||
        is_issued_token(value))
        return "its value has the form of an access token or a private key";
    if (is_url_with_password(value))
        return "its value is a URL with a password";
    if (name_is_secret(name) && looks_generated(value))
        return "its name and its value are those of a secret";
    return NULL;
}

const char *sensitive_variable(const char *name, const char *value)
{
    if (name_is_secret(name) && !(value && is_a_switch(value)))
        return "its name is that of a secret";
    return NULL;
}
