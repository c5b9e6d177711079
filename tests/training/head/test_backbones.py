import pytest
import torch
from torch.profiler import ProfilerActivity, profile
from transformers import AutoModel

from sofake.models.head.backbones import blank_backbone, load_backbone

CPU = torch.device("cpu")
PATCHES, CHANNELS = 16, 32


@pytest.fixture(params=["pretrained", "stored"])
def backbone(request, tiny):
    pretrained = load_backbone(tiny("siglip"), CPU)
    if request.param == "pretrained":
        return pretrained
    stored = blank_backbone(pretrained.config.to_dict())
    stored.load_state_dict(pretrained.state_dict())
    return stored.eval().requires_grad_(False)


@pytest.fixture
def images():
    return torch.randn(3, 3, 56, 56, generator=torch.Generator().manual_seed(0))


def test_pooling_gives_what_the_stock_model_does(tiny, backbone, images):
    stock = AutoModel.from_pretrained(tiny("siglip")).vision_model
    torch.testing.assert_close(backbone(images).pooler_output, stock(images).pooler_output)


def test_pooling_does_not_repeat_its_weights_for_each_patch(backbone, images):
    with profile(activities=[ProfilerActivity.CPU], record_shapes=True) as profiled:
        backbone(images)
    shapes = [shape for event in profiled.events() for shape in event.input_shapes]
    assert [PATCHES, len(images), CHANNELS] in shapes
    assert [PATCHES, CHANNELS, CHANNELS] not in shapes
    assert [PATCHES, CHANNELS, 2 * CHANNELS] not in shapes
