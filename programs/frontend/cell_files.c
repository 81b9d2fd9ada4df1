/* A cell's files. The query goes to its supervisor as it is, and is checked there. */
#include "programs/frontend/cell_call.h"
#include "programs/frontend/frontend.h"

static void forward(struct http_conn *http_conn, const char *name, const char *type)
{
    const struct http_exchange *now = &http_conn->now;
    json_t *args = json_copy(now->parameters);
    if (now->path)
        json_object_set_new(args, "path", json_text(now->path));
    cell_call_forward(http_conn,
                      (struct forwarded_call){name, args, type, .streams_body = now->streams_body});
}

void cells_read_file(struct http_conn *http_conn)
{
    forward(http_conn, "read", BYTES_TYPE);
}

void cells_write_file(struct http_conn *http_conn)
{
    forward(http_conn, "write", NULL);
}

void cells_delete_file(struct http_conn *http_conn)
{
    forward(http_conn, "delete", NULL);
}

void cells_list_files(struct http_conn *http_conn)
{
    forward(http_conn, "list", NULL);
}

void cells_stat_file(struct http_conn *http_conn)
{
    forward(http_conn, "stat", NULL);
}

void cells_move_file(struct http_conn *http_conn)
{
    forward(http_conn, "move", NULL);
}

void cells_make_dir(struct http_conn *http_conn)
{
    forward(http_conn, "mkdir", NULL);
}

void cells_pack_dir(struct http_conn *http_conn)
{
    forward(http_conn, "pack", TAR_TYPE);
}

void cells_unpack_dir(struct http_conn *http_conn)
{
    forward(http_conn, "unpack", NULL);
}

void cells_watch_dir(struct http_conn *http_conn)
{
    forward(http_conn, "watch", "application/x-ndjson");
}
