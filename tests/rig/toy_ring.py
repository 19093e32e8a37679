"""A small linear ring made of calc records. It shares no code with the simulator.

Orbits are in mm and kicks in mrad, so the matrix is in m/rad. A corrector's `:LOG` keeps every
value that its setpoint received, and `:GAIN` scales its effect. A BPM's `:ERR` is its reading with
no kicks, and `SR:DISTURBANCE` is added to all of them.
"""

import numpy as np

from rig.ioc import record


class ToyRing:
    def __init__(self, bpms=12, correctors=4, seed=0, kick_mrad=0.03, noise_mm=0.0005):
        rng = np.random.default_rng(seed)
        self.bpms = [f"BPM{i:03d}{p}" for p in "XY" for i in range(1, bpms + 1)]
        self.correctors = [f"COR{i:03d}{p}" for p in "XY" for i in range(1, correctors + 1)]
        blocks = []
        for tune in (2.3, 1.7):
            at_bpms = 2 * np.pi * tune * (np.arange(bpms) + 0.5) / bpms
            at_kicks = (
                2
                * np.pi
                * tune
                * (np.arange(correctors) + rng.uniform(0, 0.5, correctors))
                / correctors
            )
            apart = np.abs(at_bpms[:, None] - at_kicks)
            blocks.append(10 * np.cos(apart - np.pi * tune) / (2 * np.sin(np.pi * tune)))
        self.response = np.block([[blocks[0], 0 * blocks[0]], [0 * blocks[1], blocks[1]]]).round(5)
        self.cure_mrad = (
            kick_mrad * rng.choice([-1, 1], 2 * correctors) * rng.uniform(0.5, 1, 2 * correctors)
        )
        self.error_mm = -self.response @ self.cure_mrad
        self.noise_mm = noise_mm

    @staticmethod
    def pv(name):
        return f"SR:{name[:-1]}:{name[-1]}"

    def database(self, slow=False, without=()):
        return self.supplies(slow) + self.monitors(slow, without)

    def supplies(self, slow=False):
        text = record("ao", "SR:CURRENT", VAL=200, PINI="YES", EGU="mA")
        text += record("bo", "SR:INJECTION", VAL=0, PINI="YES", ZNAM="Idle", ONAM="Top-up")
        for pv in map(self.pv, self.correctors):
            setpoint = {"VAL": 0, "PINI": "YES", "EGU": "mrad", "DRVL": -1, "DRVH": 1}
            text += record("ao", f"{pv}:SP", OUT=f"{pv}:SUPPLY.A PP", FLNK=f"{pv}:LOG", **setpoint)
            # The output delay holds back the put's completion.
            text += record("calcout", f"{pv}:SUPPLY", CALC="A", ODLY=2 * slow, OUT=f"{pv}:SINK PP")
            text += record("ao", f"{pv}:SINK") + record("ao", f"{pv}:GAIN", VAL=1, PINI="YES")
            log = {"ALG": "Circular Buffer", "NSAM": 8000, "INP": f"{pv}:SP", "FLNK": f"{pv}:RB"}
            text += record("compress", f"{pv}:LOG", **log)
            readback = {"INPA": f"{pv}:SP", "CALC": "A", "FLNK": f"{pv}:KICK"}
            kick = {"INPA": f"{pv}:RB", "INPB": f"{pv}:GAIN", "CALC": "A*B"}
            if slow:
                # Each new setpoint is reached in 2 s; the readback counts in steps of 2 urad.
                ramp = "C:=A#B?ABS(A-VAL)/20:C;B:=A;VAL+MAX(-C,MIN(C,A-VAL))"
                kick = {"INPA": f"{pv}:SP", "CALC": ramp, "SCAN": ".1 second", "FLNK": f"{pv}:RB"}
                readback = {"INPA": f"{pv}:KICK", "CALC": "NINT(A*500)/500"}
            text += record("calc", f"{pv}:RB", EGU="mrad", **readback)
            text += record("calc", f"{pv}:KICK", **kick)
        return text

    def monitors(self, slow=False, without=()):
        still = {"FTVL": "DOUBLE", "NELM": len(self.bpms), "INP": [0.0] * len(self.bpms)}
        text = record("waveform", "SR:DISTURBANCE", PINI="YES", **still)
        for i, (name, row) in enumerate(zip(self.bpms, self.response, strict=True)):
            if name in without:
                continue
            pv, inputs, terms = self.pv(name), {}, []
            for letter, j in zip("ABCDEFGH", np.flatnonzero(row), strict=False):
                inputs[f"INP{letter}"] = f"{self.pv(self.correctors[j])}:KICK"
                terms.append(f"{row[j]:+.5f}*{letter}")
            text += record("ao", f"{pv}:ERR", VAL=self.error_mm[i], PINI="YES")
            text += record(
                "calc",
                pv,
                SCAN="1 second" if slow else ".1 second",
                EGU="mm",
                INPL=f"{pv}:ERR",
                INPJ=f"SR:DISTURBANCE.[{i}]",
                CALC=f"J+L+K*(RNDM-.5){''.join(terms)}",
                K=self.noise_mm * 12**0.5,
                **inputs,
            )
        return text

    def write_tables(self, folder, prefix="", factor=1.0, limit_mrad=1.0):
        rows = ["name,kind,plane,pv,readback_pv,unit,min,max,max_step"]
        rows += [f"{n},bpm,{n[-1].lower()},{prefix}{self.pv(n)},,mm,,," for n in self.bpms]
        rows += [
            f"{n},corrector,{n[-1].lower()},{prefix}{self.pv(n)}:SP,{prefix}{self.pv(n)}:RB,mrad,"
            f"{-limit_mrad},{limit_mrad},0.05"
            for n in self.correctors
        ]
        (folder / "devices.csv").write_text("\n".join(rows) + "\n")
        self.write_response(folder / "response.csv", factor)

    def write_response(self, path, factor=1.0):
        rows = [",".join(["bpm", *self.correctors])]
        rows += [
            ",".join([n, *map(str, factor * row)])
            for n, row in zip(self.bpms, self.response, strict=True)
        ]
        path.write_text("\n".join(rows) + "\n")

    def received(self, ioc):
        """Every value that each setpoint was given, after the zero that it started with."""
        return {name: ioc.get_all(f"{self.pv(name)}:LOG")[1:] for name in self.correctors}

    def puts(self, ioc):
        return max(map(len, self.received(ioc).values()))

    def setpoints(self, ioc):
        return np.array([ioc.get(f"{self.pv(name)}:SP") for name in self.correctors])

    def orbit(self, ioc):
        return np.array([ioc.get(self.pv(name)) for name in self.bpms])

    def disturb(self, ioc, orbit_mm):
        """In one put, since an orbit that only some BPMs show would have them rejected."""
        ioc.put("SR:DISTURBANCE", list(orbit_mm))
