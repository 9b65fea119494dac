"""Runs in which an output is bound to an input's buffer."""

import onnxruntime as ort

from harness import ON_GPU


def run_in_place(session, feeds, shared):
    """`shared` gives, for some outputs, the input whose buffer each takes."""
    binding = session.io_binding()
    values = {
        name: ort.OrtValue.ortvalue_from_numpy(array.copy(), "cuda" if ON_GPU else "cpu", 0)
        for name, array in feeds.items()
    }
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        if output.name in shared:
            binding.bind_ortvalue_output(output.name, values[shared[output.name]])
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()
