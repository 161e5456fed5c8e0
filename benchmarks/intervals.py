"""How often the 95% intervals cover the truth in seeded simulations, and how wide they are.

It needs no faces. A cell is one figure, design, true rate and number of people.
"""

import argparse
import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from harness import table

from coma_torch.evaluation.intervals import (
    estimate,
    estimate_difference,
    estimate_robustness,
    estimate_robustness_gain,
    resample,
)
from coma_torch.evaluation.metrics import robustness, robustness_gain
from coma_torch.evaluation.sweeps.tables import resampled_drift

RATES = (0.5, 0.7, 0.9, 0.95, 0.99, 0.999)
PEOPLE = (10, 20, 40, 100, 300, 1000)
TRIALS_PER_BATCH = 100  # that share their counts of probes and their bootstrap seed
SETTINGS = np.array([0.4, 0.3, 0.2, 0.1])  # weights in r*, of which the first is the aligned setting's
HARM = np.array([0, 0.1, 0.3, 1])  # the share of hits that each setting loses, over the share of aligned misses


class Design(NamedTuple):
    """Probes per person (None: a log-normal number), and how alike one person's outcomes are (0 to 1)."""

    probes: int | None
    correlation: float


DESIGNS = {
    "1 probe each": Design(1, 0),
    "5 each, independent": Design(5, 0),
    "5 each, people differ": Design(5, 0.3),
    "5 each, all or nothing": Design(5, 1),
    "Unequal, independent": Design(None, 0),
    "Unequal, people differ": Design(None, 0.3),
    "Unequal, all or nothing": Design(None, 1),
}


def owners(rng, design, people):
    """(N,) each probe's person."""
    counts = design.probes or np.ceil(rng.lognormal(0.5, 1, people)).astype(int)
    return np.repeat(np.arange(people), counts)


def events(rng, design, person, rate):
    """(T, N) bool with that mean. Each person has a chance of their own, from a Beta distribution."""
    shape = (TRIALS_PER_BATCH, person[-1] + 1)
    if design.correlation == 0 or rate == 1:
        chance = np.full(shape, rate)
    elif design.correlation == 1:
        chance = rng.random(shape) < rate
    else:
        strength = 1 / design.correlation - 1
        chance = rng.beta(rate * strength, (1 - rate) * strength, shape)
    return rng.random((TRIALS_PER_BATCH, len(person))) < chance[:, person]


def outcomes(rng, design, person, rate):
    """Per-probe (T, N) outcomes by name, each with its true mean.

    The rival shares half of the outcomes, has half as many misses again among the others, and bears any offset.
    """
    hits = events(rng, design, person, rate)
    shares_kept = 1 - HARM * (1 - rate)
    kept = np.tensordot(SETTINGS, [events(rng, design, person, share) for share in shares_kept], 1)
    own_rate = 1 - 1.5 * (1 - rate)
    rival = np.where(events(rng, design, person, 0.5), hits, events(rng, design, person, own_rate))
    return {
        "r0": (hits, rate),
        "r*": (hits * kept, rate * SETTINGS @ shares_kept),
        "rival": (rival, (rate + own_rate) / 2),
    }


FIGURES = {  # our estimator, the figure as a function of means, and those means
    "r0": (estimate, torch.clone, ["r0"]),
    "r*": (estimate, torch.clone, ["r*"]),
    "R": (estimate_robustness, robustness, ["r*", "r0"]),
    "r0 - r0": (estimate_difference, torch.sub, ["r0", "rival"]),
    "r* - r*": (estimate_difference, torch.sub, ["r*", "rival"]),
    "R - R": (estimate_robustness_gain, robustness_gain, ["r*", "r0", "rival", "rival"]),
}


def plain_bootstrap(rng, values, person):
    """(T, B) means of (T, N) values with people drawn with replacement: the peer."""
    people = person[-1] + 1
    times_drawn = rng.multinomial(people, np.full(people, 1 / people), 1000).T
    sums = np.add.reduceat(values.astype(float), np.searchsorted(person, np.arange(people)), axis=1)
    return torch.from_numpy(sums @ times_drawn / (np.bincount(person) @ times_drawn))


def scored(low, high, truth):
    """The share of intervals that hold the truth, and their mean width."""
    return float(((low <= truth) & (truth <= high)).double().mean()), float((high - low).mean())


def rate_batch(design, rate, people, seed):
    """A record for each figure, from one batch of trials."""
    rng = np.random.default_rng([seed, people, round(1000 * rate)])
    person = owners(rng, design, people)
    made = outcomes(rng, design, person, rate)
    values = np.concatenate([each for each, _ in made.values()])
    ours = resample(torch.from_numpy(values), torch.from_numpy(person), seed)
    plain = plain_bootstrap(rng, values, person)
    rows = {name: slice(i * TRIALS_PER_BATCH, (i + 1) * TRIALS_PER_BATCH) for i, name in enumerate(made)}
    for name, (estimator, figure, inputs) in FIGURES.items():
        truth = figure(*(torch.tensor(made[each][1], dtype=torch.float64) for each in inputs))
        found = estimator(*(ours._make(part[rows[each]] for part in ours) for each in inputs))
        draws = figure(*(plain[rows[each]] for each in inputs))
        plain_ends = torch.from_numpy(np.quantile(draws.numpy(), [0.025, 0.975], axis=1))
        yield name, *scored(found.low, found.high, truth), *scored(*plain_ends, truth)


def drift_coverage(people, sigma, trials):
    """Of log-normal drifts with a mean of 0.05."""
    rng = np.random.default_rng(people)
    covered = 0
    for seed in range(trials):
        drift = torch.from_numpy(0.05 * rng.lognormal(-(sigma**2) / 2, sigma, people))
        found = estimate(resampled_drift(drift, torch.arange(people), seed))
        covered += bool(found.low <= 0.05 <= found.high)
    return covered / trials


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="per cell")
    trials = parser.parse_args().trials
    records = [
        (name, rate, people, *record)
        for (name, design), rate, people in itertools.product(DESIGNS.items(), RATES, PEOPLE)
        for seed in range(trials // TRIALS_PER_BATCH)
        for record in rate_batch(design, rate, people, seed)
    ]
    keys = ["design", "rate", "people", "figure"]
    frame = pd.DataFrame(records, columns=[*keys, "coverage", "width", "plain_coverage", "plain_width"])
    cells = 100 * frame.groupby(keys).mean()

    print("### The least coverage of any cell (%), and the plain bootstrap's\n")
    least = cells.groupby(["design", "figure"]).min()
    pair = "{0.coverage:.1f} ({0.plain_coverage:.0f})".format
    table(["Design", *FIGURES], [[name, *(pair(least.loc[name, each]) for each in FIGURES)] for name in DESIGNS])

    print("### The mean width of r0's interval at a rate of 70% (points), and the plain bootstrap's\n")
    pair = "{0.width:.1f} ({0.plain_width:.1f})".format
    table(["People", *PEOPLE], [[name, *(pair(cells.loc[name, 0.7, n, "r0"]) for n in PEOPLE)] for name in DESIGNS])

    print("### The coverage of drift (%)\n")
    rows = [[sigma, *(f"{100 * drift_coverage(n, sigma, trials):.1f}" for n in PEOPLE[:4])] for sigma in (0.3, 1.0)]
    table(["Log-normal sigma, by people", *PEOPLE[:4]], rows)


if __name__ == "__main__":
    main()
