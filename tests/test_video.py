"""Reading footage, following faces through it, and naming their tracks."""

from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from simulated import DEVICE, simulation

import coma_torch as coma
from coma_torch.data.pixels.video import read_footage
from coma_torch.geometry.warp import warp
from coma_torch.ops.resample import area_shrink
from coma_torch.runtime.rng import Rng
from coma_torch.video.footage import Footage
from coma_torch.video.fusion import Shot, fuse, fusion_layout
from coma_torch.video.naming import NamingRule, TrackNamer


def scene(*placed, size=(150, 420)):
    """An RGB frame with each (face, left, top) pasted in; a later one is in front."""
    frame = Image.new("RGB", size[::-1], (60, 60, 60))
    for face, left, top in placed:
        frame.paste(Image.fromarray(face[0].numpy()), (round(left), round(top)))
    return np.array(frame)


def write_video(path, frames, milliseconds=None, rotation=0, codec="libx264", options=None, aspect=None):
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=25, options={"crf": "12"} if codec == "libx264" else {})
        context = stream.codec_context
        context.height, context.width = frames[0].shape[:2]
        context.pix_fmt = "yuv444p" if codec == "libx264" else "yuv420p"
        if milliseconds:
            context.time_base = stream.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        if aspect:
            context.sample_aspect_ratio = aspect
        for number, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = milliseconds[number] if milliseconds else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture(scope="module")
def people(orl):
    """A probe photo of each of the first eight people, who are enrolled, and of a stranger."""
    return orl.probe[[5 * person for person in (*range(8), 20)]].images()


@pytest.fixture(scope="module")
def gallery(orl, device):
    gallery = coma.Gallery().to(device)
    gallery.add(orl.train[orl.train.labels(orl.people) < 8])
    return gallery


@pytest.fixture(scope="module")
def walk(people):
    return [scene((people[1], 10 + 2 * step, 20), (people[8], 300 - step, 10)) for step in range(20)]


def follow(frames, gallery):
    tracker = coma.Tracker(gallery)
    return [tracker.update(frame) for frame in frames], tracker


def test_a_phone_video_reads_upright_at_its_own_times(walk, tmp_path):
    frames = [frame[:149, :419] for frame in walk[:4]]
    stored = [np.rot90(frame) for frame in frames]
    file = write_video(tmp_path / "phone.mp4", stored, milliseconds=[0, 30, 200, 250], rotation=-90)
    read = [(frame.time, frame.pixels) for frame in read_footage(file)]
    assert [time for time, _ in read] == pytest.approx([0, 0.03, 0.2, 0.25])
    assert np.abs(read[3][1].transpose(1, 2, 0).astype(int) - frames[3]).mean() < 2


def test_wide_pixels_are_made_square(walk, tmp_path):
    file = write_video(tmp_path / "dv.mp4", [frame[:, ::2] for frame in walk[:2]], aspect=Fraction(2))
    assert next(read_footage(file)).pixels.shape == (3, 150, 420)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.gif"])
def test_a_truncated_file_gives_its_good_frames_and_says_where_it_broke(name, cli, walk, tmp_path):
    file = tmp_path / name
    noise = np.random.default_rng(0).integers(0, 9, (40, 150, 420, 1), np.uint8)
    frames = list(np.array(walk * 2) + noise)
    if name == "a.gif":
        Image.fromarray(frames[0]).save(file, save_all=True, append_images=map(Image.fromarray, frames[1:]))
    else:
        options = {"movflags": "faststart"} if name == "a.mp4" else None
        write_video(file, frames, options=options, codec="mpeg4" if name == "a.avi" else "libx264")
    assert sum(1 for _ in read_footage(file)) == 40
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 6 // 10])
    printed = cli("align", file, "--out", "rows.csv", status=2)
    last = pd.read_csv("rows.csv")["frame"].max()
    assert 0 < last < 35 and f"{file} breaks off after frame {last}" in printed


@pytest.mark.parametrize("length", [0, 3, 2000])
def test_a_file_with_no_frames_is_refused(length, cli, walk, tmp_path):
    file = write_video(tmp_path / "a.mp4", walk)
    file.write_bytes(file.read_bytes()[:length])
    assert "a.mp4 cannot be read as a video" in cli("align", file, "--out", "rows.csv", status=2)
    assert not (tmp_path / "rows.csv").exists()


def test_ctrl_c_keeps_the_rows_so_far(cli, walk, tmp_path, monkeypatch):
    update = coma.Tracker.update

    def interrupted(self, frame):
        if frame.number == 7:
            raise KeyboardInterrupt
        return update(self, frame)

    monkeypatch.setattr(coma.Tracker, "update", interrupted)
    cli("align", write_video(tmp_path / "a.mp4", walk), "--out", "rows.csv", status=130)
    assert pd.read_csv("rows.csv")["frame"].tolist() == sorted(2 * list(range(7)))


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=6, unique=True))
def test_a_folders_frames_are_in_the_order_of_their_numbers(tmp_path_factory, numbers):
    folder = tmp_path_factory.mktemp("frames")
    for number in numbers:
        (folder / f"take2_{number}.png").touch()
    assert [file.name for file in Footage(folder).files] == [f"take2_{number}.png" for number in sorted(numbers)]


def test_identify_names_each_track_and_draws_it(cli, walk, gallery, tmp_path):
    gallery.save(tmp_path / "people.safetensors")
    video = write_video(tmp_path / "a.mp4", walk)
    cli("identify", video, "--gallery", "people.safetensors", "--out", "names.csv", "--draw", "drawn.mp4")
    rows = pd.read_csv("names.csv", keep_default_na=False)
    by_side = rows.groupby(rows["box_x"] < 150)
    assert by_side["identity"].unique().map(list).tolist() == [[""], ["s2"]]
    assert by_side["track"].nunique().tolist() == [1, 1]
    assert rows["time"].tolist() == pytest.approx((rows["frame"] / 25).tolist())
    summary = pd.read_csv("names.tracks.csv", keep_default_na=False)
    assert summary["frames"].tolist() == [20, 20] and set(summary["identity"]) == {"", "s2"}
    drawn = [frame.pixels for frame in read_footage(tmp_path / "drawn.mp4")]
    red, _, blue = drawn[-1].astype(int)
    assert len(drawn) == 20 and (red - blue > 100).sum() > 300
    assert "one of the inputs" in cli("align", video, "--out", "b.csv", "--draw", video, "--overwrite", status=2)


def test_aligns_rows_are_a_list_of_faces_with_tracks_as_groups(cli, walk, gallery, tmp_path):
    cli("align", write_video(tmp_path / "a.mp4", walk), "--out", "rows.csv")
    faces = coma.load_faces("rows.csv")
    assert len(faces) == 40 and set(faces.groups) == {"a-0", "a-1"}
    last, first = faces[[38, 0]].images()
    assert np.abs(last.permute(1, 2, 0).numpy().astype(int) - walk[19]).mean() < 1 < (last != first).sum()
    assert "drifts" in cli("sweep", "rows.csv", "--recognizer", "gabor", "--range", 3, "--step", 3)
    cli("align", "rows.csv", "--out", "again.csv", "--crops", "crops")
    assert pd.read_csv("again.csv")["frame"].tolist() == pd.read_csv("rows.csv")["frame"].tolist()
    assert gallery.identify(faces).table()["frame"].tolist() == pd.read_csv("rows.csv")["frame"].tolist()
    pd.read_csv("rows.csv").assign(frame=99).to_csv("late.csv", index=False)
    assert "line 2" in cli("sheet", "late.csv", "--out", "sheet.png", status=2)


def test_a_folder_is_a_video_only_on_request(cli, walk, tmp_path):
    (tmp_path / "frames").mkdir()
    for number, frame in enumerate(walk[:11]):
        Image.fromarray(frame).save(tmp_path / f"frames/{number}.png")
    cli("align", "frames", "--out", "photos.csv")
    cli("align", "frames", "--frames", 10, "--out", "rows.csv", "--aligner", "mct")
    assert "track" not in pd.read_csv("photos.csv")
    assert pd.read_csv("rows.csv").iloc[-1][["path", "time", "track"]].tolist() == ["frames/10.png", 1.0, 1]


def test_a_face_that_enters_between_detections_has_all_its_rows(people, tmp_path):
    frames = [scene()] * 2 + [scene((people[1], 20, 20))] * 7 + [scene((people[5], 20, 20))] * 4
    tracks = coma.track(write_video(tmp_path / "a.mp4", frames))
    assert tracks.frame.tolist() == list(range(2, 13)) and tracks.track.tolist() == [0] * 7 + [1] * 4


def test_tracks_survive_a_crossing(people, gallery):
    frames = [scene((people[1], 10 + 8 * step, 20), (people[5], 320 - 8 * step, 24)) for step in range(39)]
    seen, tracker = follow(frames, gallery)
    assert sorted(name.identity for name in tracker.names().values()) == ["s2", "s6"]
    for faces, from_left in ((seen[0], ["s2", "s6"]), (seen[-1], ["s6", "s2"])):
        assert [
            tracker.names()[int(track)].identity for track in faces.tracks[faces.boxes[:, 0].argsort()]
        ] == from_left


def test_a_long_track_costs_few_passes_and_a_better_view_does_not_wait(people, gallery, monkeypatch):
    passes = []
    weigh = NamingRule.weigh
    monkeypatch.setattr(NamingRule, "weigh", lambda rule, shots: passes.append(shots[0].quality) or weigh(rule, shots))
    namer = TrackNamer(NamingRule(gallery, 0.01, None))
    marks = coma.load_detector().detect(people[8]).marks[0].numpy()
    for _ in range(128 + 96 + 20):
        namer.add(people[8], marks, 1.0)
    assert len(passes) == 4 + 5  # the early looks, and windows of 16, 16, 32, 64 and 96
    namer.add(people[8], marks, 2.0)
    assert passes[9:] == [2.0]


def test_a_face_is_noticed_beside_one_that_is_followed(people):
    frames = [scene((people[1], 100, 20))] * 8 + [scene((people[1], 100, 20), (people[5], 195, 20))] * 6
    seen, _ = follow(frames, None)
    assert seen[7].tracks.tolist() == [0] and seen[-1].tracks.tolist() == [0, 1]


def test_a_track_survives_an_occlusion_and_a_jump(people, gallery):
    frames = [scene((people[1], 20, 20))] * 5 + [scene()] * 9 + [scene((people[1], 30, 20))] * 8
    frames += [scene((people[1], 300, 10))] * 3
    seen, tracker = follow(frames, gallery)
    assert list(tracker.names()) == [0] and seen[-1].identities == ["s2"] and not len(seen[8].tracks)


def test_noise_and_jpeg_do_not_break_a_tiny_faces_track(orl):
    shifts = torch.randint(6, (12, 2), generator=torch.Generator().manual_seed(0))
    for face in (orl.probe[5], orl.probe[10], orl.probe[16]):
        moved = [face.images()[0][:, y:, x:][:, :106, :86] for x, y in shifts.tolist()]
        distant = coma.degradations.at_width(moved, 13, eyes=face.eyes - shifts[:, None])
        seen, _ = follow([scene((image, 20, 12), size=(48, 64)) for image in distant.images()], None)
        assert [faces.tracks.tolist() for faces in seen] == [[0]] * 12


@pytest.mark.parametrize("gap", [0, 4])
def test_a_name_never_passes_to_whoever_takes_the_same_place(gap, people, gallery):
    frames = []
    for person in (1, 8, 5):
        frames += [scene((people[person], 100, 20))] * 9 + [scene()] * gap
    seen, tracker = follow(frames, gallery)
    assert [name.identity for name in tracker.names().values()] == ["s2", "", "s6"]
    assert not any(name for faces in seen[9 + gap : 18 + gap] for name in faces.identities)


def test_fusing_shifted_frames_recovers_more_than_any_of_them_holds(orl):
    face = orl.gallery[1]
    (image,) = face.images()
    layout = fusion_layout(coma.TEMPLATES["ban"].corners())
    rng = Rng(0)
    shots = []
    for left, top in rng.below(6, 16, 2).tolist():
        small = area_shrink(image[None, :, top:, left:] / 255, 0.19)
        small = coma.degradations.compress(small + rng.normal(0.01, *small.shape), 85)[0]
        shots.append(Shot(small, (face.marks[0] - torch.tensor([left, top]) + 0.5) * 0.19 - 0.5, 1))

    def error(shot):
        crops = [coma.crop(each, marks, "ban") for each, marks in ((shot.patch, shot.marks), (image, face.marks[0]))]
        return float((crops[0] - crops[1]).std())

    wrong = Shot(warp([shots[0].patch], torch.tensor([[[-1.0, 0, 20], [0, -1, 20]]]), (21, 17))[0], shots[0].marks, 1)
    assert error(fuse([*shots, wrong, wrong], layout, 1)) < 0.9 * min(map(error, shots))


def test_following_waits_three_times_a_frame_and_gives_the_cpus_marks(walk):
    expected, _ = follow(walk[:5], None)
    with simulation() as waits:
        tracker = coma.Tracker(device=DEVICE)
        tracker.update(walk[0])
        waits.clear()
        found = [tracker.update(frame) for frame in walk[1:5]]
    assert waits.total() <= 3 * 4 + 1  # and one pass may be repeated
    torch.testing.assert_close(found[-1].marks, expected[-1].marks, atol=0.05, rtol=0)
