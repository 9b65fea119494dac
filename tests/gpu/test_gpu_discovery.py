"""Choosing a GPU, whether ORT has discovered the cards itself or knows nothing of them."""

import pytest

from places import ROOT
from simulator import in_new_process, needs_simulator, simulated_environment

pytestmark = [needs_simulator, pytest.mark.both_devices, pytest.mark.newest]

SYSFS = ROOT / "build/dev/sim/libsim_sysfs.so"
H100, A100, RTX_4090 = 0x2330, 0x20B2, 0x2684

PROGRAM = """
strobe.register()
model, feeds = one_node("Neg", [normal(4)])
model = model.SerializeToString()

def device_of(session):
    assert_close(session.run(None, feeds), [-feeds["x0"]])
    report = strobe.inspect(session)
    assert [part["runs"] for part in report["partitions"]] == [1]
    return report["device"].split()[0]

offered = [each for each in ort.get_ep_devices() if each.ep_name == PROVIDER]
chosen = []
for number, device in enumerate(offered):
    options = session_options()
    options.add_provider_for_devices([device], {})
    by_name = ort.InferenceSession(model, providers=[(PROVIDER, {"device_id": number})])
    by_device = ort.InferenceSession(model, options)
    sessions = strobe.session(model, f"cuda:{number}"), by_name, by_device
    chosen.append(sorted(set(map(device_of, sessions))))
options = session_options()
options.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_GPU)
preferred = device_of(ort.InferenceSession(model, options))
result = [each.device.device_id for each in offered], chosen, preferred
"""


def machine(folder, cards, **settings):
    """A process's environment, where /sys lists these PCI products on the simulator's buses."""
    (folder / "class/drm").mkdir(parents=True)
    for number, product in enumerate(cards):
        device = folder / f"bus/pci/devices/0000:{number + 1:02}:00.0"
        device.mkdir(parents=True)
        for name, value in {"class": 0x030200, "vendor": 0x10DE, "device": product}.items():
            (device / name).write_text(f"{value:#06x}\n")
        (folder / f"class/drm/card{number}").mkdir()
        (folder / f"class/drm/card{number}/device").symlink_to(device)
    variables = simulated_environment(**settings)
    preloaded = f"{variables['LD_PRELOAD']} {SYSFS}"
    return variables | {"LD_PRELOAD": preloaded, "STROBE_SIM_SYSFS": str(folder)}


@pytest.mark.parametrize(
    ("cards", "settings", "hardware"),
    [
        pytest.param([RTX_4090], {}, [RTX_4090], id="one card"),
        pytest.param([H100, H100, A100], {"STROBE_SIM_GPUS": "3"}, [H100, H100, A100], id="three"),
        pytest.param(
            [H100, H100, A100],
            {"STROBE_SIM_GPUS": "3", "CUDA_VISIBLE_DEVICES": "2,0"},
            [A100, H100],
            id="some visible, in another order",
        ),
        pytest.param([], {"STROBE_SIM_GPUS": "2"}, [0, 1], id="WSL or MIG, where ORT finds none"),
    ],
)
def test_each_number_picks_its_gpu(tmp_path, cards, settings, hardware):
    found, chosen, preferred = in_new_process(PROGRAM, **machine(tmp_path, cards, **settings))
    assert found == hardware
    assert chosen == [[f"cuda:{number}"] for number in range(len(hardware))]
    assert preferred == "cuda:0"
