"""What a made row records of how it was made, and of the terms it is under."""

import functools
from typing import cast

from sofake.core.labels import TAMPERED
from sofake.core.records import Provenance
from sofake.forge.orders import Draft
from sofake.forge.recipe import BuildRecipe
from sofake.models.stored import portable_model


def provenance_of(recipe: BuildRecipe, draft: Draft) -> Provenance:
    item, maker = draft.order.source.item, draft.order.maker
    details, editing = item.details, draft.order.label == TAMPERED
    record = Provenance(file=item.name, platform=details.platform, community=details.community, url=details.url)
    record |= draft.provenance
    if recipe.describer and draft.order.source.description.caption and not details.caption:
        record["captioned_by"] = portable_model(recipe.describer.model)
    if recipe.masker and record.get("region") == "object":
        record["masked_by"] = [recipe.masker.kind, *map(portable_model, recipe.masker.models)]
    if maker:
        record["backend"] = maker.backend
    if maker and maker.backend != "folder":
        record |= {"seed": draft.request.seed, "prompt": draft.request.prompt or None, "options": maker.options or None}
        if editing:
            record |= {"object": draft.subject, "pasted_back": maker.paste_back}
        if model := maker.model_for(editing):
            record |= {"model": portable_model(model), "revision": maker.revision or _revision(model, maker.backend)}
        elif maker.fit:
            record["model"] = f"a toy '{maker.fit}' autoencoder, fitted for {maker.fit_steps} steps"
    return cast(Provenance, {key: value for key, value in record.items() if value is not None})


def license_of(draft: Draft) -> str | None:
    """A made row is bound by its photograph's licence, its donor's and its generator's, and unknown if one is."""
    terms = [draft.order.source.item.details.license]
    if "donor" in draft.provenance:
        terms.append(draft.provenance["donor"]["license"])
    if draft.order.maker and draft.order.maker.license:
        terms.append(draft.order.maker.license)
    return " AND ".join(dict.fromkeys(filter(None, terms))) if all(terms) else None


@functools.cache
def _revision(model: str, backend: str) -> str | None:
    if backend not in ("diffusers", "autoencoder"):
        return None
    from sofake.models.loading import revision_of

    return revision_of(model)
