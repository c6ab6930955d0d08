import pytest

from optiml.core.errors import InputError
from optiml.toolchain.cards import CARDS, card_named, names_card

PRINTED = {
    "Tesla T4": "T4",
    "Tesla V100-SXM2-16GB": "V100",
    "NVIDIA A100-SXM4-40GB": "A100-40GB",
    "NVIDIA A100 80GB PCIe": "A100",
    "NVIDIA A10G": "A10G",
    "NVIDIA RTX A6000": "RTXA6000",
    "NVIDIA GeForce RTX 4090": "RTX4090",
    "NVIDIA H100 80GB HBM3": "H100",
    "NVIDIA H100 PCIe": "H100-PCIe",
    "NVIDIA GH200 480GB": "GH200",
    "NVIDIA B300 SXM6 AC": "B300",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTXPRO6000",
    "Orin (nvgpu)": "Orin",
    "Jetson AGX Thor": "Thor",
    "rtx_5090": "RTX5090",
}


def test_a_card_is_known_by_the_name_that_nvidia_smi_prints():
    assert {name: card_named(name).name for name in PRINTED} == PRINTED
    assert all(card_named(name.lower()) is card for name, card in CARDS.items())


@pytest.mark.parametrize("name", ["RTX 3090 Ti", "NVIDIA GeForce RTX 4090 Laptop GPU", "Orin Nano", "H10", "NVIDIA"])
def test_another_chip_is_not_taken_for_its_namesake(name):
    with pytest.raises(InputError, match="Choose one of"):
        card_named(name)


def test_a_present_card_answers_only_to_its_own_name():
    assert names_card("a100", "NVIDIA A100-SXM4-40GB") and names_card("NVIDIA RTX 2070", "NVIDIA GeForce RTX 2070")
    assert not names_card("A10", "NVIDIA A100-SXM4-40GB") and not names_card("L4", "NVIDIA L40S")
