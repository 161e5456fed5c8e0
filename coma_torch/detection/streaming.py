"""Running a job over the images of a list, a chunk at a time."""

from collections.abc import Callable

import torch
from torch import Tensor

from coma_torch.data.faces import Faces
from coma_torch.detection.joining import Columns, concatenate
from coma_torch.runtime.batching import LOCATED_IMAGES
from coma_torch.runtime.distributed import all_gather, even_length, shard
from coma_torch.runtime.progress import progress_bar


def map_chunks[ColumnsT: Columns](
    job: Callable[[list[Tensor], slice], ColumnsT], faces: Faces, device: torch.device, progress: bool = False
) -> ColumnsT:
    """Concatenate the host tensors that `job(images, rows)` gives for each chunk. The processes share the chunks."""
    chunks = shard(faces.chunks(even_length(len(faces), LOCATED_IMAGES.on(device))))
    total = sum(chunk.stop - chunk.start for chunk in chunks)
    parts = []
    with progress_bar("Finding eyes", total, progress) as bar:
        for chunk, images in faces.stream(chunks):
            parts.append(job(images, chunk))
            bar.update(len(images))
    return concatenate(all_gather(parts))
