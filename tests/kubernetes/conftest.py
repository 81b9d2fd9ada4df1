import pytest
from cluster import nodes

from .deployment import EXAMPLES, Site, kubectl, run, service_pod


@pytest.fixture(scope="session", autouse=True)
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run(EXAMPLES / "make-site.sh", folder)
    kubectl("apply", "-k", folder)
    for node in nodes.NAMES:
        service_pod(node)
    run(EXAMPLES / "collect-keys.sh", folder / "trusted-keys.txt")
    return Site(folder)
