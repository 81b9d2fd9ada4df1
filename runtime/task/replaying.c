#include "runtime/task/replaying.h"

#include <unistd.h>

#include "runtime/replay/replay.h"

void replay_prepare(struct task *task)
{
    const struct replay *replay = task->request->replay;
    if (replay)
        task->egress.tape = (struct egress_tape){json_object_get(replay->contents, "placeholders"),
                                                 replay->tape, .replays = true};
}

int replay_stage(struct task *task, struct error *err)
{
    struct replay *replay = task->request->replay;
    const char *tree = replay ? json_get_string(replay->contents, "workspace") : NULL;
    struct workspace workspace;
    if (!tree)
        return 0;
    if (task->backend->open_workspace(task->sandbox, &workspace, err) < 0)
        return -1;
    input_act_as_task(&workspace, true);
    int result = replay_unpack_tree(replay, tree, workspace.dir, task->signals, err);
    input_act_as_task(&workspace, false);
    return result;
}
