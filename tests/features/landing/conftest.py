import pytest

from tests.features.landing.project import Project


@pytest.fixture
def project(rig):
    return Project(rig)
