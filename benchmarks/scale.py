"""Time and memory as the job grows."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import run, table
from sweep import SETTINGS
from workloads import COMA, manifest_of, measured, repeated, workspace


def growth(options):
    """Each job in a fresh process: seconds and peak GB"""
    with workspace(options) as (folder, faces):
        gallery, probe = faces.gallery, faces.probe
        for count in (1, 970):
            np.save(Path(folder) / f"{count}.npy", SETTINGS["1,000 random"][:count].numpy())

        def sweep(*parts, offsets=None, recognizer="model.safetensors"):
            chosen = ["--no-paper-axes", "--offsets", f"{offsets}.npy"] if offsets else []
            return ["sweep", manifest_of(folder, *parts), "--recognizer", recognizer, *chosen]

        names = gallery.identities + [f"person {i}" for i in range(len(gallery), 100_000)]
        crowd = replace(repeated(gallery, len(names), folder), identities=names)
        train = repeated(faces.train, 10_000, folder)
        jobs = {
            "1,196 enrolled, 1,195 probes, 97 settings": sweep(gallery, probe),
            "Ten times the probes": sweep(gallery, repeated(probe, 11_950, folder)),
            "Ten times the settings": sweep(gallery, probe, offsets=970),
            "The default sweep of that set, with both fits": ["sweep", manifest_of(folder, faces)],
            "100,000 probes, 1 offset": sweep(gallery, repeated(probe, 100_000, folder), offsets=1),
            "100,000 enrolled, 1 offset": sweep(crowd, probe, offsets=1),
            "`coma enrol` of 100,000 under `robust`": ["enrol", manifest_of(folder, crowd), "--out", "crowd"],
            "`coma identify` of 1,195 among them": [
                *("identify", manifest_of(folder, probe), "--gallery", "crowd", "--out", "names.csv")
            ],
            "Fisherface's fit on 10,000 faces of 3,228 pixels": [
                *("fit", manifest_of(folder, train), "--recognizer", "fisherface", "--out", "large.safetensors")
            ],
        }
        figures = {name: measured([*COMA, *job, "--device", options.device], folder) for name, job in jobs.items()}
    table(
        ["Job", "Seconds", "Peak GB"],
        [[name, f"{time:.1f}", f"{peak:.2f}"] for name, (time, peak) in figures.items()],
    )


if __name__ == "__main__":
    run(__doc__, growth)
