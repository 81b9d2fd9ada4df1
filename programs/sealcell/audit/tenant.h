/* One tenant's export: making it, and telling a reviewer what a verified one shows. */
#pragma once

#include "programs/sealcell/audit/audit.h"

/* `sealcell audit export --tenant`. Returns the exit status. */
int audit_export_tenant(const struct invocation *invocation);

/* These take a sound verdict on a tenant's export. */
json_t *audit_tenant_export_as_json(const struct verdict *verdict);
/* Sentences that say how far the export is shown to be complete. */
string_list audit_tenant_export_notes(struct arena *arena, const struct verdict *verdict);
void audit_print_tenant_export_notes(const struct verdict *verdict);
