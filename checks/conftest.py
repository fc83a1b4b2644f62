import pytest

import outside_servers
from team import Team


@pytest.fixture
def team(tmp_path):
    team = Team(tmp_path)
    yield team
    team.close()


@pytest.fixture
def service():
    with outside_servers.json_service() as service:
        yield service
