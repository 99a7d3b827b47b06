"""Puts the engine and all that runs beside it together, for the server and the Gate alike."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from router.engine.engine import Engine
from router.engine.tasks import BackgroundTasks
from router.labels.monitor import Monitor
from router.reviews.service import ReviewService
from router.reviews.webhook import receiver
from router.runtime.dispatch import Dispatcher
from router.runtime.loaded import LoadedConfig, read_canaries
from router.runtime.observers import Observers
from router.runtime.reload import Reloader, ReloadSignal
from router.store.store import Store
from router.upstream.client import Client

if TYPE_CHECKING:
    from router.runtime.tracing import Tracing

log = logging.getLogger(__name__)

_TRACING_VARIABLES = (
    "OTEL_TRACES_EXPORTER",
    "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
    "OTEL_EXPORTER_OTLP_ENDPOINT",
)


@dataclass(frozen=True, slots=True, repr=False)
class Runtime:
    """The parts of a running Demur that a front end needs."""

    dispatcher: Dispatcher
    store: Store
    monitor: Monitor
    review_service: ReviewService
    reloader: Reloader


@asynccontextmanager
async def assemble(
    loaded: LoadedConfig,
    store: Store,
    environ: Mapping[str, str],
    observers: Observers,
    *,
    shadow_everything: bool = False,
    reload: ReloadSignal | None = None,
) -> AsyncIterator[Runtime]:
    """Run in the current event loop. Raises DemurError.

    Leaving the block stops the background tasks and hands their last writes to the store, which
    the caller then closes.
    """
    config = loaded.config
    webhook = receiver(config.reviews.webhook, environ)
    async with AsyncExitStack() as stack:
        client = Client(int(config.limits.reply_mib * 2**20))
        stack.push_async_callback(client.close)
        await client.prepare(loaded.called)

        if tracing := _start_tracing():
            stack.push_async_callback(asyncio.to_thread, tracing.close)
        tasks = BackgroundTasks()
        monitor = Monitor(
            config, store, client, tasks, observers.labels, read_canaries, observers.charges
        )
        stack.push_async_callback(monitor.close)
        review_service = ReviewService(store, monitor, config.reviews, webhook)
        engine = Engine(
            client,
            store,
            review_service.escalations,
            [monitor, observers, *filter(None, [tracing])],
            shadow_everything=shadow_everything,
        )
        stack.push_async_callback(engine.close)
        stack.push_async_callback(tasks.close)
        reloader = Reloader(loaded, engine, monitor, observers, store, client)
        await reloader.start(tasks, reload, environ)
        await review_service.open(tasks)
        await engine.open(tasks)
        dispatcher = tracing.dispatcher(engine) if tracing else Dispatcher(engine)
        yield Runtime(dispatcher, store, monitor, review_service, reloader)


def _start_tracing() -> "Tracing | None":
    """None unless the process's standard OTEL_* variables ask for traces."""
    asked = next(filter(None, map(os.environ.get, _TRACING_VARIABLES)), "none")
    if asked.strip() == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    # A cluster may set these for every pod, so Demur must start whatever they say.
    try:
        from router.runtime.tracing import Tracing

        return Tracing()
    except ModuleNotFoundError as error:
        log.warning("OTEL_* asks for traces, and none are sent: %s. Install demur[otel].", error)
    except ValueError as error:
        log.warning("OTEL_* asks for traces, and none are sent, as a setting is wrong: %s", error)
    return None
