"""A store of each kind, for the tests that must hold on both."""

from contextlib import closing

import pytest

from apportion_controller.store.log import Store


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/log.db"
    server = request.getfixturevalue("postgresql")
    return server.url(server.new_database())


@pytest.fixture
def store(url):
    with closing(Store(url, create=True)) as opened:
        yield opened
