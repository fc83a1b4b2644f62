import pytest

import outside_servers
from browser import Tab, chromium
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


# Playwright keeps an event loop running, which other modules' tests could not live with.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser, team):
    """It asks for the team so as to be closed before that server is."""
    tab = Tab(browser)
    yield tab
    tab.page.context.close()
    assert tab.errors == []
