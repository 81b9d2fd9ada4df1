/*
 * What a caller sends: task and cell requests, and MCP's messages.
 *
 * Paths must stay in the workspace, and the answers must be the same however the bytes are split.
 */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fs/fd.h"
#include "base/text.h"
#include "runtime/cell/cell.h"
#include "runtime/mcp/rpc.h"
#include "runtime/mcp/tools.h"
#include "tests/fuzz/fuzz.h"

static int incoming, outgoing;

static void check_inside_workspace(const char *path)
{
    REQUIRE(*path != '/');
    for (struct slice rest = slice_of(path); rest.length;)
        REQUIRE(!slice_equals(slice_split(&rest, '/'), ".."));
}

static void check_request(int result, const struct request *request, const struct error *err)
{
    if (result < 0) {
        REQUIRE(err->code && *err->message);
        return;
    }
    check_inside_workspace(request->cwd);
    LIST_EACH (file, request->inputs.files)
        check_inside_workspace(file->path);
    LIST_EACH (pattern, request->artifacts.patterns)
        check_inside_workspace(*pattern);
    LIST_EACH (variable, request->env)
        REQUIRE(*variable->name && !strchr(variable->name, '=') &&
                !text_starts_with(variable->name, "SEALCELL_"));
    REQUIRE(!request->task_id || (*request->task_id != '.' && !strchr(request->task_id, '/')));
    for (enum limit_id id = 0; id < LIMIT_COUNT; id++)
        REQUIRE(!request->limits[id].set ||
                limit_check_range(id, request->limits[id].value, &(struct error){0}) == 0);
}

static void read_task(struct slice text)
{
    AUTO_ARENA struct arena arena = {0};
    struct request request;
    struct error err = {0};
    int result = request_parse(&arena, "request", text.at, text.length, &request, &err);
    check_request(result, &request, &err);
    REQUIRE(result < 0 || *request.argv[0]);
}

static void read_cell(struct slice text)
{
    AUTO_ARENA struct arena arena = {0};
    struct request request;
    struct error err = {0};
    check_request(request_parse_cell(&arena, "request", text.at, text.length, &request, &err),
                  &request, &err);
}

static void call_tool(void *rpc, const struct rpc_message *message)
{
    const struct tool *tool = tool_find(json_get_string(message->params, "name"));
    json_t *arguments = json_object_get(message->params, "arguments");
    AUTO_BUFFER struct buffer body = {0};
    struct error err = {0};
    if (tool && tool_make_ipc_msg(tool, arguments, &(struct cell_traits){0}, &body, &err) == 0 &&
        text_equal(tool->call, "exec"))
        read_task(bytes_of(&body));
    if (message->id)
        rpc_answer(rpc, message->id,
                   json_pack("[o, o]", json_bytes(buffer_text(&body), body.length),
                             json_message(err.message)));
}

static void converse(struct slice input, size_t largest_piece, struct buffer *answers)
{
    struct rpc rpc = {incoming, outgoing};
    refill(outgoing, BYTES(""));
    while (input.length) {
        refill(incoming, take_piece(&input, largest_piece));
        rpc_read(&rpc, call_tool, &rpc);
    }
    REQUIRE(!rpc.has_ended);
    buffer_free(&rpc.line);
    REQUIRE(lseek(outgoing, 0, SEEK_SET) == 0 && fd_read_all(outgoing, 1 << 30, answers) == 0);
}

static void read_messages(struct slice input)
{
    AUTO_BUFFER struct buffer whole = {0};
    AUTO_BUFFER struct buffer split = {0};
    converse(input, 64 * 1024, &whole);
    converse(input, 1 + input.length / 3, &split);
    REQUIRE(same_bytes(bytes_of(&whole), bytes_of(&split)));
    for (struct slice rest = bytes_of(&whole); rest.length;) {
        struct slice line = slice_split(&rest, '\n');
        AUTO_JSON *answer = json_loadb(line.at, line.length, JSON_ALLOW_NUL, NULL);
        REQUIRE(answer && !json_is_null(json_object_get(answer, "id")));
        REQUIRE(!json_object_get(answer, "result") != !json_object_get(answer, "error"));
    }
}

part *const parts[] = {read_task, read_cell, read_messages, NULL};

void prepare(void)
{
    incoming = memfd_create("incoming", MFD_CLOEXEC);
    outgoing = memfd_create("outgoing", MFD_CLOEXEC);
    seed_files(read_task, "{examples/requests/*,tests/fuzz/seeds/task}.json");
    seed_files(read_cell, "tests/fuzz/seeds/cell.json");
    seed_files(read_messages, "tests/fuzz/seeds/mcp.jsonl");
}
