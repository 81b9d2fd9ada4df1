/* Asking witnesses to cosign a checkpoint, by C2SP tlog-witness. The signing key is never loaded.
 */
#pragma once

#include "audit/witness/policy.h"
#include "runtime/shipping/shipping.h"

/* Reads the trust file, and requires that the witnesses which have a URL can make a quorum. */
int witnesses_read(const struct shipping *shipping, struct trust_policy *out, struct error *err);
/* Stores each valid cosignature, and then fails unless those who answered are a quorum. */
int witnesses_cosign(const struct shipping *shipping, struct shipment *shipment, struct error *err);
