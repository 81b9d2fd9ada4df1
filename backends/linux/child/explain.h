/*
 * Why this host refused a namespace or a mount. Each adds the remedy to an error that has an
 * errno, and returns -1. They allocate nothing, so init may call them.
 */
#pragma once

#include "base/error.h"

/* For a failure to make a namespace, or to use the capabilities that it should have given. */
int namespaces_explain(struct error *err);
int fresh_proc_explain(struct error *err);
