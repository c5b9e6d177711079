"""Detectors for the tests, named by dotted path."""

import numpy as np

seen = []


def by_marks(image):
    """Right on `support.pictures.class_folders`, wherever the marks have moved to."""
    seen.append(image)
    red, green, blue = np.asarray(image).astype(int).transpose(2, 0, 1)
    edited, generated = (red > 215) & (green < 45) & (blue < 45), (blue > 215) & (green < 45) & (red < 45)
    label = (
        "real"
        if max(edited.mean(), generated.mean()) < 0.02
        else "tampered"
        if edited.sum() > generated.sum()
        else "full_synthetic"
    )
    scores = dict.fromkeys(("real", "full_synthetic", "tampered"), 0.05) | {label: 0.9}
    return {"label": label, "scores": scores, "mask": edited if label == "tampered" else None}


def always_real(image):
    return "real"


def hostile(image):
    return {"label": "tampered", "explanation": "<script>document.title='owned'</script><b id=x>=1+1</b> | **edited**"}


def fails_on_red(image):
    if (verdict := by_marks(image))["label"] == "tampered":
        raise RuntimeError("out of luck")
    return verdict
