"""Profiles that were promoted over a route's file, kept in the store for every replica to follow.

A promotion is made over one revision of the file, and serves only where that revision is loaded.
So deploying a new file ends it, and what serves follows from the file and the store alone.

Loading the old file again brings back what was promoted over it. Commands use the profile that
serves, and say if it is a promoted one, if the store cannot be read, or if a server that ran in the
last 30 s had loaded another revision of the file.
"""

import asyncio
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from json import detect_encoding
from pathlib import Path

from router.config.profile_file import decode_profile
from router.config.schema import Config
from router.config.values import is_redis
from router.encoder.encoder import load_encoder
from router.errors import ProfileError, StoreError
from router.labels.store import learning_stream
from router.learning.events import Promoted, to_json
from router.policy.policy import Policy
from router.store.open import open_store
from router.store.store import Store
from router.value import value_object

MOST_KEPT = 10
LOADED_SECONDS = 30
"""For how long a server's word on which file it has loaded is believed."""

_STACKS, _PROFILES, _LOADED = "promotions", "promoted_profiles", "loaded_profiles"


class NothingToRollBack(ProfileError):
    pass


@value_object
class Promotion:
    """Stored by these names, so they must not change."""

    key: str
    """Of the profile's own document."""
    revision: str
    time: float


def fitted(config: Config, route: str, content: bytes, origin: str) -> Policy:
    """The route's policy under a profile that is not its own file. Raises ProfileError."""
    try:
        profile = decode_profile(content)
    except ProfileError as error:
        raise ProfileError(f"{origin}: {error}") from None
    try:
        policy = Policy(config.routes[route].settings(), profile)
    except ProfileError as error:
        raise ProfileError(f"{origin}: does not fit the route {route}: {error}") from None
    load_encoder(config, route, profile, origin)
    return policy


class Promotions:
    """Those of one route, over one revision of its file or over none. Methods raise StoreError."""

    def __init__(self, store: Store, route: str, over: str | None) -> None:
        self._store = store
        self._route = route
        self._over = over
        self._key = f"{over or 'none'}:{route}"

    async def stack(self) -> list[Promotion]:
        """Oldest first. The last one serves."""
        return (await self._read())[0]

    async def latest(self) -> Promotion | None:
        return next(reversed(await self.stack()), None)

    async def policy(self, config: Config, promotion: Promotion) -> Policy:
        """Certified off the event loop. Raises ProfileError."""
        found = await self._store.get(_PROFILES, promotion.key)
        if found is None:
            raise ProfileError(
                f"The promoted profile {promotion.revision} of the route {self._route} is no "
                "longer in the store. Run `demur profile rollback`, and promote it again."
            )
        origin = f"The promoted profile {promotion.revision} (`demur profile rollback` removes it)"
        return await asyncio.to_thread(fitted, config, self._route, found.value.encode(), origin)

    async def promote(self, content: bytes, policy: Policy) -> bool:
        """`policy` is what `fitted` made of it. False if that revision serves already."""
        revision = policy.revision
        assert revision is not None, "it was made from a profile"
        while True:
            stack, version = await self._read()
            if revision == (stack[-1].revision if stack else self._over):
                return False
            new = Promotion(secrets.token_hex(12), revision, time.time())
            await self._store.put(_PROFILES, new.key, content.decode(detect_encoding(content)))
            if await self._write([*stack, new][-MOST_KEPT:], version, stack):
                return True
            await self._store.delete(_PROFILES, new.key)

    async def roll_back(self) -> str | None:
        """Undo the latest promotion. Returns the revision that serves instead."""
        while True:
            stack, version = await self._read()
            if not stack:
                raise NothingToRollBack(
                    f"The route {self._route} has no promotion to undo. To change its profile "
                    "file, replace the file and send the server SIGHUP."
                )
            if await self._write(stack[:-1], version, stack):
                return stack[-2].revision if len(stack) > 1 else self._over

    def note_loaded(self) -> None:
        """For a server, so that commands can tell when the file has changed under it."""
        self._store.put_later(_LOADED, self._route, self._over, ttl=LOADED_SECONDS)

    async def is_loaded(self) -> bool:
        """False if a running server has another revision of the file."""
        found = await self._store.get(_LOADED, self._route)
        return found is None or found.value == self._over

    async def _read(self) -> tuple[list[Promotion], str | None]:
        found = await self._store.get(_STACKS, self._key)
        if found is None:
            return [], None
        try:
            stack = [Promotion(each["key"], each["revision"], each["time"]) for each in found.value]
        except (KeyError, TypeError):
            raise StoreError(
                f"The promotions of the route {self._route} cannot be read. "
                "If a later release of Demur wrote them, upgrade this one."
            ) from None
        return stack, found.version

    async def _write(
        self, stack: list[Promotion], version: str | None, before: list[Promotion]
    ) -> bool:
        revision = stack[-1].revision if stack else self._over
        events = [to_json(Promoted(revision, time.time()))] if revision else []
        outcome = await self._store.compare_and_set(
            _STACKS,
            self._key,
            [asdict(each) for each in stack],
            version=version,
            append=(learning_stream(self._route), events),
        )
        if outcome != "written":
            return False
        for dropped in set(before) - set(stack):
            await self._store.delete(_PROFILES, dropped.key)
        return True


@dataclass(frozen=True, slots=True, repr=False)
class Serving:
    policy: Policy
    notes: tuple[str, ...] = ()
    """Wherever it is not simply the file's."""


def has_store(config: Config) -> bool:
    return is_redis(config.store) or Path(config.store).exists()


async def look_up(
    config: Config, route: str, from_file: Policy, environ: Mapping[str, str] = os.environ
) -> Serving:
    """What a route serves, as seen from outside a server. Raises ProfileError."""
    if not has_store(config):
        return Serving(from_file)
    policy, notes = from_file, []
    try:
        with closing(open_store(config, environ)) as store:
            promotions = Promotions(store, route, from_file.revision)
            if latest := await promotions.latest():
                policy = await promotions.policy(config, latest)
                under = config.routes[route].profile or "having no profile"
                notes.append(
                    f"The route {route} serves revision {policy.revision}, which was promoted "
                    f"over {under}. `demur profile rollback` undoes that."
                )
            if not await promotions.is_loaded():
                notes.append(
                    f"A server that ran within {LOADED_SECONDS} s has not loaded revision "
                    f"{from_file.revision} of the route's profile file. If it is still running, "
                    "send it SIGHUP or restart it."
                )
    except StoreError as error:
        notes.append(f"A promoted profile may be serving instead of the route's file. {error}")
    return Serving(policy, tuple(notes))
