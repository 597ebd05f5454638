"""Waiting for new data without holding a worker."""

import asyncio
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from airflow.sdk import Context
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from salvage.airflow.base import DatasetOperator, connections, no_retry_on_bad_input, output_of
from salvage.dataset import Dataset
from salvage.errors import InputError

if TYPE_CHECKING:
    from salvage.pipeline.watching import Watch


def watch_of(dataset: Dataset, reader: str) -> "Watch":
    from salvage.pipeline.watching import Watch

    return Watch(dataset, output_of(dataset), connections(), reader)


class NewDataTrigger(BaseTrigger):
    """Fires when the source has a new state, or has been silent for longer than `max_age`."""

    def __init__(self, settings: dict[str, Any], reader: str, poke_interval: float) -> None:
        super().__init__()
        self.settings = settings
        self.reader = reader
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        arguments = {"settings": self.settings, "reader": self.reader, "poke_interval": self.poke_interval}
        return f"{__name__}.{type(self).__name__}", arguments

    async def run(self) -> AsyncIterator[TriggerEvent]:
        # Sleeping first keeps a silent feed to one alert for each interval.
        await asyncio.sleep(self.poke_interval)
        # Before Airflow 3.2.2, fetching a connection from a thread of asyncio's own stops every trigger.
        while not await sync_to_async(self._needs_the_task, thread_sensitive=False)():
            await asyncio.sleep(self.poke_interval)
        yield TriggerEvent(True)

    def _needs_the_task(self) -> bool:
        try:
            return any(watch_of(Dataset.parse(self.settings), self.reader).look())
        except Exception:
            # The task looks again. A fault that lasts then fails it with its own message.
            self.log.exception("Could not look at the source")
            return True


class NewDataSensor(DatasetOperator):
    """Succeed once for each new state of the source, and fail when it is silent for longer than `max_age`.

    It takes the arguments of IngestOperator, and waits in the triggerer.

    :param poke_interval: seconds between looks.
    """

    def __init__(self, *, poke_interval: float = 60, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.poke_interval = poke_interval

    def work(self, context: Context, has_waited: bool = False) -> str:
        dataset = self.resolve(context)
        reader = f"{self.dag_id}.{self.task_id}"
        watch = watch_of(dataset, reader)
        seen, alert = watch.look()
        if seen is None:
            if alert and has_waited:
                raise InputError(alert)
            settings = dataset.model_dump(mode="json", exclude_defaults=True)
            self.defer(trigger=NewDataTrigger(settings, reader, self.poke_interval), method_name="resume")
        watch.mark_handled(seen)
        return seen.name

    def resume(self, context: Context, event: Any = None) -> str:
        with no_retry_on_bad_input():
            return self.work(context, has_waited=True)
