"""Files in pytac's layout for any lattice, with its monitors and correctors as the devices."""

import contextlib
import io

import at

HEADERS = {
    "elements": "type,length",
    "families": "el_id,family",
    "epics_devices": "el_id,name,field,get_pv,set_pv",
    "simple_devices": "el_id,field,value,readonly",
    "unitconv": "el_id,field,uc_type,uc_id,phys_units,eng_units,lower_lim,upper_lim",
    "uc_poly_data": "uc_id,coeff,val",
}


def write_pytac(folder, lattice_file, energy=3000):
    with contextlib.redirect_stdout(io.StringIO()):
        lattice = at.load_lattice(lattice_file)
    rows = {name: [header] for name, header in HEADERS.items()}
    rows["elements"] += [f"{type(element).__name__},{element.Length:f}" for element in lattice]
    rows["simple_devices"] += [f"0,energy,{energy},True"]
    rows["uc_poly_data"] += ["1,0,0.000000", "1,1,0.001000", "2,0,0.000000", "2,1,0.002000"]
    rows["epics_devices"] += ["0,DCCT,beam_current,DCCT:SIGNAL,", "1,RF,f,RF:FREQ,RF:FREQ_SET"]
    for plane, family in (("x", "HSTR"), ("y", "VSTR")):
        for number, place in enumerate(lattice.get_uint32_index(at.Monitor) + 1, 1):
            name = f"SR-BPM-{number:02}"
            rows["epics_devices"] += [f"{place},{name},{plane},{name}:SA:{plane.upper()},"]
            rows["epics_devices"] += [f"{place},{name},enabled,{name}:ENABLED,"] * (plane == "x")
            rows["unitconv"] += [f"{place},{plane},poly,1,m,mm,,"]
        for number, place in enumerate(lattice.get_uint32_index(at.Corrector) + 1, 1):
            name = f"SR-{family}-{number:02}"
            rows["families"] += [f"{place},{family}"]
            rows["epics_devices"] += [f"{place},{name},{plane}_kick,{name}:I,{name}:SETI"]
            rows["unitconv"] += [f"{place},{plane}_kick,poly,2,,A,-5,5"]
    folder.mkdir(parents=True)
    for name, lines in rows.items():
        (folder / f"{name}.csv").write_text("\n".join(lines))
