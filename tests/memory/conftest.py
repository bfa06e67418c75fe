from tests.support.runtime import start

__all__ = ["start"]
