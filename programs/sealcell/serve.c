/* sealcell serve and token */
#include <sodium.h>
#include <string.h>

#include "backends/backend.h"
#include "programs/sealcell/audit/ship.h"
#include "programs/sealcell/cli/commands.h"
#include "programs/sealcell/cli/output.h"
#include "runtime/service/server.h"
#include "runtime/shipping/shipping.h"

static void say(const char *message)
{
    cli_print_line(stderr, "sealcell: %s", message);
}

/* What `serve --e2b` makes up. */
struct e2b_trial {
    char token[SHA256_HEX_SIZE], sha256[SHA256_HEX_SIZE];
    bool as_json;
};

/* Some of E2B's SDKs insist on the key's prefix. The token is wiped, since workers are forks. */
static void print_e2b_variables(const char *url, void *context)
{
    struct e2b_trial *trial = context;
    printf(
        trial->as_json
            ? "{\"E2B_API_KEY\":\"e2b_%s\",\"E2B_API_URL\":\"%s\",\"E2B_SANDBOX_URL\":\"%s\"}\n"
            : "export E2B_API_KEY=e2b_%s\nexport E2B_API_URL='%s'\nexport E2B_SANDBOX_URL='%s'\n",
        trial->token, url, url);
    fflush(stdout);
    sodium_memzero(trial->token, sizeof trial->token);
}

static void prepare_e2b_trial(struct service_options *options, struct e2b_trial *trial)
{
    random_hex(trial->token, sizeof trial->token);
    sha256_hex(trial->token, strlen(trial->token), trial->sha256);
    options->listen = options->listen ? options->listen : "0";
    options->sole.token_sha256 = trial->sha256;
    options->on_ready = print_e2b_variables;
    options->context = trial;
}

static int check_options(const struct service_options *options, bool only_checks, struct error *err)
{
    const struct sole_tenant *sole = &options->sole;
    if (!options->socket && !options->listen && !only_checks)
        return error_set(err, "say where to serve; for example: %s", serve_command.example);
    if (sole->token_sha256 && options->config)
        return error_set(err, "--e2b stands in for --config; with a file, the service speaks E2B's "
                              "API already, and a tenant's token is the API key");
    if (options->listen && !options->config && !sole->token_sha256)
        return error_set(err, "TCP always needs a token; give --config a file with a tenant, "
                              "whose token 'sealcell token' makes");
    if (!options->certificate != !options->key || (options->key && !options->listen))
        return error_set(err, "--tls-cert and --tls-key go together, and with --listen");
    if (options->config && (sole->policy || sole->backend || sole->pool || sole->with->count > 0))
        return error_set(err, "with --config, set policies, backends and pools in that file");
    return 0;
}

static int serve(const struct invocation *invocation)
{
    const string_list with = option_values(invocation, "with");
    struct service_options options = {
        option_value(invocation, "socket"),
        option_value(invocation, "listen"),
        option_value(invocation, "tls-cert"),
        option_value(invocation, "tls-key"),
        option_value(invocation, "config"),
        {option_value(invocation, "policy"), option_value(invocation, "backend"),
         option_value(invocation, "pool"), &with},
        say,
    };
    struct e2b_trial trial = {.as_json = invocation->json};
    if (option_value(invocation, "e2b"))
        prepare_e2b_trial(&options, &trial);
    struct error err;
    bool only_checks = option_value(invocation, "check");
    /* The service ships in the background, where a bad setting would go unseen. */
    if (check_options(&options, only_checks, &err) < 0 ||
        shipping_check_settings(invocation->arena, &err) < 0) {
        error_classify(&err, ERROR_INVALID_USAGE);
        return cli_fail(invocation, &err);
    }
    if ((only_checks ? server_check : server_serve)(invocation->arena, &options, &err) < 0)
        return cli_fail(invocation, &err);
    /* A shipper that a worker left waiting would end with the service. */
    if (!only_checks && shipping_would_die_with_us())
        audit_ship_in_background(invocation->arena);
    AUTO_JSON *verdict = json_pack("{s:b}", "valid", true);
    if (only_checks && invocation->json)
        cli_print_json(verdict);
    else if (only_checks)
        puts("the configuration is valid");
    return EXIT_YES;
}

static int make_token(const struct invocation *invocation)
{
    char token[SHA256_HEX_SIZE];
    char sha256[SHA256_HEX_SIZE];
    random_hex(token, sizeof token);
    sha256_hex(token, strlen(token), sha256);
    AUTO_JSON *reply = json_pack("{s:s, s:s}", "token", token, "token_sha256", sha256);
    if (invocation->json)
        cli_print_json(reply);
    else
        printf("token         %s\ntoken_sha256  %s\n", token, sha256);
    return EXIT_YES;
}

const struct command serve_command = {
    .name = "serve",
    .summary = "Run tasks and cells for clients, over HTTP",
    .details =
        "Without --config it serves only your own user. SIGHUP reloads. SIGTERM lets the\n"
        "tasks finish and then exits; a second one cancels them. The socket has mode 0600,\n"
        "or 0666 with --config. TCP always needs a token. Port 0 takes any free port, which\n"
        "the first line on stderr names.",
    .example = "sealcell serve --socket ./sealcell.sock",
    .options =
        (const struct option_spec[]){
            {"socket", "FILE", "listen on this Unix socket"},
            {"listen", "[ADDRESS:]PORT", "listen on TCP; the default address is 127.0.0.1"},
            {"tls-cert", "FILE", "the certificate chain, in PEM; needed beyond loopback"},
            {"tls-key", "FILE", "its private key"},
            {"config", "FILE", "tenants, with their tokens, policies and quotas"},
            {"policy", "NAME|FILE", "without --config: the policy; the default is medium"},
            {"with", "TEXT", "without --config: lay these lines over it", .repeatable = true},
            {"backend", "NAME", "without --config: " BACKEND_NAMES},
            {"pool", "4", "without --config: the most sandboxes to keep ready"},
            {"e2b", NULL, "without --config: listen on loopback, and print what E2B's SDKs need"},
            {"check", NULL, "check the configuration, policies and certificate, and exit"},
            {0},
        },
    .run = serve,
};

const struct command token_command = {
    .name = "token",
    .summary = "Make a token for a tenant of the service",
    .details = "Give the token to the tenant, and put its hash in the configuration. Neither is "
               "stored.",
    .example = "sealcell token",
    .run = make_token,
};
