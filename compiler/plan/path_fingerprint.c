/*
 * A plan depends on which files its paths named on the host. A sandbox that was prepared ahead of
 * time can outlive that, so a fingerprint of those files detects the change.
 */
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "compiler/etc/view.h"
#include "compiler/plan/steps.h"

static void add_text(struct digest *digest, const char *text)
{
    digest_add(digest, text, strlen(text) + 1);
}

/* With the birth time, since a file that is removed and made again may get the same inode. */
static void add_file(struct digest *digest, const char *path)
{
    struct statx status = {0};
    statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &status);
    const uint64_t identity[] = {status.stx_dev_major, status.stx_dev_minor, status.stx_ino,
                                 (uint64_t)status.stx_btime.tv_sec, status.stx_btime.tv_nsec};
    add_text(digest, path);
    digest_add(digest, identity, sizeof identity);
}

void plan_path_fingerprint(const struct plan *plan, char out[SHA256_HEX_SIZE])
{
    struct digest digest;
    digest_begin(&digest);
    LIST_EACH (grant, plan->grants) {
        const uint32_t terms[] = {grant->rights, grant->mode, grant->uid, grant->gid};
        add_file(&digest, grant->path);
        digest_add(&digest, terms, sizeof terms);
    }
    LIST_EACH (denied, plan->denied) {
        const bool terms[] = {denied->is_dir, denied->is_missing};
        add_file(&digest, denied->path);
        digest_add(&digest, terms, sizeof terms);
    }
    LIST_EACH (alias, plan->aliases) {
        add_text(&digest, alias->path);
        add_text(&digest, alias->target);
    }
    LIST_EACH (link, plan->home.links)
        add_text(&digest, link->target);
    digest_end(&digest, out);
}

bool plan_matches_path_fingerprint(const struct plan *plan, const char *path_fingerprint)
{
    AUTO_ARENA struct arena arena = {0};
    struct diagnostics diags = {.arena = &arena};
    struct plan fresh = {.arena = &arena,
                         .policy = plan->policy,
                         .target = plan->target,
                         .network.is_on = plan->network.is_on};
    char found[SHA256_HEX_SIZE];
    if (plan->target.etc && !plan->target.rootfs && !etc_view_matches_host_files(plan->target.etc))
        return false;
    plan_paths(&fresh, &diags);
    if (plan->policy->workspace_is_home)
        plan_make_workspace_home(&fresh, &diags);
    plan_path_fingerprint(&fresh, found);
    return diags.error_count == 0 && text_equal(found, path_fingerprint);
}
