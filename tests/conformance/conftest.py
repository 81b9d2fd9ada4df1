import secrets
import subprocess

import pytest

pytest.register_assert_rewrite("support.box", "support.terminal")

from support.backends import BACKENDS, in_its_suite  # noqa: E402
from support.box import Box  # noqa: E402
from support.internet import Internet  # noqa: E402
from support.network import Network  # noqa: E402


@pytest.fixture(params=[in_its_suite(each.name, each) for each in BACKENDS])
def backend(request):
    return request.param


@pytest.fixture
def box(backend):
    box = Box(backend)
    yield box
    box.close()


@pytest.fixture
def neighbour(backend):
    """For a second task, beside the one under test."""
    box = Box(backend)
    yield box
    box.close()


@pytest.fixture
def secret():
    return secrets.token_hex(16)


@pytest.fixture
def canary(box, secret):
    """A file outside the task that any user may read and write."""
    path = box.make_folder("outside") / "canary"
    path.write_text(secret)
    path.chmod(0o666)
    return path


@pytest.fixture
def canary_holder(canary):
    """The pid of a process that works in the canary's folder, with the canary as its stderr."""
    with canary.open("r+") as file:
        holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stderr=file, cwd=canary.parent)
    with holder:
        yield holder.pid


@pytest.fixture(scope="session")
def network():
    network = Network()
    yield network
    network.close()


@pytest.fixture(scope="session")
def session_internet():
    internet = Internet()
    yield internet
    internet.close()


@pytest.fixture
def internet(session_internet, box):
    """Mocks that have seen nothing yet. From here on, the box's tasks start among them."""
    session_internet.reset()
    session_internet.admit(box)
    return session_internet


# The proxy's own logic is the same on any kernel, and is slow under emulation. So guests run
# test_egress_boundary.py, which is about the kernel, and only this sample of these modules.
PROXY_LOGIC = {
    f"test_{name}.py"
    for name in ("credentials", "egress", "egress_caps", "egress_clients", "egress_examples")
}
SAMPLE_FOR_GUESTS = {
    "test_a_name_at_a_non_public_address_needs_the_line_that_the_denial_gives",
    "test_each_hop_of_a_redirect_is_judged",
    "test_only_allowed_names_are_asked_of_the_name_server",
    "test_a_client_fetches_pages",
    "test_git_pushes_with_an_injected_password",
    "test_plain_tcp_works_where_the_server_speaks_first_and_last",
    "test_the_secret_and_the_authoritys_key_are_nowhere_to_be_read",
    "test_recovery_revokes_the_lease_of_a_killed_supervisor",
}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in PROXY_LOGIC and item.originalname not in SAMPLE_FOR_GUESTS:
            item.add_marker(pytest.mark.only_on("native"))
