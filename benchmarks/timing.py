"""Timing two calls side by side, and laying the results out."""

import time


def best_time(call, budget=0.4):
    """Return a call's shortest time in `budget` seconds, and its result.

    A call that takes longer runs once. `ratio` has warmed ours up by then.
    """
    times, began = [], time.perf_counter()
    while not times or time.perf_counter() - began < budget:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def duration(seconds):
    """Give three digits in a fitting unit."""
    for unit, size in ("s", 1), ("ms", 1e-3), ("µs", 1e-6):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns"


def times(factor):
    """Write a speed-up."""
    return f"{factor:.0f}x" if factor >= 10 else f"{factor:.1f}x"


def ratio(ours, peer, check=None):
    """Return both times. `check` gets both results, and raises if they disagree."""
    ours()
    peer_time, theirs = best_time(peer)
    our_time, own = best_time(ours)
    if check is not None:
        check(own, theirs)
    return our_time, peer_time


def row(work, peer_name, our_time, peer_time, goal=2):
    """Return one line of a table of comparisons."""
    factor = peer_time / our_time
    return {
        "Work": work,
        "Ours": duration(our_time),
        "Peer": f"{peer_name} {duration(peer_time)}",
        "Ratio": times(factor),
        "Goal": "" if goal is None else f"{goal:g}x" + " (missed)" * bool(factor < goal),
    }


def size(count):
    """Write 200000 as 200k."""
    for unit, step in ("M", 10**6), ("k", 1000):
        if count >= step and count % step == 0:
            return f"{count // step}{unit}"
    return f"{count:,}"
