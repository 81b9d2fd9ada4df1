from e2e.e2b.conftest import backend  # noqa: F401
from support.e2b_rig import e2b_fixture  # noqa: F401
