"""Random generators that an import has made: in each fork they behave as in a fresh interpreter."""

import os
import random
import secrets
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from queueworker.runtime.children.objects import of_kind


class Generators:
    def __init__(self) -> None:
        # As in `random.seed(time.time())`. A fork cannot renew such a seed, so each process has to import the app.
        self.has_doubtful_seed = False
        self._watching = False
        self._unseeded: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()
        self._unseeded_states: set[int] = set()  # hashes of those that were read, as for a copy
        self._global_is_seeded = False
        self._entropy: set[int] = set()
        self._renewals: list[Callable[[], object]] = []

    @contextmanager
    def watch(self) -> Iterator[None]:
        """A generator does not remember how it was seeded, so look on while the import does it."""
        seed, getstate, setstate = random.Random.seed, random.Random.getstate, random.Random.setstate
        seed_global, getstate_global, randbits = random.seed, random.getstate, secrets.randbits

        # The import may keep one of these, as with `from random import seed`, so they work afterwards too.
        def watched_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            seed(generator, a, version)
            self._note(generator, is_seeded=self._is_fixed(a))

        def watched_getstate(generator: random.Random) -> tuple[Any, ...]:
            return self._note_state(getstate(generator), is_seeded=id(generator) not in self._unseeded)

        def watched_setstate(generator: random.Random, state: tuple[Any, ...]) -> None:
            setstate(generator, state)
            self._note(generator, is_seeded=hash(getstate(generator)) not in self._unseeded_states)

        def watched_getstate_global() -> tuple[Any, ...]:
            return self._note_state(getstate_global(), is_seeded=self._global_is_seeded)

        def watched_seed_global(a: Any = None, version: int = 2) -> None:
            seed_global(a, version)
            self._global_is_seeded = self._is_fixed(a)

        def watched_randbits(bits: int) -> int:  # where numpy gets a seed when it is given none
            value = randbits(bits)
            if self._watching and bits >= 64:
                self._entropy.add(value)
            return value

        stand_ins = [
            (random.Random, "seed", seed, watched_seed),
            (random.Random, "getstate", getstate, watched_getstate),
            (random.Random, "setstate", setstate, watched_setstate),
            (random, "seed", seed_global, watched_seed_global),
            (random, "getstate", getstate_global, watched_getstate_global),
            (secrets, "randbits", randbits, watched_randbits),
        ]
        for owner, name, _, stand_in in stand_ins:
            setattr(owner, name, stand_in)
        self._watching = True
        try:
            yield
        finally:
            self._watching = False
            for owner, name, original, _ in stand_ins:
                setattr(owner, name, original)

    def collect(self, objects: list[Any]) -> None:
        """After the import: work out which generators `renew` has to seed again."""
        alike: dict[object, list[random.Random]] = {}
        for generator in self._unseeded.values():
            alike.setdefault(random.Random.getstate(generator), []).append(generator)
        self._renewals = [partial(_seed_alike, *generators) for generators in alike.values()]
        if self._global_is_seeded:  # Python seeds this one anew in every fork
            self._renewals.append(partial(random.setstate, random.getstate()))
        if numpy_random := sys.modules.get("numpy.random"):
            self._collect_from_numpy(numpy_random, objects)

    def renew(self) -> None:
        """Call it in each child."""
        for renewal in self._renewals:
            renewal()

    def _note(self, generator: random.Random, *, is_seeded: bool) -> None:
        if is_seeded:
            self._unseeded.pop(id(generator), None)
        else:
            self._unseeded[id(generator)] = generator

    def _note_state(self, state: tuple[Any, ...], *, is_seeded: bool) -> tuple[Any, ...]:
        if self._watching and not is_seeded:
            self._unseeded_states.add(hash(state))
        return state

    def _collect_from_numpy(self, numpy_random: Any, objects: list[Any]) -> None:
        renewed = set()
        for generator in of_kind(objects, numpy_random.BitGenerator):
            sequence = getattr(generator, "seed_seq", numpy_random)  # numpy before 1.25 does not tell
            if sequence is None:
                # As after `numpy.random.seed`. The state starts with the seed, until the first number is drawn.
                state = generator.state["state"]
                if state.get("pos", 0) >= 623:
                    self._is_fixed(int(state["key"][0]))
            elif not self._is_fixed(getattr(sequence, "entropy", None)):
                self._renewals.append(generator.__init__)  # in place, since the app holds it
                renewed.add(id(sequence))
        for sequence in of_kind(objects, numpy_random.SeedSequence):
            if id(sequence) not in renewed and not self._is_fixed(sequence.entropy):
                self._renewals.append(sequence.__init__)

    def _is_fixed(self, seed: object) -> bool:
        if seed is None or (isinstance(seed, int) and seed in self._entropy):
            return False
        # People write 42 or 20240131. The clock has been above a billion since 2001.
        if not (isinstance(seed, int) and seed < 10**9 and seed != os.getpid()):
            self.has_doubtful_seed = True
        return True


def _seed_alike(original: random.Random, *copies: random.Random) -> None:
    original.seed()
    for copy in copies:
        random.Random.setstate(copy, random.Random.getstate(original))
