/* Making a recording into a request and a policy again. Every object is checked against the log. */
#pragma once

#include "runtime/replay/mapping.h"
#include "runtime/replay/recording_store.h"
#include "runtime/request/request.h"

struct replay {
    struct recording_store recording_store;
    int dir;
    struct objects objects;
    const char *original, *sha256;
    json_t *contents;

    int tape;           /* the proxy adds its report to the end */
    uint64_t tape_size; /* before that */
    int outputs[2];     /* the recorded stdout and stderr */
    struct mapping input;

    struct request request;
    const struct policy *policy;
    struct limit limits[LIMIT_COUNT];
};

#define REPLAY_NONE                                                                                \
    ((struct replay){RECORDING_STORE_NONE, -1, OBJECTS_NONE, .tape = -1, .outputs = {-1, -1}})
#define AUTO_REPLAY __attribute__((cleanup(replay_free)))
void replay_free(struct replay *replay);

/* Without `output`, the artifacts last only until replay_free. */
int replay_load(struct replay *replay, struct arena *arena, const char *original,
                const char *output, struct error *err);
/* Writes a recorded tree into the folder `root`. Input on `interrupt` stops it. */
int replay_unpack_tree(struct replay *replay, const char *tree, int root, int interrupt,
                       struct error *err);
