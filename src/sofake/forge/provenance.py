"""What a made row records of how it was made, and of the terms it is under."""

import functools
from typing import Any

from sofake.core.labels import TAMPERED
from sofake.forge.orders import Draft
from sofake.forge.recipe import BuildRecipe
from sofake.models.stored import portable_model


def provenance_of(recipe: BuildRecipe, draft: Draft) -> dict[str, Any]:
    item, maker, editing = draft.order.source.item, draft.order.maker, draft.order.label == TAMPERED
    record = {"file": item.name, **{key: item.facts.get(key) for key in ("platform", "community", "url")}}
    if maker:
        record["backend"] = maker.backend
    if maker and maker.backend != "folder":
        record |= {"seed": draft.request.seed, "prompt": draft.request.prompt or None, "options": maker.options or None}
        record |= draft.provenance | ({"object": draft.subject, "pasted_back": maker.paste_back} if editing else {})
        if model := maker.model_for(editing):
            record |= {"model": portable_model(model), "revision": maker.revision or _revision(model, maker.backend)}
        elif maker.fit:
            record["model"] = f"a toy '{maker.fit}' autoencoder, fitted for {maker.fit_steps} steps"
    return {key: value for key, value in record.items() if value is not None} | _models_used(recipe, draft)


def license_of(draft: Draft) -> str | None:
    """A made row is bound by its photograph's licence, its donor's and its generator's, and unknown if one is."""
    terms = [draft.order.source.item.facts["license"]]
    if "donor" in draft.provenance:
        terms.append(draft.provenance["donor"]["license"])
    if draft.order.maker and draft.order.maker.license:
        terms.append(draft.order.maker.license)
    return " AND ".join(dict.fromkeys(terms)) if all(terms) else None


def _models_used(recipe: BuildRecipe, draft: Draft) -> dict[str, Any]:
    used: dict[str, Any] = {}
    source = draft.order.source
    if recipe.describer and source.description.caption and "caption" not in source.item.facts:
        used["captioned_by"] = portable_model(recipe.describer.model)
    if recipe.masker and draft.provenance.get("region") == "object":
        used["masked_by"] = [recipe.masker.kind, *map(portable_model, recipe.masker.models)]
    return used


@functools.cache
def _revision(model: str, backend: str) -> str | None:
    if backend not in ("diffusers", "autoencoder"):
        return None
    from sofake.models.loading import revision_of

    return revision_of(model)
