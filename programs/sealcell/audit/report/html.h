/* Text from a log or a file's name gets onto the report's page only through HTML(). */
#pragma once

#include "programs/sealcell/audit/report/report.h"

/* Each $ in the markup takes the next text, escaped. */
void html_append(struct buffer *page, const char *markup, const char *const *texts);
/* Text of many lines, escaped, as a <pre>. */
void html_append_lines(struct buffer *page, const char *text);

#define HTML(page, markup, ...) html_append(page, markup, (const char *const[]){__VA_ARGS__})
#define FACT "<div><dt>$</dt><dd>$</dd></div>\n"
#define CODE_FACT "<div><dt>$</dt><dd><code>$</code></dd></div>\n"

/* These give text, in the report's arena. */
const char *report_number(const struct report *report, uint64_t value);
const char *report_counted(const struct report *report, uint64_t count, const char *noun);
const char *report_time(const struct report *report, const char *timestamp);  /* to the second */
const char *report_anchor(const struct report *report, const json_t *fields); /* of a task */
/* Follows a task's name, in a fleet's report. */
void report_append_node(const json_t *fields, struct buffer *page);
