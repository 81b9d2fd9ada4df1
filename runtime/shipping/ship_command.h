/* One run of the operator's shipping command. */
#pragma once

#include "runtime/shipping/shipping.h"

/* Ends the command's whole process group. A failure quotes the last of what it printed. */
int ship_command_run(const struct shipping *shipping, struct shipment *shipment, struct error *err);
