/* The service's front, with one tenant and no foreman, so that nothing ever runs. */
#pragma once

#include "tests/fuzz/fuzz.h"

void prepare_frontend(void);
/* The input is what a client sends on one connection. */
part call_frontend;
