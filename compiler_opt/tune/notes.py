"""Keeps the notes of a tuned policy up to date: where each choice acts, and what it saved."""

import os
from collections.abc import Iterator, Mapping

import numpy as np

from compiler_opt.build.build import Build
from compiler_opt.clang.passes import function_key
from compiler_opt.link.image import symbol_id
from compiler_opt.policy.exceptions import Exceptions
from compiler_opt.policy.notes import INLINING, ORDER, Choice, Notes


def updated(
    notes: Notes, build: Build, exceptions: Exceptions, saved: Mapping[Choice, float]
) -> Notes:
    """For `exceptions`, which gave `build`. `saved` is new since `notes`, and adds to them."""
    totals = {each: notes.saved.get(each, 0) + saved.get(each, 0) for each in _choices(exceptions)}
    places = dict(notes.places)
    wanted = exceptions.skips.keys() | exceptions.orders.keys()
    sites = np.fromiter(exceptions.sites, np.int64)
    keys = build.by_module(build.keys) if len(sites) else [np.zeros((0, 1))] * len(build.compiles)
    # Backwards, so that the first module in link order has the last word.
    for compiled, own_keys in reversed(list(zip(build.compiles, keys, strict=True))):
        name = compiled.module.name
        places |= {key: (name, key) for key in wanted & set(map(function_key, compiled.functions))}
        rows, levels = np.nonzero(np.isin(own_keys, sites))
        if len(rows):
            symbols = {symbol_id(os.fsencode(each)): each for each in compiled.functions}
            callees = compiled.decisions.callees[rows].tolist()
            for key, callee in zip(own_keys[rows, levels].tolist(), callees, strict=True):
                places[key] = name, function_key(symbols.get(callee, ""))
    sources = {each.module.name: each.module.source for each in build.compiles}
    return Notes(totals, places, {**notes.sources, **sources})


def _choices(exceptions: Exceptions) -> Iterator[Choice]:
    yield from ((key, INLINING) for key in exceptions.sites)
    yield from ((function, ORDER) for function in exceptions.orders)
    for table in (exceptions.options, exceptions.skips):
        yield from ((subject, each) for subject, own in table.items() for each in own)
