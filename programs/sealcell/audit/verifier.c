/*
 * `sealcell audit verifier`. The page's source is in audit/browser.
 *
 * The page shares no code with sealcell, and uses the browser's SHA-256 and Ed25519. Its content
 * security policy allows only its own script, and records reach it only as text. Its memory grows
 * with the number of tasks.
 */
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/cli/output.h"

extern const char verifier_html[];
__asm__(".pushsection .rodata\n"
        ".hidden verifier_html\n"
        "verifier_html: .incbin \"verifier.html\"\n"
        ".byte 0\n"
        ".popsection");

static int run_verifier(const struct invocation *invocation)
{
    if (invocation->json) {
        AUTO_JSON *reply = json_pack("{s:s}", "html", verifier_html);
        cli_print_json(reply);
    } else {
        fputs(verifier_html, stdout);
    }
    return EXIT_YES;
}

const struct command audit_verifier_command = {
    .name = "verifier",
    .summary = "Print a web page that verifies receipts and exports on any computer",
    .details = "The page is one file, which loads nothing and sends nothing. It is the same for\n"
               "every log, and holds no record and no key.\n"
               "With --json it prints {html}.",
    .example = "sealcell audit verifier > verifier.html",
    .run = run_verifier,
};
