import pytest

import softpg as pg
from softpg.cli import main
from softpg.sweeps import file

TEXT = """# Café
agent = "ActorCritic"
env = "softpg/MountainCar-v0"
seeds = 3
steps = 2_000
params = { gamma = 1, model = { name = "Tiles", tiles = 3, tilings = 4 } }
env_params = { swap_actions_at = 1_000 }
grid = { estimator = ["reg", "alt"], lr = [0.03125, 0.125] }
"""


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "sweep.toml").write_bytes(text.encode(encoding))
        return str(tmp_path / "sweep.toml")

    return write


def test_a_file_is_the_same_as_a_call(write, tmp_path, capsys):
    assert main(["sweep", write(TEXT), "--out", str(tmp_path / "out"), "--progress"]) == 0
    printed = capsys.readouterr()
    assert "holds 12 of 12 runs; 0 diverged" in printed.out
    assert "step/s" in printed.err
    expected = pg.sweep(
        pg.ActorCritic,
        "softpg/MountainCar-v0",
        grid={"estimator": ["reg", "alt"], "lr": [2**-5, 2**-3]},
        params={"gamma": 1.0, "model": pg.Tiles(3, 4)},
        env_params={"swap_actions_at": 1000},
        seeds=3,
        steps=2000,
    )
    assert pg.load_results(tmp_path / "out").identical(expected)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows(write, encoding):
    expected = file.read(write(TEXT))
    assert file.read(write(TEXT.replace("\n", "\r\n"), encoding)) == expected


def test_ranges_none_and_dotted_keys(write):
    text = """
    agent = "Reinforce"
    env = "softpg/Chain-v0"
    [grid]
    lr = { powers_of = 2, from = -17, to = -13, step = 2 }
    critic_lr = { from = 0.001, to = 1, count = 4 }
    critic = ["learned", "none"]
    env.noise = [0, 1]
    "env.states" = [3]
    """
    assert file.read(write(text))["grid"] == {
        "lr": [2**-17, 2**-15, 2**-13],
        "critic_lr": [0.001, 0.01, 0.1, 1],
        "critic": ["learned", None],
        "env.noise": [0, 1],
        "env.states": [3],
    }


def test_a_file_may_name_things_in_a_module_beside_it(write, tmp_path):
    (tmp_path / "my_problem.py").write_text(
        "import softpg as pg\n"
        "task = pg.FiniteMDP([[[1], [1]]], [[0, 1]], terminated=[[1, 1]])\n"
        "def lazy(logits, *rest): return 0 * logits\n"
    )
    text = 'agent = "Reinforce"\nenv = "my_problem:task"\nsteps = 9\nparams.estimator = "my_problem:lazy"'
    assert (pg.sweep(**file.read(write(text)))["final_value"] == 0.5).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seed", "Did you mean 'seeds'"),
        ("gamma", "gama", "Did you mean 'gamma'"),
        ("gamma = 1", "gamma = 2", "gamma must be"),
        ('"alt"', '"atl"', "Did you mean 'alt'"),
        ("tilings", "tillings", "Did you mean 'tilings'"),
        ('"Tiles"', '"tiles"', "Did you mean 'Tiles'"),
        ("MountainCar", "Mountaincar", "Did you mean 'softpg/MountainCar-v0'"),
        ("swap_actions_at", "swap_at", "Did you mean 'swap_actions_at'"),
        ("2_000", '"many"', "steps must be a whole number"),
        ("2_000", "2,000", "line 5"),
        ("[0.03125, 0.125]", "{ from = 0, to = 1, count = 3 }", "above 0"),
        ("[0.03125, 0.125]", "{ from = 1, to = 2 }", "needs count"),
        ("[0.03125, 0.125]", "{ powers_of = 2, from = 0.001, to = 1 }", "are exponents"),
        ("lr =", "learning_rate =", "Did you mean 'lr'"),
        ("0.125", "true", "lr must be a number"),
        ('agent = "ActorCritic"', "", "must name the agent"),
    ],
)
def test_mistakes_are_named_before_any_work(write, tmp_path, capsys, old, new, message):
    assert main(["sweep", write(TEXT.replace(old, new)), "--out", str(tmp_path / "out")]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_dry_run_writes_nothing_and_knows_what_is_done(write, tmp_path, capsys):
    command = ["sweep", write(TEXT), "--out", str(tmp_path / "out")]
    assert main([*command, "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert all(
        part in printed for part in ("to run   12 runs", "memory", "disk     about 29.1 kB", "time")
    )
    assert not (tmp_path / "out").exists()
    main(command), main([*command, "--dry-run"])
    assert "to run   0 runs" in capsys.readouterr().out


def test_none_among_the_options_of_an_environment(write):
    text = 'agent = "PPO"\nenv = "A-v0"\nenv_params = { a = "none", b = [1, "None"], c.d = "none" }'
    assert file.read(write(text))["env_params"] == {"a": None, "b": [1, None], "c": {"d": None}}


def test_only_an_error_in_the_users_code_shows_its_traceback(tmp_path, monkeypatch, capsys):
    """A package may be installed outside the interpreter's own folders, as with pip's --user."""
    for folder, name in (("site-packages", "installed_task"), ("project", "own_task")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"{name}.py").write_text("def make(): raise ValueError('no level')")
        monkeypatch.syspath_prepend(tmp_path / folder)
    assert main(["train", "installed_task:make"]) == 1
    assert "softpg: error: no level" in capsys.readouterr().err
    with pytest.raises(ValueError, match="no level"):
        main(["train", "own_task:make"])
