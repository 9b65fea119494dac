"""A model with a huge external weight that takes no room on the disk."""

import onnx

from harness import normal, parse


def sparse_table(folder, rows, width=1024):
    """It gathers two rows of a table whose last is `normal(width)`, and whose others are zero."""
    with (folder / "table.bin").open("wb") as file:
        file.seek((rows - 1) * width * 4)
        file.write(normal(width).tobytes())
    model = parse("(int64[2] ids) => (y) { y = Gather(table, ids) }")
    table = model.graph.initializer.add(name="table", dims=[rows, width])
    table.data_type, table.data_location = table.FLOAT, table.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    onnx.save(model, folder / "m.onnx")
    return folder / "m.onnx"
