import pytest

from support.gate import Project


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
