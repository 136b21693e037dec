from functools import partial

import pytest
from store_helpers import create_profile, store_limits


@pytest.fixture
async def set_limits(db, store_settings):
    """Creates the default profile, and returns a function that stores the `workspace` and `user` quotas."""
    await create_profile(db)
    return partial(store_limits, store_settings)
