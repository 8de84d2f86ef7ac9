"""Which cards a pod's annotations allow."""

from collections.abc import Mapping

from gpuslice_core.model import names
from gpuslice_core.model.inventory import Card
from gpuslice_core.model.record import Record
from gpuslice_core.model.text import comma_list


class CardFilter(Record, frozen=True):
    """Each list that is not empty applies. Models are case-folded."""

    models: tuple[str, ...] = ()
    containing: tuple[str, ...] = ()
    not_containing: tuple[str, ...] = ()
    uuids: tuple[str, ...] = ()
    not_uuids: tuple[str, ...] = ()

    def allows_model(self, model: str) -> bool:
        model = model.casefold()
        return (
            (not self.models or model in self.models)
            and (not self.containing or any(part in model for part in self.containing))
            and not any(part in model for part in self.not_containing)
        )

    def allows(self, card: Card) -> bool:
        wanted = not self.uuids or card.uuid in self.uuids
        return wanted and card.uuid not in self.not_uuids and self.allows_model(card.model)


ANY_CARD = CardFilter()


def read_card_filter(annotations: Mapping[str, str]) -> CardFilter:
    def listed(name: str, fold: bool) -> tuple[str, ...]:
        text = annotations.get(name, "")
        return tuple(sorted(set(comma_list(text.casefold() if fold else text))))

    if annotations.keys().isdisjoint(_ANNOTATIONS):
        return ANY_CARD
    return CardFilter(*(listed(name, fold) for name, fold in _ANNOTATIONS.items()))


_ANNOTATIONS = {
    names.MODELS: True,
    names.MODELS_CONTAINING: True,
    names.MODELS_NOT_CONTAINING: True,
    names.GPUS: False,
    names.NOT_GPUS: False,
}
