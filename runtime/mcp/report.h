/* The tool results that a model sees. Each is kept short, since it takes up the model's context. */
#pragma once

#include "runtime/ipc/ipc_msg.h"

/* These return a new result of tools/call. */
json_t *report_text(const struct buffer *text, bool is_error);
json_t *report_error(const char *message);
json_t *report_run(const json_t *arguments, const struct ipc_msg *answer);
json_t *report_read(const json_t *arguments, const struct ipc_msg *answer);
json_t *report_write(const json_t *arguments, const struct ipc_msg *answer);
json_t *report_list(const json_t *arguments, const struct ipc_msg *answer);

/* Appends each string of the array to a result, as a block of its own. */
void report_add_notes(json_t *result, const json_t *notes);

/* report_cell_end starts with this if it is so, and nothing may be put before it. */
#define REPORT_UNSAVED "The changes to the workspace were not saved"

/* Why a cell ended and what is lost, from its result object, which may be NULL. */
void report_cell_end(const json_t *result, bool has_project, struct buffer *out);
/* The stdout and stderr of an answer or a result object. */
void report_output(const json_t *answer, struct buffer *out);
/* Whether a named workspace has a checkpoint for the next cell to start from. */
bool result_leaves_checkpoint(const json_t *result);
