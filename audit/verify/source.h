/* The two places a log is verified from. Both return as the functions of chain.h do. */
#pragma once

#include "audit/store/store.h"
#include "audit/verify/chain.h"

int verify_store(struct chain *chain, struct store *store, struct error *err);
/* Without a checkpoint, the file must end with an archive. */
int verify_export(struct chain *chain, int fd, const char *note, struct error *err);
