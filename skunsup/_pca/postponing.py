"""Fitted attributes that are computed when they are first looked at, in any way."""

from typing import Any, Self


class _Plain:
    """Has the usual `__dict__`."""


_STATE = vars(_Plain)["__dict__"]


class Postponing(_Plain):
    """While the state holds `_postponed`, the attributes `_results` are yet to be computed.

    To read one, to call `vars` or to pickle adds them, so nobody sees half a model. A new state
    replaces the old one whole, so a thread that is still completing the old one does no harm.
    """

    _results: frozenset[str]

    def _finish(self, **postponed: Any) -> None:
        """Set the results. Threads may each do so, and must get the same."""
        raise NotImplementedError

    def _draft(self) -> Self:
        """A copy to work on, which computes nothing by itself."""
        return self._draft_of(_STATE.__get__(self))

    def _adopt(self, draft: Self, postponed: dict[str, Any]) -> None:
        kept = {name: value for name, value in vars(draft).items() if name not in self._results}
        self.__dict__ = {**kept, "_postponed": postponed}

    def _draft_of(self, state: dict[str, Any]) -> Self:
        draft = object.__new__(type(self))
        draft.__dict__ = state = state.copy()
        state.pop("_postponed", None)
        return draft

    def _whole_state(self) -> dict[str, Any]:
        state = _STATE.__get__(self)
        if postponed := state.get("_postponed"):
            draft = self._draft_of(state)
            draft._finish(**postponed)
            for name in sorted(self._results):
                state.setdefault(name, getattr(draft, name))  # What a user has assigned stays.
            state.pop("_postponed", None)
        return state

    __dict__ = property(_whole_state, _STATE.__set__)

    def __getattr__(self, name: str) -> Any:
        if name in self._results and name in (state := self._whole_state()):
            return state[name]
        return super().__getattribute__(name)

    def __getstate__(self) -> Any:
        self._whole_state()
        return super().__getstate__()
