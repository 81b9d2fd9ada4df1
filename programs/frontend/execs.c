/* A cell's commands. Its supervisor keeps them, so each route is one call. */
#include "programs/frontend/cell_call.h"
#include "programs/frontend/frontend.h"

void cells_exec(struct http_conn *http_conn)
{
    if (submission_is_within_caps(http_conn) && cells_find_open(http_conn) &&
        tenant_may_begin(http_conn))
        cell_call_forward(http_conn, (struct forwarded_call){"exec", .sends_body = true});
}
