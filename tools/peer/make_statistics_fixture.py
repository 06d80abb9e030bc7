"""Write tests/fixtures/scipy-statistics.json: samples, and SciPy's 95% intervals for them."""

import json
from pathlib import Path

import numpy as np
from scipy import stats

cases = []
random = np.random.default_rng(0)
for size_a, size_b in ((2, 2), (3, 3), (5, 5), (4, 9), (30, 30)):
    a = random.normal(0.9, 0.01, size_a).round(4)
    b = random.normal(0.89, 0.03, size_b).round(4)
    shared = min(size_a, size_b)
    sampled = stats.norm.interval(0.95, a[0], stats.bernoulli(a[0]).std() / np.sqrt(10000))
    cases.append(
        {
            "a": a.tolist(),
            "b": b.tolist(),
            "mean": stats.ttest_1samp(a, 0).confidence_interval(),
            "paired": stats.ttest_rel(a[:shared], b[:shared]).confidence_interval(),
            "welch": stats.ttest_ind(a, b, equal_var=False).confidence_interval(),
            "first_of_10000": sampled,
        }
    )
path = Path(__file__).resolve().parents[2] / "tests/fixtures/scipy-statistics.json"
path.write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
