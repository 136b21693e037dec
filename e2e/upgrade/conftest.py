import pytest

from upgrade.scenario import run_upgrade


@pytest.fixture(scope="package")
def upgrade(released_tree, tmp_path_factory):
    with run_upgrade(released_tree, tmp_path_factory.mktemp("upgrade")) as completed_upgrade:
        yield completed_upgrade
