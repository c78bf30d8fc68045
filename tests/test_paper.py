import pytest

from softpg.cli import main
from softpg.paper import experiments
from softpg.sweeps import file


@pytest.mark.parametrize("full", [[], ["--full"]])
def test_every_experiment_is_a_valid_sweep_file(tmp_path, full):
    assert main(["paper", "--files-only", "--out", str(tmp_path), *full]) == 0
    sweeps = {path.stem: file.experiment(path) for path in tmp_path.glob("*/*.toml")}
    assert len(sweeps) == 14
    if full:
        assert sweeps["acrobot"].shape == (3, 10, 6, 50)
        assert sweeps["dot-reacher"].grid["lr"] == [2.0**power for power in range(-17, -2, 2)]


def test_an_experiment_with_its_rivals_and_figures(tmp_path, capsys, monkeypatch):
    sweeps = experiments.sweeps
    monkeypatch.setattr(
        experiments,
        "sweeps",
        lambda *which: {k: v | {"seeds": 4} for k, v in sweeps(*which).items()},
    )
    assert main(["paper", "chain", "simplex", "--out", str(tmp_path)]) == 0
    header, uniform_start = (
        capsys.readouterr().out.split("did not choose them\n")[1].splitlines()[:2]
    )
    assert header.split()[2:] == ["reg", "alt", "guarded", "exact", "gradient"]
    assert uniform_start.endswith("0.803")
    assert len(list(tmp_path.glob("reduced/*.png"))) == 7
