import pytest
from oracles.clusters import eventually, leftovers, local_client


@pytest.fixture(scope="package")
def shared_client():
    with local_client() as client:
        yield client


@pytest.fixture
def client(shared_client):
    """The current client. Every test that has it also checks that its fits clear up."""
    with shared_client.as_current():
        yield shared_client
    assert eventually(lambda: not leftovers(shared_client)), leftovers(shared_client)
