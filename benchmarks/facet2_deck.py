"""Tracks two-bunch beams through SLAC's FACET-II deck in ELEGANT, from the start of L1.

    python benchmarks/facet2_deck.py DECK OUT SET

DECK is the folder `elegant` of github.com/slaclab/facet2-lattice at a04501e, and `elegant` must be
on the PATH. SET is one of `SETS`. OUT gets a folder for each beam, and `runs.csv`, which
`beamhelm import latent` reads. Finished beams are kept, so an interrupted run resumes.

Space charge and transverse wakes are off. The beams are drawn here, by no code of Beamhelm's.
"""

import csv
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.stats import norm, qmc

RPN = Path(__file__).resolve().parents[1] / "tests/data/sdds/defns.rpn"
PLACES = {"BC11CEND": "BC11", "PR14803": "BC14", "TCY15280": "LI15", "SYAG": "BC20", "MIP": "IP"}
# The deck's design Twiss parameters at the cathode end of its line.
TWISS = "beta_x=0.137761791898,alpha_x=0.620280308601,beta_y=7.063979455311,alpha_y=-5.750562653636"

# Each input's nominal value and half range, under its name in facet2.toml.
RF = {
    "charge": (1.6e-9, 0.12e-9),
    "L1_amplitude": (226.3e6, 0.8e6),
    "L1_phase": (-20.29, 0.75),
    "L2_amplitude": (5345e6, 22e6),
    "L2_phase": (-38.25, 0.75),
}
SOURCE = {
    "drive_share": (0.75, 0.03),
    "separation": (1.0, 0.04),
    "drive_length": (0.45e-3, 0.04e-3),
    "witness_length": (0.3e-3, 0.027e-3),
    "skew": (0.0, 0.08),
    "energy_spread": (100e3, 50e3),
    "x_emittance": (3.3e-6, 0.7e-6),
}


def draw(ranges, rng, reach=1.0):
    return {name: mid + reach * half * rng.uniform(-1, 1) for name, (mid, half) in ranges.items()}


def varied(count, seed):
    rng = np.random.default_rng(seed)
    return [draw(RF | SOURCE, rng) | {"particles": 16_384} for _ in range(count)]


def one_machine():
    """One source. 40 beams lie in the middle half of the RF ranges, and 10 more outside it."""
    rng = np.random.default_rng(3)
    source = draw(SOURCE, rng) | {"particles": 8192}
    beams = [draw(RF, rng, 0.5) | source for _ in range(50)]
    for beam in beams[40:]:
        for name in ("L1_phase", "L2_phase"):
            beam[name] = RF[name][0] + rng.choice([-1, 1]) * rng.uniform(0.55, 0.9)
    return beams


SETS = {
    "nominal": lambda: [draw(RF | SOURCE, np.random.default_rng(), 0) | {"particles": 16_384}],
    "fitting": lambda: varied(20, 1),
    "held-out": lambda: varied(30, 2),
    "one-machine": one_machine,
}


def lattice(deck, beam):
    """The deck with this beam's RF and charge, as the lines INJECTOR and LINAC."""
    head, line = (deck / "FACET2e.lte").read_text().replace("&\n", "").split("MYLINE : LINE=(")
    names = [name.strip() for name in line.split(")")[0].split(",")]
    l1, l2, l3 = (names.index(name) for name in ("BEGL1F", "BEGL2F", "BEGL3F_1"))
    # Each linac's factor on the deck's voltage, and its phase's offset from the deck's.
    rf = [
        (beam["L1_amplitude"] / 224.2e6, beam["L1_phase"] + 20.5),
        (beam["L2_amplitude"] / 5304e6, beam["L2_phase"] + 38.25),
        (5578 / 5500, 0.0),
    ]
    lines = []
    for text in head.split("\n"):
        if ": RFCW" in text and text.split()[0] in names:
            scale, phase = rf[np.searchsorted([l2, l3], names.index(text.split()[0]))]
            text = text.replace(' 1 *"', f' {scale} *"').replace(' 90 +"', f' {90 + phase} +"')
            text = text.replace("N_KICKS=20", "N_KICKS=2").replace("TRWAKE=1", "TRWAKE=0")
        text = text.replace("LSC=1", "LSC=0").replace("TOTAL= 2.0E-09", f"TOTAL={beam['charge']}")
        text = text.replace('"UM10466.rmat"', f'"{deck}/UM10466.rmat"')
        lines.append(re.sub(r": WATCH.*", ": MARK", text))
    lines += [f'W{place}: WATCH,FILENAME="{place}.sdds"' for place in ("IN", *PLACES.values())]
    tracked, unwatched = ["C", "WIN"], dict(PLACES)
    for name in names[l1 : names.index("MIP") + 1]:
        tracked += [name, f"W{unwatched.pop(name)}"] if name in unwatched else [name]
    for name, members in (("INJECTOR", names[:l1]), ("LINAC", tracked)):
        lines.append(f"{name}: LINE=(" + ", &\n".join(members) + ")")
    return "\n".join(lines) + "\n"


def write_beam(path, beam, twiss, seed):
    """The drive's particles come first, so that their IDs tell the bunches apart."""
    count, share, gap_m = beam["particles"], beam["drive_share"], 2e-3 * beam["separation"]
    normal = norm.ppf(qmc.Sobol(6, seed=seed).random(count)).T
    shape = normal[4] + beam["skew"] * (normal[4] ** 2 - 1)
    z = np.where(
        np.arange(count) < round(share * count),
        gap_m * (share - 1) + beam["drive_length"] * shape,
        gap_m * share + beam["witness_length"] * shape,
    )
    energy = 125e6 * (1 - 1700 * z**2) + beam["energy_spread"] * normal[5]
    emittance, columns = beam["x_emittance"] / 244.6, []
    for (beta, alpha), (u, v) in zip(
        twiss.reshape(2, 2), normal[:4].reshape(2, 2, -1), strict=True
    ):
        columns += [np.sqrt(emittance * beta) * u, np.sqrt(emittance / beta) * (v - alpha * u)]
    columns += [-z / 299_792_458, np.sqrt((energy / 510_998.95) ** 2 - 1)]
    units = {"x": "m", "xp": '""', "y": "m", "yp": '""', "t": "s", "p": "m$be$nc"}
    header = [f"&column name={k}, units={unit}, type=double &end" for k, unit in units.items()]
    header = "\n".join(["SDDS1", *header, "&data mode=ascii &end", str(count)])
    np.savetxt(path, np.transpose(columns), header=header, comments="")


def track(deck, folder, beam, seed=1):
    def elegant(line, commands):
        (folder / "run.ele").write_text(
            f"&run_setup lattice=deck.lte, use_beamline={line}, default_order=2, "
            f'p_central_mev=125, search_path="{deck}/wakes" &end\n&run_control &end\n{commands}\n'
        )
        environment = os.environ | {"RPN_DEFNS": str(RPN)}
        subprocess.run(
            ["elegant", "run.ele"], cwd=folder, env=environment, capture_output=True, check=True
        )

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "deck.lte").write_text(lattice(deck, beam))
    elegant("INJECTOR", f"&twiss_output filename=injector.twi, matched=0, {TWISS} &end")
    columns = ["sdds2stream", "injector.twi", "-col=betax,alphax,betay,alphay"]
    twiss = subprocess.check_output(columns, cwd=folder, text=True).splitlines()[-1].split()
    write_beam(folder / "beam.sdds", beam, np.array(twiss, float), seed)
    elegant("LINAC", '&sdds_beam input=beam.sdds, input_type="elegant" &end\n&track &end')
    (folder / "beam.sdds").unlink()
    (folder / "done").touch()


def main(deck, out, name):
    rows = []
    for index, beam in enumerate(SETS[name]()):
        if not (out / str(index) / "done").exists():
            track(deck, out / str(index), beam, seed=index)
        # The beam is round in emittance and matched; these are its sizes in facet2.toml's optics.
        size = (beam["x_emittance"] / 3.3e-6) ** 0.5
        row = beam | {"y_emittance": beam["x_emittance"]}
        row |= {"x_size": 210e-6 * size, "y_size": 175e-6 * size}
        row["drive_particles"] = round(beam["drive_share"] * beam["particles"])
        rows.append(row | {place: f"{index}/{place}.sdds" for place in ("IN", *PLACES.values())})
        with (out / "runs.csv").open("w", newline="") as file:
            table = csv.DictWriter(file, rows[0])
            table.writeheader()
            table.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3])
