/* The erasures of a verdict, as text. */
#include <inttypes.h>

#include "base/text.h"
#include "programs/sealcell/audit/audit.h"
#include "programs/sealcell/cli/output.h"

static void print_erasure(const json_t *erasure)
{
    const char *tenant = json_get_string(erasure, "tenant");
    const json_t *uid = json_object_get(json_object_get(erasure, "caller"), "uid");
    AUTO_BUFFER struct buffer line = {0};
    buffer_puts(&line, json_get_string(erasure, "task"));
    if (!text_equal(tenant, "default"))
        buffer_printf(&line, " of tenant %s", tenant);
    buffer_printf(&line, " (record %" PRId64 ", %.19sZ", json_get_integer(erasure, "record"),
                  json_get_string(erasure, "time"));
    if (json_is_number(uid))
        buffer_printf(&line, ", by uid %.0f", json_number_value(uid));
    cli_print_line(stdout, "  %s): %s", line.data, json_get_string(erasure, "reason"));
}

void audit_print_erasures(const struct erasures *erasures, const char *node)
{
    size_t listed = json_array_size(erasures->listed);
    if (erasures->count == 0)
        return;
    cli_print_line(stdout, "%" PRIu64 " erasure%s%s%s:", erasures->count,
                   erasures->count == 1 ? "" : "s", node ? " on " : "", node ? node : "");
    for (size_t i = 0; i < listed && i < MAX_LISTED_TASKS; i++)
        print_erasure(json_array_get(erasures->listed, listed - 1 - i));
    if (erasures->count > MAX_LISTED_TASKS)
        printf("  and %" PRIu64 " more; see 'sealcell audit log'\n",
               erasures->count - MAX_LISTED_TASKS);
}
