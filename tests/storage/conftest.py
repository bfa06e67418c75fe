import pytest

# Their checks should fail with the values in view, as a test's own do.
pytest.register_assert_rewrite("tests.chaos.scenario", "tests.storage.journals")
