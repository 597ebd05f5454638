from tests.trained import plant, trained, trained_once  # noqa: F401
