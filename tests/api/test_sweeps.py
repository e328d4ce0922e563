"""Gathering a sweep's runs."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from scipy import stats

from ddcm_jax import InputError
from ddcm_jax.api.sweeps import summarize
from ddcm_jax.io.runs import read_sweep
from ddcm_jax.report.summary import summary_chart, summary_page

SCORES = dict(zip(("td", "td_post"), np.random.default_rng(0).uniform(0.8, 1, (2, 5)), strict=True))


def write_run(folder, learner, seed, score, region="sf25"):
    config = {"region": region, "seed": seed, "learner": {"name": learner, "reward": learner[::-1]}}
    (folder / ".hydra").mkdir(parents=True)
    (folder / ".hydra/config.yaml").write_text(yaml.safe_dump(config))
    typed = [f"learner={learner}", f"region={region}", f"seed={seed}"]
    (folder / ".hydra/overrides.yaml").write_text(yaml.safe_dump(typed))
    (folder / "metrics.json").write_text(json.dumps({"score": score, "kl": None, "seed": seed}))


@pytest.fixture
def sweep(tmp_path):
    (tmp_path / "multirun.yaml").touch()
    jobs = [(name, seed, own[seed]) for name, own in SCORES.items() for seed in range(5)]
    # Shuffled, so that only the seeds can pair the runs.
    for number, job in zip(np.random.default_rng(1).permutation(10), jobs, strict=True):
        write_run(tmp_path / str(number), *job)
    return tmp_path


def test_intervals_match_scipy(sweep):
    summary = summarize(read_sweep(sweep), None, "learner=td")
    assert summary.settings == ["learner"]
    groups = summary.groups.set_index("learner")
    for name, scores in SCORES.items():
        wanted = stats.ttest_1samp(scores, 0).confidence_interval()
        assert list(groups.loc[name, ["mean", "low", "high"]]) == pytest.approx(
            [scores.mean(), *wanted]
        )
    (row,), own, base = summary.differences.itertuples(), SCORES["td_post"], SCORES["td"]
    paired = stats.ttest_rel(own, base).confidence_interval()
    assert (row.difference_low, row.difference_high) == pytest.approx(paired)
    logs = stats.ttest_rel(np.log(own), np.log(base)).confidence_interval()
    assert (row.ratio_low, row.ratio_high) == pytest.approx(np.exp(logs))
    variances = own.var() / base.var() / stats.f(4, 4).ppf([0.975, 0.025])
    assert (row.std_ratio_low, row.std_ratio_high) == pytest.approx(np.sqrt(variances))


def test_a_rerun_of_a_seed_does_not_narrow_the_interval(sweep):
    before = summarize(read_sweep(sweep), None, None).groups
    write_run(sweep / "again", "td", 0, SCORES["td"][0])
    after = summarize(read_sweep(sweep), None, None)
    assert len(after.runs) == 11
    assert after.groups.equals(before)


def test_a_job_without_results_is_listed(sweep):
    (sweep / "10").mkdir()
    (sweep / "10/error.txt").write_text("days: <0>\n\nOverrides of the failed job: days=0")
    summary = summarize(read_sweep(sweep), None, None)
    assert summary.unfinished == {"10": "days: <0>"}
    assert "<td>10</td><td>days: &lt;0&gt;</td>" in summary_page("sweep", summary)


def test_users_text_stays_text_and_one_seed_gives_no_interval(sweep):
    write_run(sweep / "10", "td", 0, 0.5, region="<script>&")
    summary = summarize(read_sweep(sweep), "score", "learner=td")
    assert summary.groups[summary.groups.region != "sf25"].low.isna().all()
    assert "<script>" not in summary_page("<script>", summary)
    assert "td, <script>&" in ElementTree.fromstring(summary_chart(summary, "score")).itertext()


@pytest.mark.parametrize(
    ("metric", "baseline", "message"),
    [
        ("scor", None, "Did you mean 'score'"),
        (None, "lerner=td", "Did you mean 'learner'"),
        (None, "learner=fqi", "no run has learner=fqi"),
    ],
)
def test_bad_settings_are_refused(sweep, metric, baseline, message):
    with pytest.raises(InputError, match=message):
        summarize(read_sweep(sweep), metric, baseline)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("metrics.json", b'{"score": 0.', "metrics.json: it is damaged"),
        ("metrics.json", b"[]", "metrics.json: it is not what ddcm writes"),
        (".hydra/config.yaml", b"\xff\x00", "config.yaml: it is damaged"),
        (".hydra/config.yaml", b"region: sf", "its seed is no whole number"),
        (".hydra/overrides.yaml", None, "overrides.yaml: cannot be read"),
    ],
)
def test_a_damaged_run_is_listed_and_the_rest_are_summarized(sweep, name, content, cause):
    file = sweep / "3" / name
    file.write_bytes(content) if content else file.unlink()
    summary = summarize(read_sweep(sweep), None, None)
    assert len(summary.runs) == 9
    assert cause in summary.unfinished["3"]
