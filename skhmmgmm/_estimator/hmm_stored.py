"""Opening HMMs that earlier releases stored."""

from typing import Any


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Return a pickled estimator's attributes as this release names them."""
    state = {"start": "auto"} | state
    if "_layout" not in state:
        return state
    # Release 0.1.0 always learned the start, and read `gaps` and `alpha` at each call.
    layout, has_axis = dict(state.pop("_layout")), state.pop("_has_output_axis")
    classes = state.get("classes_", [])
    state["_schema"] = {
        "output_names": layout.pop("outputs"),
        "gaps": state["gaps"],
        "n_outputs": state["n_outputs_"],
        "has_output_axis": has_axis,
        "classes": list(classes) if isinstance(classes, list) else [classes],
        "history": state.pop("_history_maps"),
    } | layout
    family, covariance_type = state.pop("_emission_kind", (None, None))
    state["_settings"] = {
        "family": family,
        "covariance_type": covariance_type,
        "alpha": state["alpha"],
        "start": "learned",
    }
    return state
