"""Intervals cover the truth, also where nearly every probe is a hit or a miss. benchmarks/intervals.py has more."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest

import coma_torch as coma
from coma_torch.data.readers.pairs import Pairs
from coma_torch.evaluation.intervals import estimate, estimate_difference, estimate_robustness, resample
from coma_torch.evaluation.sweeps.outcomes import Outcomes

TRIALS = 400
EXACT_LOW = 0.025 ** (1 / 20)  # of 20 hits in 20


def result_of(*hits, axis=None):
    """A result with one recognizer for each (S, N) hits, and one probe per person."""
    axes = [axis or coma.given_axis(torch.ones(1, 2, 2))]
    facts = {"task": "identification", "people": 20, "probe_set": "same", "notes": []}
    measures = [{"rank": 2 - each.byte(), "person": torch.arange(each.shape[1])} for each in hits]
    return coma.SweepResult([Outcomes(str(i), axes, facts, each) for i, each in enumerate(measures)])


def coverage(found, truth):
    return float(((found.low <= truth) & (truth <= found.high)).double().mean())


@pytest.mark.parametrize("people", [10, 20, 57, 200])
def test_one_probe_each_gives_clopper_and_pearsons_interval(people):
    counts = torch.arange(people + 1)
    found = estimate(resample(torch.arange(people) < counts[:, None], torch.arange(people)))
    exact = np.array([binomtest(k, people).proportion_ci() for k in range(people + 1)])
    np.testing.assert_allclose(torch.stack([found.low, found.high], 1), exact, atol=0.12 / people**0.5)
    for rate in np.linspace(0.001, 0.999, 200):
        covered = ((found.low <= rate) & (rate <= found.high)).numpy()
        assert binom.pmf(counts, people, rate)[covered].sum() >= 0.93


@pytest.mark.parametrize("people", [10, 40, 300])
@pytest.mark.parametrize("rate", [0.5, 0.9, 0.99, 0.999])
@pytest.mark.parametrize("all_or_nothing", [False, True])
def test_coverage_with_unequal_counts(people, rate, all_or_nothing):
    rng = np.random.default_rng(people)
    person = torch.arange(people).repeat_interleave(torch.from_numpy(rng.geometric(0.3, people)))

    def events(chance):
        drawn = torch.from_numpy(rng.random((TRIALS, len(person))) < chance)
        return drawn[:, person] if all_or_nothing else drawn

    hits = events(rate)
    r0 = resample(hits, person)
    r_star = resample(hits * (0.4 + 0.6 * events(rate)), person)
    kept = 0.4 + 0.6 * rate
    assert coverage(estimate(r0), rate) >= 0.93
    assert coverage(estimate(r_star), rate * kept) >= 0.93
    assert coverage(estimate_robustness(r_star, r0), kept) >= 0.93
    assert coverage(estimate_difference(r0, r_star), rate * (1 - kept)) >= 0.93


def test_the_middle_is_as_wide_as_the_people_make_it():
    person = torch.arange(200).repeat_interleave(20)
    found = estimate(resample((person < 100)[None], person))
    assert float(found.high - found.low) == pytest.approx(2 * 1.96 * 0.5 / 200**0.5, rel=0.08)


def test_pairing_narrows_a_difference_between_recognizers_that_mostly_agree():
    person = torch.arange(300)
    ours, theirs = resample(torch.stack([person < 210, person < 200]), person).unbind()
    paired = estimate_difference(ours, theirs)
    alone = estimate(ours)
    assert paired.low > 0 and paired.high - paired.low < 0.6 * (alone.high - alone.low)


@given(st.lists(st.tuples(st.integers(0, 5), st.floats(0, 1)), min_size=1, max_size=30))
def test_intervals_hold_their_figure_and_mirror_each_other(probes):
    person, values = (torch.tensor(column, dtype=torch.float64) for column in zip(*probes, strict=True))
    found = estimate(resample(torch.stack([values, 1 - values]), person))
    assert ((found.low >= 0) & (found.low <= found.value) & (found.value <= found.high) & (found.high <= 1)).all()
    assert (found.low < found.high).all()
    torch.testing.assert_close(found.low, 1 - found.high.flip(0))


def test_no_table_is_certain_of_twenty_probes():
    everyone = torch.ones(2, 20, dtype=torch.bool)
    result = result_of(everyone, everyone, ~everyone)
    ceiling, _, floor = result.summary().to_dict("records")
    for name in ("r0", "r_star", "R"):
        assert ceiling[f"{name}_low"] == pytest.approx(EXACT_LOW, abs=0.01)
        assert floor[f"{name}_low"] == 0 and floor[f"{name}_high"] > 0.15
        agreeing = result.differences().iloc[0]
        assert agreeing[name] == 0 and agreeing[f"{name}_low"] < -0.15 and agreeing[f"{name}_high"] > 0.15
    assert result.curves()["rate_low"][0] == ceiling["r0_low"]


def test_verification_and_comparisons_are_not_certain_either(few, fisher):
    gallery = few.gallery
    probe = replace(gallery, sources=[image // 2 + 20 for image in gallery.images()], check_marks=False)
    pairs = Pairs(gallery[[*range(12), *range(12)]], probe[[*range(12), *range(11, -1, -1)]], torch.arange(24) < 12)
    row = coma.sweep(fisher, pairs, offsets=torch.zeros(1, 2, 2), far=0.1).verification().iloc[0]
    assert row["tar0"] == 1 and row["tar0_low"] == pytest.approx(0.025 ** (1 / 12), abs=0.015)
    tensors = {"0/offsets": torch.empty(0, 2, 2), "0/hits": torch.ones(60), "0/person": torch.arange(60) // 3}
    cell = {"aligner": "net", "width": 53, "ms_per_face": 1, "missed": 0, "simulated": True}
    assert coma.Comparison([cell], tensors, []).summary()["rank1_low"][0] == pytest.approx(EXACT_LOW, abs=0.01)


def test_many_people_do_not_hide_the_error_of_few_drawn_offsets():
    """Each drawn offset has a rate of its own, uniform in 0.5..1, which all 400 probes share."""
    generator = torch.Generator().manual_seed(0)
    axis = coma.sampled_axis(coma.Jitter(2), 20)
    covered = 0
    for _ in range(60):
        rates = 0.5 + torch.rand(21, 1, generator=generator) / 2
        row = result_of(torch.rand(21, 400, generator=generator) < rates, axis=axis).summary().iloc[0]
        covered += row["r_star_low"] <= 0.75 <= row["r_star_high"]
    assert covered >= 56 and row["r_star_high"] - row["r_star_low"] < 0.2
