#include "compiler/explain/changed_settings.h"

#include <limits.h>
#include <stdlib.h>

#include "compiler/etc/shipped.h"
#include "compiler/plan/environment.h"
#include "compiler/plan/etc.h"
#include "compiler/policy/text.h"

void advise_on_changed_settings(const struct plan *plan, const char *program, struct buffer *hint)
{
    AUTO_ARENA struct arena arena = {0};
    AUTO_BUFFER struct buffer rules = {0};
    char file[PATH_MAX];
    program = find_program(&arena, plan_search_path(plan), program);
    if (!program || *program != '/' || !realpath(program, file))
        return;
    etc_entry_list changed = plan_changed_etc_files(plan);
    LIST_EACH (entry, changed)
        if (package_family_owns(entry->package, file))
            buffer_printf(&rules, "%s%s", rules.length > 0 ? "; " : "",
                          suggested_rule_text(&arena, PATH_READ, entry->path));
    if (rules.length > 0)
        buffer_printf(hint,
                      "%sthe program's settings in /etc were changed on this host, and the task "
                      "does not see the changes; if they hold no secret, add: filesystem { %s }",
                      hint->length > 0 ? ". Also, " : "", rules.data);
}
