/* What the `audit` commands share. */
#pragma once

#include "audit/store/log.h"
#include "audit/verify/verify.h"
#include "programs/sealcell/cli/command.h"

extern const struct command audit_report_command, audit_verifier_command;
extern const struct command audit_log_command, audit_show_command, audit_verify_command;
extern const struct command audit_key_command, audit_rotate_command, audit_archive_command;
extern const struct command audit_keygen_command, audit_init_command, audit_erase_command;
extern const struct command audit_receipt_command, audit_prove_command;

/* For writing, but it never creates a log. */
int audit_open_log(const struct invocation *invocation, struct audit_log **log, struct error *err);

int audit_open_store(const struct invocation *invocation, struct store *store, struct error *err);
/* As that, but before the first task it says so and returns 0; 1 where the store is open. */
int audit_open_store_if_any(const struct invocation *invocation, struct store *store,
                            struct error *err);
/* The checkpoint in the file that an option names; `note` is NULL where it was not given. */
int audit_read_checkpoint(const struct invocation *invocation, const char *option,
                          const char **note, struct error *err);

/* The file that an option names, or stdin for "-". */
int audit_open_input(const struct invocation *invocation, const char *option, struct error *err);

/* All but `since`, from --key, --export, --checkpoint and --archive. The caller closes export_fd.
 */
int audit_read_request(const struct invocation *invocation, struct verify_request *request,
                       struct error *err);
/* audit_verify, with advice for a reviewer who has no state folder. */
int audit_verify_request(const struct verify_request *request, struct verdict *out,
                         struct error *err);

/* The members that a log's verdict and a fleet's node have in common. */
json_t *audit_verdict_as_json(const struct verdict *verdict, bool is_sound);
/* NULL if the times are in order. */
const char *audit_backward_times_note(struct arena *arena, const struct verdict *verdict);
void audit_print_concerns(const struct verdict *verdict, const char *node);   /* or a NULL node */
void audit_print_erasures(const struct erasures *erasures, const char *node); /* likewise */
/* A verdict's `damage`, as JSON and as a line of text. `record` may be NO_RECORD. */
json_t *audit_damage_as_json(const char *kind, uint64_t record, const char *message);
void audit_print_damage(const char *kind, uint64_t record, const char *message);
/* Returns the exit status. It uses the request's `key` and `trust`. */
int audit_verify_receipt(const struct invocation *invocation, const struct verify_request *request);

/* Prints {"name":[...]} an item at a time, so that no listing is held in memory. */
struct json_stream {
    const char *name;
    size_t count;
    json_t *more; /* members to follow the list; borrowed, and may be NULL */
};
void json_stream_add(struct json_stream *stream, const json_t *item);
/* Ends the object, with an "error" member where `err` is not NULL; returns the exit status. */
int json_stream_end(const struct json_stream *stream, const struct error *err);
