"""The experiments behind the docs' tables, with their seeds and budgets, and the papers' figures and claims."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

NAMES = {
    "qrelation_smac": "QRelation",
    "qmix": "QMIX",
    "vdn": "VDN",
    "wqmix": "Weighted QMIX",
    "qplex": "QPLEX",
    "qtran": "QTRAN",
    "dmix": "DMIX",
    "dgn": "DGN",
    "coma": "COMA",
    "marc_lbf": "MARC",
    "marc_wolfpack": "MARC",
    "maac": "MAAC",
    "maa2c": "MAA2C",
    "mappo": "MAPPO",
}


class Sweep(NamedTuple):
    """Rows of a table: each script with each set of options. A row's name is "QMIX" or "QMIX --paper"."""

    scripts: Sequence[str]
    seeds: Sequence[int]
    options: Sequence[str] = ("",)


class Experiment(NamedTuple):
    """One table. Its runs are in results/<its name>, laid out as tools.sweep lays them out."""

    tasks: Mapping[str, int]  # the columns, each with its steps
    sweeps: Sequence[Sweep]
    published: Mapping[str, Sequence[str]] = {}  # for a row, the authors' figure on each task
    metric: Any = "test_win_rate"
    tests: int = 5  # a run's score is the mean of this many of its last tests
    figure: bool = False  # whether figures/<its name>.png shows its curves


class Claim(NamedTuple):
    """That in each comparison (task, row, rival), the row scores above the rival: another row, or a number."""

    text: str
    experiment: str
    comparisons: Sequence[tuple[str, str, str | float]]


K, M = 1000, 1_000_000
LBF_10, LBF_15, WOLFPACK = GRIDS = "LBF-10x10-4p-4f-coop", "LBF-15x15-8p-1f-coop", "Wolfpack"
MAPS = ("MMM2", "8m_vs_9m", "MMM", "2s3z")
MIXERS = ("qrelation_smac", "qmix")
SMAC_RIVALS = ("wqmix", "qplex", "qtran", "dmix", "dgn", "coma")  # with QMIX, those of the QRelation paper
MARC = ("marc_lbf",)  # see `script_for`
MARC_RIVALS = ("maac", "maa2c", "mappo", "qmix")
SMAC_SEEDS, GRID_SEEDS = range(11, 16), range(1, 6)  # none was used in tuning
CW = "--weighting cw"
LOSSES = ("--lambda-gnn 0", "--lambda-gnn 0 --lambda-a 0.01", "--lambda-a 0.01")
LAYERS = ("--layers static", "--layers dynamic", "--layers none")
PUBLISHED_SETTINGS = (
    "--updates-per-episode 1",
    "--td-lambda 0",
    "--optimizer rmsprop --learning-rate 0.0005",
    "--target-interval 200",
    "--no-bootstrap-timeouts",
    "--buffer-steps 2000000",
)
TABLE_1 = {  # of the MARC paper, on each grid: at 1M steps, and in the end
    "MARC": (("0.25", "0.98", "270.3"), ("0.88", "0.98", "346.6")),
    "MAAC": (("0.02", "0.03", "176.6"), ("0.14", "0.96", "297.9")),
    "MAA2C": (("0.04", "0.01", "174.1"), ("0.48", "0.86", "218.5")),
    "MAPPO": (("0.10", "0.01", "202.3"), ("0.53", "0.87", "220.6")),
    "QMIX": (("0.00", "0.00", "4.2"), ("0.34", "0.00", "292.5")),
}


def script_for(script: str, task: str) -> str:
    return "marc_wolfpack" if (script, task) == ("marc_lbf", WOLFPACK) else script


EXPERIMENTS = {
    "mmm2": Experiment(
        {"MMM2": 2 * M},
        [Sweep(MIXERS, SMAC_SEEDS), Sweep(["qrelation_smac"], SMAC_SEEDS[:3], ["--layers none"])],
        {"QRelation": ["85"], "QMIX": ["65"]},
        figure=True,
    ),
    "maps": Experiment(dict.fromkeys(MAPS[1:], 500 * K), [Sweep(MIXERS, SMAC_SEEDS[:3])]),
    "smac-baselines": Experiment(
        {"8m_vs_9m": 500 * K},
        [
            Sweep(["vdn", *SMAC_RIVALS, "maac", "maa2c", "mappo"], SMAC_SEEDS[:3]),
            Sweep(["wqmix"], SMAC_SEEDS[:3], [CW]),
        ],
    ),
    "ablations": Experiment({"3s5z": 500 * K}, [Sweep(["qrelation_smac"], SMAC_SEEDS[:3], ["", *LAYERS, *LOSSES])]),
    "qrelation-paper": Experiment(
        dict.fromkeys(MAPS, 2 * M),
        [Sweep([*MIXERS, *SMAC_RIVALS], SMAC_SEEDS, ["--paper"]), Sweep(["wqmix"], SMAC_SEEDS, [f"--paper {CW}"])],
        {
            "QRelation --paper": ["85", "97", "near 100", "near 100"],
            "QMIX --paper": ["65", "", "", ""],
            "DMIX --paper": ["", "97", "", ""],
        },
    ),
    "marc": Experiment(
        dict.fromkeys(GRIDS, M),
        [
            Sweep(MARC, GRID_SEEDS),
            Sweep(MARC, GRID_SEEDS[:3], ["--relations none"]),
            Sweep(MARC_RIVALS, GRID_SEEDS[:3]),
        ],
        {name: early for name, (early, _) in TABLE_1.items()},
        "train_return",
        tests=1,
        figure=True,
    ),
    "marc-early": Experiment(
        {LBF_15: 250 * K, WOLFPACK: 500 * K},
        [Sweep(MARC, GRID_SEEDS[:3]), Sweep(MARC, [1], ["--relations none"])],
        {"MARC": ["0.88", "207"]},
        "train_return",
        tests=1,
    ),
    "marc-long": Experiment(
        {LBF_10: 5 * M, WOLFPACK: 5 * M}, [Sweep(MARC, [1])], {"MARC": ["0.79", "313"]}, "train_return", tests=10
    ),
    "relations": Experiment(
        {LBF_10: M},
        [Sweep(MARC, GRID_SEEDS[:3], ["--relations local", "--relations fourteen"])],
        metric="train_return",
        tests=1,
    ),
    "marc-paper": Experiment(
        dict.fromkeys(GRIDS, M),
        [Sweep([*MARC, *MARC_RIVALS], GRID_SEEDS[:3], ["--paper"])],
        {f"{name} --paper": early for name, (early, _) in TABLE_1.items()},
        "train_return",
        tests=1,
    ),
    "marc-final": Experiment(
        {LBF_10: 20 * M, LBF_15: 6700 * K, WOLFPACK: 25 * M},
        [Sweep([*MARC, *MARC_RIVALS], GRID_SEEDS[:3], ["--paper"])],
        {f"{name} --paper": final for name, (_, final) in TABLE_1.items()},
        "train_return",
        tests=10,
    ),
    "3m-values": Experiment({"3m": 200 * K}, [Sweep([*MIXERS, "vdn", "wqmix", "qplex", "qtran", "dmix", "dgn"], [1])]),
    "3m-policies": Experiment({"3m": 500 * K}, [Sweep(["coma", "maac", "maa2c", "mappo"], [1])]),
    "easy-grid": Experiment(
        {"Foraging-8x8-2p-2f-v3": 200 * K},
        [Sweep(["maac", "maa2c", "mappo"], [1]), Sweep(["qmix"], [1], ["--learning-rate 0.001"])],
        metric="train_return",
        tests=1,
    ),
    # Tuning scores a run by all its tests, which rewards learning early.
    "tuning": Experiment(
        {"8m_vs_9m": 400 * K},
        [
            Sweep(MIXERS, [102], ["", "--batch-size 16", "--target-interval 24"]),
            Sweep(["qmix"], [102], PUBLISHED_SETTINGS),
        ],
        tests=40,
    ),
    "tuning-mmm2": Experiment(
        {"MMM2": 500 * K},
        [
            Sweep(["qrelation_smac"], [102], ["", "--batch-size 16"]),
            Sweep(["qrelation_smac"], [1], ["--learning-rate 0.001"]),
        ],
        tests=50,
    ),
}

HEADLINE = [  # the README's cells: experiment, row and task
    *(("mmm2", row, "MMM2") for row in ("QRelation", "QRelation --layers none", "QMIX")),
    *(("marc", row, task) for task in GRIDS for row in ("MARC", "MAAC")),
]


def variants(options: Sequence[str]) -> list[str]:
    return [f"QRelation {each}" for each in options]


def beats(tasks: Sequence[str], rows: Sequence[str], rivals: Sequence[str | float]) -> list[Any]:
    return list(product(tasks, rows, rivals))


PUBLISHED_RIVALS = [f"{NAMES[script]} --paper" for script in ("qmix", *SMAC_RIVALS)] + [f"Weighted QMIX --paper {CW}"]
GRID_RIVALS = [NAMES[script] for script in MARC_RIVALS]
CLAIMS = [
    Claim("QRelation wins 85% on MMM2, with our settings", "mmm2", beats(["MMM2"], ["QRelation"], [0.85])),
    Claim("It beats QMIX there, with our settings", "mmm2", beats(["MMM2"], ["QRelation"], ["QMIX"])),
    Claim("Its graph layers help there", "mmm2", beats(["MMM2"], ["QRelation"], variants(LAYERS[2:]))),
    Claim(
        "With the published settings, it beats every baseline on MMM2",
        "qrelation-paper",
        beats(["MMM2"], ["QRelation --paper"], PUBLISHED_RIVALS),
    ),
    Claim(
        "With those, it beats all but DMIX on 8m_vs_9m",
        "qrelation-paper",
        beats(["8m_vs_9m"], ["QRelation --paper"], [name for name in PUBLISHED_RIVALS if "DMIX" not in name]),
    ),
    Claim("It is near the optimum (taken as 90%) on MMM and 2s3z", "maps", beats(MAPS[2:], ["QRelation"], [0.9])),
    Claim(
        "Both kinds of relation beat either alone", "ablations", beats(["3s5z"], ["QRelation"], variants(LAYERS[:2]))
    ),
    Claim("Either kind beats none", "ablations", beats(["3s5z"], variants(LAYERS[:2]), variants(LAYERS[2:]))),
    Claim(
        "L_gnn and L_a each beat the TD loss alone",
        "ablations",
        beats(["3s5z"], ["QRelation", *variants(LOSSES[1:2])], variants(LOSSES[:1])),
    ),
    Claim(
        "MARC reaches 0.25 on 10x10 foraging in 1M steps, with our settings", "marc", beats([LBF_10], ["MARC"], [0.25])
    ),
    Claim("It leads every baseline at 1M steps, with our settings", "marc", beats(GRIDS, ["MARC"], GRID_RIVALS)),
    *(
        Claim(text, name, beats(GRIDS, ["MARC --paper"], [f"{rival} --paper" for rival in GRID_RIVALS]))
        for text, name in [
            ("It does with the published settings", "marc-paper"),
            ("With those, it also leads in the end", "marc-final"),
        ]
    ),
]
