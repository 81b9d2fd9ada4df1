/* The exit status of sealcell-probe. */
#pragma once

enum probe_status {
    PROBE_EXCEEDED = 10, /* it got more than the amount */
    PROBE_REFUSED,
    PROBE_BROKEN /* it failed for another reason than the limit */
};
