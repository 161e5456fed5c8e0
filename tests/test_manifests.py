"""Manifests as people save them: each gives the clean file's result, or a message that names the cause."""

import unicodedata
from dataclasses import replace

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import coma_torch as coma
from coma_torch.data.names import clean_name
from coma_torch.data.readers import rows

HEADER = "path,identity,left_eye_x,left_eye_y,right_eye_x,right_eye_y,split\n"
BODY = "a/1.png,007,10.5,20,30.25,21,gallery\na/é 2.png,NA,11,22.5,31,20,probe\na/3.png,Zoë,,,,,probe\n"
CLEAN = HEADER + BODY


def european(text):
    return text.replace(",", ";").replace(".5", ",5").replace(".25", ",25")


SAME = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons and decimal commas": european(CLEAN),
    "semicolons and decimal points": CLEAN.replace(",", ";"),
    "Excel's separator line": "sep=;\n" + european(CLEAN),
    "quoted decimal commas": CLEAN.replace("10.5", '"10,5"').replace("30.25", '"30,25"').replace("22.5", '"22,5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "header case and spaces": " Path , IDENTITY,Left Eye X,left-eye-y,RightEyeX,Right_Eye_Y,Split\n" + BODY,
    "split case": CLEAN.replace("gallery", "Gallery ").replace("probe", "PROBE"),
    "spaces after commas": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title rows": "Eye marks, second pass\npath\n,,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,,,\n"),
    "extra columns": "".join(f"x,{line},y,\n" for line in CLEAN.splitlines()),
    "a repeated header": CLEAN.replace("a/3.png", HEADER + "a/3.png"),
    "backslashes": CLEAN.replace("/", "\\"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
}
REFUSED = {
    "unquoted decimal commas": (CLEAN.replace("10.5", "10,5"), "line 2: it has 8 cells"),
    "ambiguous grouping": (CLEAN.replace("30.25", '"1,234"'), "line 2: right_eye_x is 1,234.*thousands"),
    "a word for a number": (CLEAN.replace("10.5", "ten"), "line 2: left_eye_x is 'ten'"),
    "NaN": (CLEAN.replace("10.5", "NaN"), "line 2: left_eye_x is 'NaN'"),
    "half an eye": (CLEAN.replace("10.5", ""), "line 2: .*all four"),
    "coincident eyes": (CLEAN.replace("10.5,20", "30.25,21"), r"line 2: both eyes are at \(30.25, 21\)"),
    "eyes from the subject's side": (CLEAN.replace("10.5,20,30.25,21", "30.25,21,10.5,20"), "line 2: .*swapped"),
    "(y, x) order": (CLEAN.replace("10.5,20,30.25,21", "20,10.5,21,30.25"), r"line 2: .*not \(y, x\)"),
    "0..1 coordinates": (CLEAN.replace("10.5,20,30.25,21", "0.2,0.4,0.6,0.4"), "line 2: .*fractions"),
    "marks for a larger image": (CLEAN.replace("30.25", "300"), "line 2: .*outside the 50x60 image"),
    "a missing file": (CLEAN.replace("1.png", "9.png"), "line 2: there is no file"),
    "an unknown split": (CLEAN.replace("gallery", "spare"), "line 2: the split is 'spare'"),
    "a missing split": (CLEAN.replace("gallery", ""), "line 2: the split is empty"),
    "identities that differ in case": (CLEAN.replace("007", "na"), "line 3: .*letter case"),
    "identities that differ in width": (CLEAN.replace("007", "\uff2e\uff21"), "line 3: .*or width"),
    "a missing column": (CLEAN.replace("left_eye_y", "left_y"), "line 1: the header lacks left_eye_y"),
    "a doubled column": (CLEAN.replace("split", "Identity"), "line 1: the column identity appears twice"),
    "an open quote": (CLEAN.replace("007", '"007'), "line 2: a quote"),
    "no header": (BODY, "no header with a path column"),
    "no rows": (HEADER, "lists no images"),
    "an empty file": ("", "no header"),
    "Windows-1252": (CLEAN.encode("cp1252"), "not UTF-8"),
    "UTF-16": (CLEAN.encode("utf-16"), "not UTF-8"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("manifests")
    (root / "a").mkdir()
    for i, name in enumerate(("1.png", "é 2.png", "3.png")):
        Image.new("L", (50, 60), i).save(root / "a" / name)
    return root


def load(folder, content):
    (folder / "faces.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return coma.load_faces(folder / "faces.csv")


def check_clean(faces, folder):
    assert faces.sources == [folder / "a" / name for name in ("1.png", "é 2.png", "3.png")]
    assert faces.identities == ["007", "NA", "Zoë"]
    assert faces.splits == ["gallery", "probe", "probe"]
    assert faces.eyes[:2].flatten().tolist() == [10.5, 20, 30.25, 21, 11, 22.5, 31, 20]
    assert faces.marked.tolist() == [True, True, False]


@pytest.mark.parametrize("form", SAME)
def test_it_reads_like_the_clean_file(form, folder):
    check_clean(load(folder, SAME[form]), folder)


@pytest.mark.parametrize("form", REFUSED)
def test_it_is_refused_with_the_file_the_row_and_the_cause(form, folder):
    content, message = REFUSED[form]
    with pytest.raises(coma.InputError, match=f"faces.csv.*{message}"):
        load(folder, content).inspect()


def test_all_bad_rows_are_reported_together(folder):
    (folder / "broken.png").write_text("not a picture")
    with pytest.raises(coma.InputError) as caught:
        load(
            folder,
            CLEAN.replace("10.5", "x").replace("11,22.5", "31,20") + "b.png,B,,,,,probe\nbroken.png,B,,,,,probe\n",
        )
    assert all(f"line {n}:" in str(caught.value) for n in (2, 3, 5, 6))


def test_a_dataframe_reads_alike(folder):
    load(folder, CLEAN)
    table = pd.read_csv(folder / "faces.csv", dtype={"identity": str}, keep_default_na=False, na_values=[""])
    check_clean(coma.load_faces(table, images=folder), folder)


def test_too_many_rows_are_refused(folder, monkeypatch):
    monkeypatch.setattr(rows, "MAX_ROWS", 2)
    with pytest.raises(coma.InputError, match="limit of 2 rows"):
        load(folder, CLEAN)


names = st.text("=+-@'\",;\t\n<>ab0é", min_size=1, max_size=6).map(clean_name).filter(bool)


@given(st.lists(names, min_size=3, max_size=3), st.lists(st.integers(0, 9000), min_size=12, max_size=12))
def test_what_we_write_reads_back_and_holds_no_formula(folder, identities, thousandths):
    marks = torch.tensor(thousandths).view(3, 2, 2) / 1000 + torch.tensor([[5, 10], [30, 10]])
    coma.write_manifest(
        path := folder / "deep/er/out.csv", replace(load(folder, CLEAN), identities=identities, marks=marks)
    )
    again = coma.load_faces(path)
    assert again.identities == identities and again.sources[0].samefile(folder / "a/1.png")
    torch.testing.assert_close(again.marks, marks)
    assert not any(cell[0] in "=+-@" for cell in pd.read_csv(path, converters={"identity": str})["identity"])


@given(st.text(',;\t"\n\r\\.a1-\0 ', max_size=40), st.integers(0, len(CLEAN)))
def test_damage_never_gives_another_kind_of_error(folder, junk, at):
    try:
        faces = load(folder, CLEAN[:at] + junk + CLEAN[at:])
    except coma.InputError as error:
        assert "faces.csv" in str(error)
    else:
        assert all(path.is_file() for path in faces.sources)
