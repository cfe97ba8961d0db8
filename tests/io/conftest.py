from table_fixtures import *  # noqa: F403
