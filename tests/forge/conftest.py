import json

import pytest

from support.pictures import cheap_recipe, photo_folder


@pytest.fixture
def coco(tmp_path):
    photo_folder(tmp_path / "photos", 3)
    images = [{"id": n, "file_name": f"{n}.jpg", "width": 160, "height": 128, "license": 4} for n in range(3)]
    outline = {"category_id": 1, "segmentation": [[60, 40, 100, 40, 100, 90, 60, 90]]}
    instances = {
        "images": images,
        "annotations": [outline | {"image_id": n} for n in range(3)],
        "categories": [{"id": 1, "name": "dog"}],
        "licenses": [{"id": 4, "name": "Attribution License"}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(instances))
    (tmp_path / "captions.json").write_text(
        json.dumps({"annotations": [{"image_id": n, "caption": "A dog."} for n in range(3)]})
    )
    source = {
        "kind": "coco",
        "path": str(tmp_path / "photos"),
        **{
            name: str(tmp_path / f"{file}.json")
            for name, file in (("annotations", "instances"), ("captions", "captions"))
        },
    }
    return cheap_recipe(
        None, sources=[source], splits={"test": 1}, masker={"kind": "annotations"}, editors=[], rows={"real": 0}
    )
