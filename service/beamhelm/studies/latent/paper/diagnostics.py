"""Which diagnostics are worth having (the paper's §4.4), for any trained model."""

from functools import partial
from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

from beamhelm.studies.executor import Workers, ordered_map
from beamhelm.studies.latent.beams import BeamSource
from beamhelm.studies.latent.gains import stored
from beamhelm.studies.latent.paper.workbench import Results
from beamhelm.studies.latent.rig import Rig
from beamhelm.studies.latent.scoring import score
from beamhelm.studies.latent.trials import render
from beamhelm.studies.latent.watch import Watch

_COLUMNS = ("unseen_error", "bunch_length_error", "es_bunch_length_error")
_TITLES = ("auto: unseen projections", "auto: bunch length", "es: bunch length")
_ES_STEPS = 400


def study(source: BeamSource, samples: int, workers: Workers) -> tuple[Figure, Results]:
    """Median errors with each choice of diagnostics, the best choice first."""
    source.check(samples)
    scores = ordered_map(partial(_errors, source), range(samples), workers, "Ranking")
    errors, names = np.median(list(scores), axis=0), list(choices(source.rig))
    order = np.argsort(errors[:, 0])
    figure = Figure(figsize=(13, 1.5 + 0.3 * len(names)), layout="constrained")
    for axes, title, column in zip(
        figure.subplots(1, 3, sharey=True), _TITLES, errors.T, strict=True
    ):
        axes.barh([names[row] for row in order[::-1]], column[order[::-1]], log="length" in title)
        axes.set(title=title, xlabel="relative error" if "length" in title else "total variation")
    rounded = errors.round(4).tolist()
    return figure, {names[row]: dict(zip(_COLUMNS, rounded[row], strict=True)) for row in order}


def choices(rig: Rig) -> dict[str, list[str]]:
    cameras, spectra = list(rig.cameras), list(rig.spectra)
    chosen = {name: [name] for name in (*cameras, *spectra)}
    chosen |= {" + ".join(pair): list(pair) for pair in combinations(cameras, 2)}
    if len(cameras) > 2:
        chosen["all TCAVs"] = cameras
    if len(spectra) > 1:
        chosen["all spectra"] = spectra
    if spectra:
        chosen["all TCAVs + all spectra"] = [*cameras, *spectra]
    chosen["spectra, toroid and BPM"] = [*spectra, *rig.scalars]
    return chosen | {"everything": [*cameras, *spectra, *rig.scalars]}


def _errors(source: BeamSource, index: int) -> list[list[float]]:
    rig, truth = source.rig, source.truth(index)
    signals = render(source, truth, index, choices(rig)["everything"])
    seeking = stored(rig.model)["es"].model_copy(update={"steps": _ES_STEPS})
    rows = []
    for names in choices(rig).values():
        auto, es = (
            score(
                rig.model,
                truth.beam,
                Watch(rig.model, config).pulse({name: signals[name] for name in names}),
            )
            for config in (rig.config(), rig.config(tracker="es", es=seeking))
        )
        rows.append([auto.unseen_error, auto.bunch_length_error, es.bunch_length_error])
    return rows
