/* Each backend's table of functions. The runtime gets them only from backend_find. */
#pragma once

#include "backends/backend.h"

extern const struct backend process_backend, namespace_backend, microvm_backend, gvisor_backend;
