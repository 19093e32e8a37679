import pytest

from beamhelm.core.errors import BeamhelmError
from beamhelm.core.wiring import Sensor
from beamhelm.store.positions import read_positions

BPMS = [Sensor("B1", "SR:B1", "mm", 1e-3, "x"), Sensor("B2", "SR:B2", "um", 1e-6, "x")]


def read(folder, text):
    (folder / "orbit.csv").write_text(text)
    return read_positions(folder / "orbit.csv", BPMS, "golden")


@pytest.mark.parametrize(
    "text",
    [
        "name,golden\nB1,0.1\nB2,-20\n",
        "B1,0.1\nB2,-20\n",
        "Golden orbit, May\n\nsr:b2;-20\nb1;0,1\n",
        "BPM name\tx [µm]\nB1\t100\nB2\t-20\n",
        "Where,x (um)\nB1,100\nB2,-20\n",
        "# name,offset (um)\nB1,100\nB2,-20\n",
        "Which one,Offset in microns of May\nB1,100\nB2,-20\n",
        "Offsets in um, May\nname,offsetUm\nB1,100\nB2,-20\n",
        "name,offset,unit\nB1,100,um\nB2,-0.02,mm\n",
        "name,x,remark\nB1,0.1,new\nB2,-20,\n",
        "offset_um,bpm\n100,B1\n-20,B2\n",
        "name,kind,pv,max,golden\nB1,bpm,A,,0.1\nB2,bpm,B,,-20\nC1,corrector,C,1,\n",
    ],
)
def test_tables_as_people_keep_them(tmp_path, text):
    assert read(tmp_path, text) == pytest.approx({"B1": 1e-4, "B2": -2e-5})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,x\nB1,1\nB3,1\n", "row 3: the loop has no BPM named 'B3'"),
        ("B3,1\nB1,1\n", "row 1: the loop has no BPM named 'B3'"),
        ("B1,1\nSR:B1,2\n", "B1 is given twice"),
        ("name,golden,weight\nB1,,1\n", "a value under `golden`"),
        ("name,x,y\nB1,1,2\n", "give two columns"),
        ("name,x (mil)\nB1,1\n", "must name one of"),
        ("B1,NaN\nB2,1\n", "row 1: the value is 'NaN'"),
        ("Offsets in microns\nB1,1\n", "row 2: B1 reads in mm, but the file mentions another"),
        ("name,x\n# um\nB1,1\n", "the file mentions another"),
        ("name,x,unit\nB1,1,mil\n", "row 2: unit is 'mil'"),
        ("name,x\nB1,one\n", "not a plain, finite number"),
    ],
)
def test_faults_are_named(tmp_path, text, cause):
    with pytest.raises(BeamhelmError, match=cause):
        read(tmp_path, text)
