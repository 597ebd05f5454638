from tests.scoring.mill import mill, mill_once, strength_model  # noqa: F401
from tests.trained import plant, trained, trained_once  # noqa: F401
