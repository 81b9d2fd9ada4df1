/* /v1/cells/ID/files */
#include "programs/frontend/cell_call.h"
#include "programs/frontend/frontend.h"

static json_t *path_args(const char *path)
{
    return json_pack("{s:o}", "path", json_text(path ? path : ""));
}

void cells_read_file(struct http_conn *http_conn)
{
    cell_call_forward(http_conn,
                      (struct forwarded_call){"read", path_args(http_conn->now.path), BYTES_TYPE});
}

void cells_write_file(struct http_conn *http_conn)
{
    cell_call_forward(http_conn, (struct forwarded_call){"write", path_args(http_conn->now.path),
                                                         .sends_body = true});
}

void cells_list_files(struct http_conn *http_conn)
{
    const char *path = json_get_string(http_conn->now.parameters, "path");
    cell_call_forward(http_conn, (struct forwarded_call){"list", path_args(path)});
}
