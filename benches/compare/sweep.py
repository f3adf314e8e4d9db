"""Times evenkeel with one GPU launch parameter, or one variable, changed at a time."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from ours import Evenkeel
from tables import table

QUICK = ["--warm-up-time=0.005", "--measurement-time=0.02"]
# A case is named beside a setting if the setting moves its time by more than this factor.
NOTABLE = 1.03


def sweep(
    evenkeel: Evenkeel, names: Sequence[str], parameters: Sequence[str]
) -> Iterator[str]:
    """Yields a table for each of `parameters`, which are `name=value,value,...`.

    A name in capitals is an environment variable.
    """
    default = evenkeel.time(names, *QUICK, EVENKEEL_TUNING="")

    def row(setting: str) -> list[str]:
        name, _, value = setting.partition("=")
        environment = {name: value} if name.isupper() else {"EVENKEEL_TUNING": setting}
        try:
            times = evenkeel.time(names, *QUICK, **environment)
        except RuntimeError as error:
            return [setting, "failed", " ".join(str(error).split()[-30:])]
        gains = {name: default[name] / times[name] for name in names}
        moved = [
            f"{name} {gain:.2f}"
            for name, gain in sorted(gains.items(), key=lambda item: -item[1])
            if max(gain, 1 / gain) > NOTABLE
        ]
        mean = geometric_mean(gains.values())
        return [setting or "defaults again", f"{mean:.3f}", ", ".join(moved)]

    header = ["Setting", "Speed over the defaults", "Cases that moved"]
    yield table(header, [row("")])
    for parameter in parameters:
        name, values = parameter.split("=")
        yield table(header, (row(f"{name}={value}") for value in values.split(",")))
