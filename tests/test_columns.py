"""A manifest's columns under other names are read as meant or refused, and never passed over."""

import pandas as pd
import pytest
from PIL import Image

import coma_torch as coma

MARKS = "10,20,30,21,20,30,12,40,28,40"
EYES = [[[10, 20], [30, 21]]]
BOX = [[5, 10, 30, 40]]
SIDES = ["gallery", "probe"]

# The table with / between its lines, a field of the faces, and its value.
READ = [
    *((f"path,{name}/a.png,Gallery/b.png,probe", "splits", SIDES) for name in ("set", "Role", "fold", "x", "group")),
    ("path,split,subset/a.png,,enrol/b.png,,query", "splits", SIDES),
    ("path,split,set/a.png,gallery,probe/b.png,probe,gallery", "splits", SIDES),
    ("path,label/a.png,train/b.png,test", "splits", ["train", "probe"]),
    ("path,split/a.png,Training/b.png,val", "splits", ["train", "probe"]),
    ("path,role,fold/a.png,chef,1/b.png,cook,2", "splits", ["", ""]),
    *((f"path,{name}/a.png,Val/b.png,Dev", "identities", ["Val", "Dev"]) for name in ("label", "Name", "subject_id")),
    ("path,label,person/a.png,happy,Al/b.png,happy,Bo", "identities", ["Al", "Bo"]),
    ("path,person_id,person/a.png,1,Al/b.png,2,Bo", "identities", ["Al", "Bo"]),
    ("path,identity,name/a.png,Al,x/b.png,Bo,x", "identities", ["Al", "Bo"]),
    ("id,path,name/0,a.png,a.png/1,b.png,b.png", "identities", ["", ""]),
    ("id,path/7,a.png/7,b.png", "identities", ["7", "7"]),
    ("path,identity,score,nearest,similarity,crop,confidence/a.png,,1,Al,0.5,b.png,1", "identities", [""]),
    ("path,person,session/a.png,Al,1/b.png,Al,2/a.png,Bo,1", "groups", ["Al/1", "Al/2", "Bo/1"]),
    ("path,identity,group/a.png,Al,x  y", "groups", ["x y"]),
    *((f"{name},person/a.png,Al", "identities", ["Al"]) for name in ("file", "File Name", "image", "img_path", "name")),
    ("image_id,file_name,person/17,a.png,Al", "identities", ["Al"]),
    ("path,x,y,w,h/a.png,5,10,30,40", "boxes", BOX),
    ("path,x1,y1,x2,y2/a.png,5,10,35,50", "boxes", BOX),
    ("path,box_x,box_y,box_x2,box_y2/a.png,5,10,35,50", "boxes", BOX),
    ("filename,width,height,xmin,ymin,xmax,ymax/a.png,50,60,5,10,35,50", "boxes", BOX),
    ("path,top,right,bottom,left/a.png,10,35,50,5", "boxes", BOX),
    ("path,FACE_X,FACE_Y,FACE_WIDTH,FACE_HEIGHT/a.png,5,10,30,40", "boxes", BOX),
    ("path,cx,cy,w,h/a.png,20,30,30,40", "boxes", BOX),
    ("2/image_id x_1 y_1 width height/a.png    5  10 30 40", "boxes", BOX),
    ("path,x_left_eye,y_left_eye,reye_x,reye_y/a.png,10,20,30,21", "eyes", EYES),
    (f"path,x1,y1,x2,y2,x3,y3,x4,y4,x5,y5/a.png,{MARKS}", "eyes", EYES),
    ("path,width,height,eye_colour,box/a.png,50,60,3,17", "marked", [False]),
]
REFUSED = [
    ("path,set/a.png,0/b.png,2", "line 1: the column 'set' looks like a split, but holds '0', '2'"),
    ("path,is_train/a.png,1/b.png,0", "line 1: the column 'is_train' looks like a split"),
    ("path,set/a.png,gallery/b.png,prob", "line 3: the split is 'prob'"),
    ("path,set,role/a.png,train,probe", "line 1: .*each give a split"),
    ("path,split/a.png,test/b.png,query", "both 'query' and 'test'"),
    ("path,label,class/a.png,1,x/b.png,1,y", "line 1: .*could each say who"),
    ("image,file/a.png,b.png", "line 1: .*each name files"),
    ("path,x1,y1,x2,y2/a.png,10,20,30,21", "line 1: .*If they are eyes"),
    ('path,bbox/a.png,"[5, 10, 30, 40]"', "line 1: .*'bbox' look like positions"),
    ("path,eye1_x,eye1_y,eye2_x,eye2_y/a.png,10,20,30,21", "line 1: .*look like positions"),
]


def load(folder, table):
    for name in ("a.png", "b.png"):
        Image.new("L", (50, 60)).save(folder / name)
    (folder / "faces.csv").write_text(table.replace("/", "\n"))
    return coma.load_faces(folder / "faces.csv")


@pytest.mark.parametrize(("table", "field", "expected"), READ)
def test_it_reads_as_meant(table, field, expected, tmp_path):
    found = getattr(load(tmp_path, table), field)
    assert (found if isinstance(found, list) else found.tolist()) == expected


@pytest.mark.parametrize(("table", "message"), REFUSED)
def test_it_is_refused_with_the_cause(table, message, tmp_path):
    with pytest.raises(coma.InputError, match=f"faces.csv.*{message}"):
        load(tmp_path, table)


def test_a_dataframe_takes_the_same_names_and_whole_numbers_stay_whole(tmp_path):
    load(tmp_path, "path/a.png")
    table = pd.DataFrame({"file": ["a.png", "b.png"], "label": [7, None], "set": SIDES})
    faces = coma.load_faces(table, images=tmp_path)
    assert (faces.identities, faces.splits) == (["7", ""], SIDES)
