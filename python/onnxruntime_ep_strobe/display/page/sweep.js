// The rows of a sweep. The settings but the first make a series, along which the first varies.
{
  const names = Object.keys(data.rows[0].settings),
    bound = data.max_latency_ms,
    best = data.rows[data.best];
  const named = (row, keys = names) =>
    keys.map((name) => `${name}=${row.settings[name]}`).join(", ");
  const ran = data.rows.filter((row) => row.latency_ms);
  const isOver = (row) => bound !== null && row.latency_ms.p95 > bound;
  byId("subtitle").textContent =
    `${plural(data.rows.length, "setting")}, of which ${data.rows.length - ran.length} failed`;
  const title = bound === null ? "Best" : `Best with a p95 within ${roundDuration(bound * 1000)}`;
  showTiles(
    best
      ? [
          [title, named(best)],
          ["Items/s", perSecond(best.items_per_s)],
          ["p95", duration(best.latency_ms.p95 * 1000)],
        ]
      : [[title, "none"]],
  );

  const series = new Map();
  for (const row of ran) {
    const name = named(row, names.slice(1));
    series.set(name, [...(series.get(name) ?? []), row]);
  }
  const legend = [...series.keys()].map((name, at) => make("span", {}, dot(colourOf(at)), name));
  if (series.size > 1) byId("series").append(...legend);
  addView(() => {
    const place = (row) => [row.latency_ms.p95 * 1000, row.items_per_s];
    const latencies = ran.map((row) => place(row)[0]);
    const pen = plot(
      byId("frontier"),
      {
        values: bound === null ? latencies : [...latencies, bound * 1000],
        isLog: true,
        label: "p95 latency",
        format: roundDuration,
      },
      { values: ran.map((row) => 1.05 * row.items_per_s), label: "items a second" },
    );
    if (bound !== null)
      pen.line(
        [0, pen.rows.at(-1)].map((y) => [bound * 1000, y]),
        "alert",
        "dashed",
      );
    [...series.values()].forEach((rows, at) => {
      pen.line(rows.map(place), colourOf(at));
      for (const row of rows) {
        const tip = () => [
          named(row),
          `${perSecond(row.items_per_s)} items/s, p95 ${duration(place(row)[0])}`,
        ];
        pen.point(...place(row), { radius: row === best ? 8 : 5, colour: colourOf(at), tip });
        if (ran.length <= 30) pen.label(...place(row), String(row.settings[names[0]]));
      }
    });
  });

  const ifRan = (show) => (row) => (row.latency_ms ? show(row) : "");
  const columns = [
    ...names.map((name) => [name, (row) => String(row.settings[name])]),
    ...["median", "p95", "p99"].map((key) => [
      key.replace("m", "M"),
      ifRan((row) => duration(row.latency_ms[key] * 1000)),
    ]),
    ["Items/s", ifRan((row) => perSecond(row.items_per_s))],
    ["Peak", (row) => (row.peak_bytes === null ? "" : volume(row.peak_bytes))],
    ["Error", (row) => row.error?.toExponential(1) ?? ""],
    [
      "",
      (row) => row.failure ?? (row === best ? "best" : isOver(row) ? "over the bound" : ""),
      true,
    ],
  ];
  fillTable(byId("rows"), columns, data.rows, (line, row) => {
    line.classList.toggle("picked", row === best);
    line.classList.toggle("alert", Boolean(row.failure));
  });
  const notes = new Set(data.rows.flatMap((row) => row.warnings));
  byId("notes").append(...[...notes].map((note) => make("li", {}, note)));
}
