"""Weighs the evidence: what changed first, where the kick was, and what is the likelier cause."""

from dataclasses import dataclass

from beamhelm.studies.postmortem.changes import SignalChange, find_changes
from beamhelm.studies.postmortem.incident import Incident
from beamhelm.studies.postmortem.motion import Hypothesis, Motion

HEADLINES = {
    "device": "A device is the likelier cause.",
    "matrix": "The matrix is the likelier cause.",
    "outside": "The cause is neither a device of this loop nor its matrix.",
    "unknown": "The recording points to neither a device nor the matrix.",
}


@dataclass(frozen=True)
class Diagnosis:
    cause: Hypothesis
    changes: list[SignalChange]
    first: SignalChange | None
    """The earliest change that had not ended by the time of the trip. Commands do not count."""
    kick: list[str]
    motion: Motion | None

    def __str__(self) -> str:
        return f"{HEADLINES[self.cause.culprit]} {self.cause.text}".strip()


def diagnose(incident: Incident) -> Diagnosis:
    response, changes = incident.parts.response, find_changes(incident)
    motion = Motion(incident, response) if response is not None else None
    finding, kick = motion.finding() if motion else None, []
    if motion and finding:
        text = f"{incident.wiring.terms.readings} began to depart from what the matrix predicts"
        if (onset_s := motion.onset_s) is not None:
            changes = sorted(
                [*changes, SignalChange(onset_s, "motion", text)], key=lambda c: c.time_s
            )
        if motion.disturbance is not None and not finding.of_a_sensor:
            locate = incident.parts.locate
            kick = [*(locate(motion.disturbance) if locate else ()), motion.likeliest_actuator()]
    lasting = [one for one in changes if one.lasted_s is None and one.source != "command"]
    cause = _direct(incident, lasting, finding) or finding or Hypothesis("unknown", "")
    return Diagnosis(cause, changes, lasting[0] if lasting else None, kick, motion)


def _direct(
    incident: Incident, lasting: list[SignalChange], finding: Hypothesis | None
) -> Hypothesis | None:
    """A change that the guard itself tripped on. A fault that came before it comes first."""
    if incident.records[-1].mode != "tripped" or "flight recorder" in incident.trip.message:
        return Hypothesis("outside", "The service itself stopped the loop, or failed.")
    for change in lasting:
        if not any(map(incident.is_named, change.names)):
            continue
        text = f"{change.text[0].upper()}{change.text[1:]}."
        if change.source != "permit":
            return Hypothesis("device", text)
        if finding and finding.culprit != "outside":
            return Hypothesis(finding.culprit, f"{finding.text} Then {change.text}.")
        return Hypothesis("outside", text)
    sensors = [change for change in lasting if change.source == "sensor"]
    if sensors and not incident.settled[-1] and not finding:
        return Hypothesis("device", f"{sensors[0].text}.")
    return None
