"""Another engine's lung volumes, to hold the first one's against."""

from collections.abc import Mapping
from dataclasses import dataclass

from lobenode.pipeline.anatomy import Side


@dataclass(frozen=True, slots=True, kw_only=True)
class SecondOpinion:
    engine: str
    volumes_ml: Mapping[Side, tuple[float, float | None]]
    """The lung and its pleural space; None from an engine that does not tell the two apart."""

    def difference(self, side: Side, lung_ml: float, space_ml: float | None) -> float:
        """As a share of the first reader's volume, and positive where the second finds more.

        The published engines count an effusion as lung or not, as they happen to have learnt.
        Against one of them, the nearer of lung and cavity is compared.
        """
        other_ml, other_space_ml = self.volumes_ml[side]
        pairs = [(lung_ml, other_ml)]
        if None in (space_ml, other_space_ml):
            pairs.append((lung_ml + (space_ml or 0), other_ml + (other_space_ml or 0)))
        return min((second / first - 1 for first, second in pairs), key=abs)
