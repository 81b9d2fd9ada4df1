#include "base/fs/boot_id.h"

#include <fcntl.h>

#include "base/fs/fd.h"

int boot_id_read(char out[BOOT_ID_SIZE], struct error *err)
{
    if (file_read_small(AT_FDCWD, "/proc/sys/kernel/random/boot_id", out, BOOT_ID_SIZE) < 0)
        return error_errno(err, "cannot read the boot id; is /proc mounted?");
    return 0;
}
