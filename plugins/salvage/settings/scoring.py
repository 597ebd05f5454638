"""How rows are scored."""

from typing import Self

from pydantic import Field, model_validator

from salvage.settings.base import Settings, Share
from salvage.settings.source import Feed


class Scoring(Settings):
    source: str | None = Field(default=None, min_length=1)
    """Where the rows to score are, if not in the Dataset's source."""
    floor: float = Field(default=0, ge=0, le=100)
    """Rows of lower confidence are flagged for review too, whichever sensors they lack."""
    min_mean_confidence: float | None = Field(default=None, ge=0, le=100)
    """A batch of lower mean confidence is not published."""
    max_review_share: Share | None = None
    """A batch with a larger share of rows under review is not published."""

    @model_validator(mode="after")
    def _source_holds_no_secret(self) -> Self:
        if self.source:
            Feed(source=self.source)
        return self
