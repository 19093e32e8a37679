"""One 1024×1024 frame from raw counts to a clean (z,E), against the same steps in scipy.ndimage."""

from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits

from beamhelm.core.beam import overlap, window_edges
from beamhelm.core.camera import Calibration, Frame
from beamhelm.loops.latent.frames import islands
from beamhelm.loops.latent.frames.background import level_and_scatter, pixel_noise
from beamhelm.loops.latent.frames.raw import as_frame
from beamhelm.loops.latent.frames.summary import BINS, summarise
from beamhelm.physics.camera import Screen
from benchmarks.harness import Comparison, compare

SIDE = 1024
CALIBRATION = Calibration(10e-6, 12.0, 0.1, 1e10, SIDE / 2, blur_px=(1.5, 1.5))


def run(quick: bool) -> Iterator[Comparison]:
    rng = np.random.default_rng(0)
    screen = Screen(CALIBRATION, (SIDE, SIDE), noise=0.006)
    frames = [screen.shoot_particles(*two_bunches(rng), rng) for _ in range(2 if quick else 6)]
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        yield compare(
            f"One {SIDE}×{SIDE} frame, from raw counts to a clean (z,E)",
            "the same steps in `scipy.ndimage`",
            ours,
            theirs,
            [frame.view(np.int16).ravel() for frame in frames],
            agree,
            target=3,
            rounds=2 if quick else 7,
        )


def two_bunches(rng: np.random.Generator, count: int = 500_000) -> tuple[Frame, Frame]:
    """A chirped pair that spans about two thirds of the frame each way."""
    witness = rng.random(count) < 0.25
    z = np.where(witness, rng.normal(-130e-6, 25e-6, count), rng.normal(45e-6, 55e-6, count))
    return z, 1e10 + rng.uniform(-1.2, -0.8) * 1e12 * z + rng.normal(0, 2e7, count)


def ours(data: Frame) -> tuple[Frame, list[float]]:
    shot = summarise(as_frame(data, SIDE, SIDE), 0, 16)
    z_edges, energy_edges = CALIBRATION.edges((SIDE, SIDE))
    z_step, energy_step = z_edges[1] - z_edges[0], energy_edges[1] - energy_edges[0]
    energy = energy_edges[0] + energy_step * shot.centre_px[1]
    return shot.density, [z_step * shot.rms_px[0], energy_step * shot.rms_px[1], energy]


def theirs(data: Frame) -> tuple[Frame, list[float]]:
    """Step for step, on the same blocks and boxes. It leaves out the refusals, which are cheap."""
    image = data.view(np.uint16).reshape(SIDE, SIDE).astype(np.float32)
    noise = pixel_noise(image)
    rows, columns = np.nonzero(image > ndimage.uniform_filter(image, 3) + 5 * noise)
    steps = np.argwhere([[1, 1, 1], [1, 0, 1], [1, 1, 1]]).T - 1
    around = np.pad(image, 1, "reflect")[
        rows[:, None] + 1 + steps[0], columns[:, None] + 1 + steps[1]
    ]
    rest = np.sort(around)[:, :-1]
    hot = image[rows, columns] - rest[:, -1] > 3 * noise + 2 * np.ptp(rest, axis=1)
    image[rows[hot], columns[hot]] = rest[hot].mean(axis=1)

    inside, pedestal = their_islands(image, noise)
    (box,) = ndimage.find_objects(inside)
    beam = (image[box] - pedestal) * inside[box]
    pixels = np.maximum(beam, 0) * (ndimage.uniform_filter(beam, 3) > 0.75 * noise)
    axes = []
    for axis, edges in enumerate(CALIBRATION.edges((SIDE, SIDE))):
        edges = edges[box[1 - axis].start : box[1 - axis].stop + 1]
        position, profile = (edges[1:] + edges[:-1]) / 2, beam.sum(axis)
        centre = np.average(position, weights=profile)
        rms = np.sqrt(np.average((position - centre) ** 2, weights=profile))
        axes.append((centre, rms, overlap(edges, window_edges(centre, rms, BINS))))
    (_, z_rms, to_z), (energy, energy_rms, to_energy) = axes
    shape = to_energy @ pixels @ to_z.T
    return shape / shape.sum(), [z_rms, energy_rms, energy]


def their_islands(image: Frame, noise: float) -> tuple[Frame, np.float32]:
    block = islands.block_side(image.shape)
    count, (fine_side, wide_side) = SIDE // block, islands.BOXES
    whole = image[: count * block, : count * block]
    blocks = whole.reshape(count, block, -1).mean(axis=1).reshape(count, count, block).mean(axis=2)
    fine, wide = (ndimage.uniform_filter(blocks, side) for side in islands.BOXES)
    level, scatter = level_and_scatter(fine, noise / block / fine_side)
    _, wide_scatter = level_and_scatter(wide, scatter * fine_side / wide_side)
    edge = islands.EDGE_SIGMAS
    above = (fine > level + edge * scatter) | (wide > level + edge * wide_scatter)
    labels, _ = ndimage.label(above, np.ones((3, 3)))
    seeded = np.unique(labels[fine > level + islands.PEAK_SIGMAS * scatter])
    counts = ndimage.sum_labels(fine - level, labels, seeded)
    kept = np.isin(labels, seeded[counts >= islands.LEAST_SHARE * counts.max()])
    inside = ndimage.maximum_filter(kept, fine_side)
    return inside.repeat(block, 0).repeat(block, 1).view(np.uint8), blocks[~inside].mean()


def agree(one: tuple[Frame, list[float]], other: tuple[Frame, list[float]]) -> bool:
    return np.abs(one[0] - other[0]).sum() < 1e-2 and np.allclose(one[1], other[1], 1e-4, 0)
