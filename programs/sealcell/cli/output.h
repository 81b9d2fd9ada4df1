/* What the commands print. Other people's text is escaped before it reaches a terminal. */
#pragma once

#include <stdio.h>

#include "base/json.h"
#include "policy-lang/diagnostics/diagnostics.h"
#include "programs/sealcell/cli/command.h"

/* True on a terminal, unless NO_COLOR is set or TERM is dumb. */
bool cli_wants_colour(FILE *stream);
/* One line of canonical JSON on stdout. */
void cli_print_json(const json_t *value);
/* One line, with control characters escaped. */
PRINTF(2) void cli_print_line(FILE *stream, const char *format, ...);
/* Prints "sealcell: message", or {"error": {code, message}}, and returns the failure status. */
int cli_fail(const struct invocation *invocation, const struct error *err);
/* The same, but shows the errors in `diags` in full where there are any. */
int cli_fail_with_diagnostics(const struct invocation *invocation, const struct error *err,
                              const struct diagnostics *diags);

const char *cli_field(const json_t *object, const char *key); /* "-" where it is missing */
/* Whatever the values hold, what these two append is printable. */
void cli_append_value(struct buffer *out, const json_t *value);
void cli_append_command(struct buffer *out, const json_t *command);
/* A file's text on stdout: as it is, but with control characters escaped on a terminal. */
void cli_print_document(const char *text);
